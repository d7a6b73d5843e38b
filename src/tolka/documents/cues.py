"""A subtitle cue's text as captions: the stretches of prose between its dashes, speakers and outer tags."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tolka.documents.breaks import join_lines
from tolka.documents.contract import MAX_DEPTH
from tolka.errors import TolkaError

LINE_END = re.compile(r"\r{0,2}\n|\r")
_NAME = re.compile(r"< ?(/?) ?([a-zA-Z]++)")
_NEW_TURN = re.compile(r"[-‐–—](?![0-9])|>>|&gt;&gt;|[♪♫\[(（]|[A-Z][A-Z .]{1,24}:")
_OPENING = re.compile(
    r"(?:[\s\u200e\u200f♪♫…]|[-‐–—](?![0-9])|>>|&gt;&gt;|&(?:nbsp|lrm|rlm);|\.\.\.|[A-Z][A-Z .]{1,24}: )*+"
)
_CLOSING = " \t\r\n♪♫\u200e\u200f"
_BRACKETS = ("[]", "()", "（）")


class Dialect(NamedTuple):
    tag: re.Pattern[str]
    unescape: Callable[[str], str]
    escape: Callable[[str], str]  # So that a translation can be no tag and no timing line.


class Cue(NamedTuple):
    line: int
    begin: float  # In seconds.
    finish: float
    start: int  # Of its text, in the document.
    end: int


class Style(NamedTuple):
    """Two tags, and the characters between them."""

    start: int
    end: int
    opening: str
    closing: str
    depth: int


@dataclass(slots=True)
class Caption:
    cue: Cue
    start: int  # In the document, without what stays around it.
    end: int
    text: str  # Without tags.
    lines: list[str]
    opens_turn: bool
    ends_turn: bool
    trail: str  # The ellipsis at its end, if any.
    styles: list[Style] = field(default_factory=list)  # In the order in which they open.
    points: list[tuple[int, str]] = field(default_factory=list)  # Tags that keep their order, such as times.
    shares_cue: bool = False

    def keep_trail(self) -> None:
        """An ellipsis in mid-sentence stays at the cue's end, and is no part of the sentence."""
        if self.trail and not self.styles:
            self.text, self.end = self.text.removesuffix(self.trail).rstrip(), self.end - len(self.trail)


def read_captions(document: str, cue: Cue, dialect: Dialect) -> list[Caption]:
    found = (_caption(document, start, end, cue, dialect) for start, end in _stretches(document, cue, dialect))
    captions = [caption for caption in found if caption]
    for caption in captions:
        caption.shares_cue = len(captions) > 1
    return captions


def _stretches(document: str, cue: Cue, dialect: Dialect) -> Iterator[tuple[int, int]]:
    """Runs of lines that can be wrapped anew."""
    start, at, previous, previous_words = cue.start, cue.start, "", ""
    for end, following in [*(each.span() for each in LINE_END.finditer(document, cue.start, cue.end)), (cue.end, 0)]:
        line = document[at:end].strip()
        words = dialect.tag.sub("", line).strip()
        tagged = previous.endswith((">", "}")) and line.startswith(("<", "{"))
        closed = previous_words.endswith(("]", "♪", "♫")) or previous_words[:1] + previous_words[-1:] in _BRACKETS
        if at > start and (tagged or closed or not (words and previous_words) or _opens_turn(line, words)):
            yield start, at
            start = at
        at, previous, previous_words = following, line, words
    yield start, cue.end


def _opens_turn(line: str, words: str) -> bool:
    return line.startswith(("<v ", "<v.")) or _NEW_TURN.match(words) is not None


def _caption(document: str, start: int, end: int, cue: Cue, dialect: Dialect) -> Caption | None:
    source = document[start:end]
    tags = [found.span() for found in dialect.tag.finditer(source)]
    partners = _partners([source[low:high] for low, high in tags], cue)
    timed = any(source[low + 1].isdigit() for low, _ in tags)  # Then all tags follow the time, not the words.
    first, last, inner = _prose(source, tags, {} if timed else partners)
    if first >= last:
        return None
    words = dialect.tag.sub("", source).strip()
    alone = source[first] + source[last - 1] in _BRACKETS and source.count(source[first], first, last) == 1
    if alone and not inner and source[first + 1 : last - 1].strip():
        inside = source[first + 1 : last - 1]
        first, last = last - 1 - len(inside.lstrip()), first + 1 + len(inside.rstrip())
    lines = [dialect.unescape(line).strip() for line in LINE_END.split(dialect.tag.sub("", source[first:last]))]
    trail = next((sign for sign in ("...", "…") if source.endswith(sign, first, last)), "")
    opens_turn, ends_turn = alone or _opens_turn(source.lstrip(), words), alone or words.endswith(("♪", "♫"))
    caption = Caption(cue, start + first, start + last, join_lines(lines), lines, opens_turn, ends_turn, trail)
    if inner:
        _mark(caption, source, first, [(at, *tags[at]) for at in inner], {} if timed else partners, dialect)
    return caption if caption.text.strip() else None


def _partners(tags: list[str], cue: Cue) -> dict[int, int]:
    """For the index of each tag that has one, that of its other half."""
    partners: dict[int, int] = {}
    unclosed: list[tuple[int, str]] = []
    for at, tag in enumerate(tags):
        if not (name := _NAME.match(tag)) or name[2] == "rt":
            continue
        if not name[1] and name[2].lower() != "br":
            unclosed.append((at, name[2].lower()))
            if len(unclosed) > MAX_DEPTH:
                raise TolkaError(f"line {cue.line}: tags are nested more than {MAX_DEPTH} deep")
        elif unclosed and unclosed[-1][1] == name[2].lower():
            partners[at] = unclosed.pop()[0]
            partners[partners[at]] = at
    return partners


def _prose(source: str, tags: list[tuple[int, int]], partners: dict[int, int]) -> tuple[int, int, range]:
    """Where the prose starts and ends, and its tags. One at an edge belongs to it if its other half is inside."""
    low, high, first, last = 0, len(tags), 0, len(source)
    while True:
        opening = _OPENING.match(source, first, tags[low][0] if low < high else last)
        first = opening.end() if opening else first
        if low == high or tags[low][0] != first:
            break
        first, low = tags[low][1], low + 1
    while True:
        edge = tags[high - 1][1] if low < high else first
        last = edge + len(source[edge:last].rstrip(_CLOSING))
        if low == high or last != edge:
            break
        high, last = high - 1, tags[high - 1][0]
    if first >= last:
        return first, last, range(0)
    inner = [partners.get(at, at) for at in range(low, high)]
    if inner and min(inner) < low:
        first = tags[low := min(inner)][0]
    if inner and max(inner) >= high:
        last = tags[(high := max(inner) + 1) - 1][1]
    return first, last, range(low, high)


def _mark(
    caption: Caption,
    source: str,
    position: int,
    tags: list[tuple[int, int, int]],
    partners: dict[int, int],
    dialect: Dialect,
) -> None:
    """Finds where in the caption's text each tag stands: after as many characters that are not spaces."""
    places = [at for at, character in enumerate(caption.text) if not character.isspace()] + [len(caption.text)]
    count = 0
    unclosed: list[int] = []
    for at, start, end in tags:
        count += len("".join(dialect.unescape(source[position:start]).split()))
        count, position, tag = min(count, len(places) - 1), end, source[start:end]
        if at not in partners:
            caption.points.append((places[count], tag))
        elif partners[at] > at:
            unclosed.append(len(caption.styles))
            caption.styles.append(Style(places[count], 0, tag, "", len(unclosed) - 1))
        else:
            style = caption.styles[number := unclosed.pop()]
            caption.styles[number] = style._replace(
                end=max(style.start, places[count - 1] + 1 if count else 0), closing=tag
            )
