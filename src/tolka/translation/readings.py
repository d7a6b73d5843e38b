"""A sentence as the model reads it: with stand-ins, without tags and emoji, and in ordinary case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tolka.errors import TolkaError
from tolka.store.stored import StoredModel
from tolka.text.alphabet import is_spaced_letter
from tolka.text.capitals import in_ordinary_case, might_have_capitals
from tolka.text.languages import base_language
from tolka.text.repeats import repeated_pairs
from tolka.text.rewrite import Edit, Rewrite
from tolka.text.spans import Range, Role, Span, overlap
from tolka.translation.stand_ins import StandIns
from tolka.translation.tasks import Setup

if TYPE_CHECKING:
    from tolka.translation.glossary import Term

_LONGEST_READ = 32  # Characters of an identifier that the model gets to see.


@dataclass(slots=True)
class Source:
    """One sentence. All places count from its start."""

    text: str
    prose: str  # The text, masked.
    spans: Sequence[Span] = ()
    terms: Sequence["Term"] = ()
    prefix: str = ""


class Slot(NamedTuple):
    """A span that counts as a word."""

    span: Span
    read: Range  # In the reading's text.
    expected: str  # What the model should write for it. Empty if there is no stand-in left.
    hidden: bool  # Behind a stand-in.


@dataclass(slots=True)
class Reading:
    source: Source
    text: str
    tokens: list[int]
    prefix: str = ""
    rewrite: Rewrite | None = None  # From the source's text to this one, unless they are the same.
    slots: Sequence[Slot] = ()
    marks: Sequence[tuple[Span, Range]] = ()  # With what is left of each in the text.
    capitals: Sequence[Range] = ()  # In the text.
    repeats: int = 0  # Pairs of neighbouring tokens that came before.

    def __post_init__(self) -> None:
        self.repeats = repeated_pairs(self.tokens)


class Reader:
    def __init__(self, model: StoredModel, setup: Setup, stand_ins: Callable[[], StandIns]) -> None:
        self.languages = base_language(setup.direction.source.code), base_language(setup.direction.target.code)
        self.room = setup.framing.source_room
        self._tokenizer, self._stand_ins = model.source_tokenizer, stand_ins
        self._embedded = model.manifest.model.source_vocabulary_size or model.manifest.model.vocabulary_size

    def raw(self, text: str, prefix: str = "") -> Reading:
        tokens = self.encode(text)
        if len(tokens) > self.room:
            raise TolkaError(f"{text[:40]!r}... has {len(tokens):,} tokens, past the model's limit of {self.room}")
        return Reading(Source(text, text, prefix=prefix), text, tokens, prefix)

    def read(self, source: Source, *, hide_all: bool = False, avoided: str = "") -> Reading:
        """No stand-in is part of the source, its prefix, its terms' translations or `avoided`."""
        text = source.text
        runs = []
        if might_have_capitals(source.prose):
            runs = list(in_ordinary_case(source.prose, self._tokenizer, self.languages[0]))
        if not source.spans and not runs:
            return Reading(source, text, self.encode(text), source.prefix)
        edits, expected, prefix = self._edits(source, hide_all, avoided)
        owned: list[tuple[Edit, Span | None]] = [*zip(edits, source.spans, strict=True)]
        owned += [(edit, None) for _, recased in runs for edit in recased if not _overlaps(edit, source.spans)]
        owned.sort(key=lambda each: each[0][:2])
        rewrite = Rewrite(text, (edit for edit, _ in owned))
        slots, marks = [], []
        for ((_, _, read), span), (start, end) in zip(owned, rewrite.new, strict=True):
            if span and span.is_word:
                place = start + read.startswith(" "), end - read.endswith(" ")
                slots.append(Slot(span, place, expected.get(span, read), span in expected))
            elif span and span.role is not Role.RESPELLED:
                marks.append((span, (start, end)))
        capitals = [rewrite.forward(*run) for run, _ in runs]
        return Reading(source, rewrite.text, self.encode(rewrite.text), prefix, rewrite, slots, marks, capitals)

    def _edits(self, source: Source, hide_all: bool, avoided: str) -> tuple[list[Edit], dict[Span, str], str]:
        """One for each span; what the model should write for the hidden ones; and the prefix as it writes that."""
        text, prefix = source.text, source.prefix
        hidden = [span for span in source.spans if span.is_word and (hide_all or not self._is_readable(text, span))]
        avoided = " ".join([text, prefix, avoided, *(term.target for term in source.terms)])
        chosen = self._stand_ins().choose([span.numeric for span in hidden], avoided) if hidden else ()
        stand_ins = dict(zip(hidden, chosen, strict=True))
        edits, expected = [], {}
        for span in source.spans:
            start, end = span.start, span.end
            before, after = text[start - 1 : start], text[end : end + 1]
            if span in stand_ins:
                read, expected[span] = stand_ins[span] or ("", "")
                prefix = prefix.replace(text[start:end], expected[span], 1)
                if span.role is not Role.NUMBER:
                    read = " " * is_spaced_letter(before) + read + " " * is_spaced_letter(after)
            elif span.is_word or span.role is Role.RESPELLED:
                read = text[start:end] if span.text is None else span.text
            elif span.partner or start == end:
                read = ""
            elif text[start:end].isspace():
                read = " "
            else:
                start -= before == " "
                read = " " * (is_spaced_letter(after) and not text[start:end].startswith("\x1b"))
            edits.append((start, end, read))
        return edits, expected, prefix

    def _is_readable(self, text: str, span: Span) -> bool:
        word = text[span.start : span.end]
        if span.role is not Role.IDENTIFIER or len(word) > _LONGEST_READ:
            return False
        return self._tokenizer.decode(self._tokenizer.encode(word)) == word

    def encode(self, text: str) -> list[int]:
        tokens = self._tokenizer.encode(text)
        if self._tokenizer.size > self._embedded and max(tokens, default=0) >= self._embedded:
            raise TolkaError(f"the tokenizer gave id {max(tokens)}, but the model has only {self._embedded} embeddings")
        return tokens


def _overlaps(edit: Edit, spans: Sequence[Span]) -> bool:
    return any(overlap(edit[:2], span[:2]) for span in spans)
