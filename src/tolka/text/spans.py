"""Stretches of a text that are not prose, and must arrive in its translation as they are."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

Range = tuple[int, int]

HELD = "\ufffc"  # What a masked text has in place of each character of a span that counts as a word.


class Annotated(NamedTuple):
    """A text whose `kept` stretches, each (start, end), are protected besides those that patterns find."""

    text: str
    kept: tuple[Range, ...] = ()


class Role(enum.IntEnum):
    """Up to `ADDRESS`, spans count as words, and spans that join take the highest role among them."""

    IDENTIFIER = enum.auto()  # The model may read it, since it often copies it and gains from knowing it.
    NUMBER = enum.auto()  # This and the next four are hidden behind a stand-in.
    WORD = enum.auto()  # One that the vocabulary cannot spell, which a glossary may still translate.
    NAME = enum.auto()  # It may become part of a compound.
    VALUE = enum.auto()  # Nothing is known of what will replace it, so it stays apart from other words.
    ADDRESS = enum.auto()  # It stays apart in scripts without spaces too.
    MARK = enum.auto()  # Left out of what the model reads, and placed by alignment.
    BREAK = enum.auto()  # Ends a sentence.
    RESPELLED = enum.auto()  # Not protected: the model reads `text` in its place.


class Span(NamedTuple):
    start: int
    end: int
    role: Role
    numeric: bool = False  # Whether it stands for a number, which grammar treats unlike a name.
    ordered: bool = False  # The words so marked keep their order, and so do the marks.
    partner: Range | None = None  # The other tag of a pair.
    text: str | None = None  # What is written for a word, if not the word itself.

    @property
    def is_word(self) -> bool:
        return self.role <= Role.ADDRESS

    def moved(self, offset: int) -> "Span":
        partner = self.partner and (self.partner[0] + offset, self.partner[1] + offset)
        return self._replace(start=self.start + offset, end=self.end + offset, partner=partner)


def overlap(one: Range, other: Range) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def masked(text: str, spans: Iterable[Span]) -> str:
    """The prose of `text`, each character in its place. The spans are in order, and do not overlap."""
    parts, done = list[str](), 0
    for span in spans:
        if span.role is not Role.RESPELLED:
            filler = HELD if span.is_word else "\n" if span.role is Role.BREAK else " "
            parts += text[done : span.start], filler * (span.end - span.start)
            done = span.end
    return "".join([*parts, text[done:]])


def merged(text: str, spans: Iterable[Span]) -> list[Span]:
    """In order. Spans that overlap become one, as do words with no prose between them, as in `%s:%d`."""
    result: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, span.end > span.start, -span.end)):
        last = result[-1] if result else None
        if last and (span.start < last.end or _adjoin(text, last, span)):
            if span.end > last.end or (last.is_word and span.is_word):
                role = max((each.role for each in (last, span) if each.is_word), default=Role.MARK)
                numeric = last.numeric and (span.numeric or span.role is Role.IDENTIFIER)
                result[-1] = Span(last.start, max(last.end, span.end), role, numeric, last.ordered or span.ordered)
        else:
            result.append(span)
    return result


def _adjoin(text: str, one: Span, other: Span) -> bool:
    between = text[one.end : other.start]
    if one.role is other.role is Role.MARK:
        return not (one.partner or other.partner or between.strip(" ") or one.start == one.end)
    copied = one.is_word and other.is_word and one.text is other.text is None
    return copied and not between.strip("-+*/:=.,_|@#()[]'\"")
