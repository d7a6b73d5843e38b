"""From a text to the sentences that the model translates."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING

from tolka.errors import TolkaError
from tolka.store.stored import StoredModel
from tolka.text.alphabet import Alphabet
from tolka.text.icu import find_choices
from tolka.text.placeholders import find_placeholders, has_unnumbered, might_have_placeholders
from tolka.text.repeats import chant_cuts
from tolka.text.rewrite import Rewrite
from tolka.text.sentences import (
    ANYWHERE,
    BETWEEN_CLAUSES,
    BETWEEN_WORDS,
    cut,
    find_line_breaks,
    find_sentences,
    has_words,
)
from tolka.text.spans import HELD, Range, Role, Span, masked, merged
from tolka.translation.drafts import Draft
from tolka.translation.readings import Reader, Reading, Source
from tolka.translation.spellings import phrase_for

if TYPE_CHECKING:
    from tolka.translation.glossary import Glossary, Term

MOST_STAND_INS = 12  # In one sentence. Models lose track of more.
MOST_SPANS = 64  # Of any kind, respellings aside.
_LONG = 200  # Characters of a sentence that may be halved between any two words.
_MOST_LETTERS = 20  # For each token. A sentence with more is too long without further ado.
_CHANTED_PAIRS = 4
_MOST_WARNINGS = 20
_START = attrgetter("start")


@dataclass(slots=True)
class Sentence:
    start: int
    end: int
    reading: Reading  # The first.
    drafts: list[Draft] = field(default_factory=list)  # The best first, once it is translated.


@dataclass(slots=True)
class Passage:
    """A text. All that lies outside its sentences is copied."""

    text: str
    prose: str  # The text, masked.
    spans: Sequence[Span] = ()
    kept: Sequence[Range] = ()
    fragment: bool = False  # Whether it is a branch of a longer message.
    sentences: list[Sentence] = field(default_factory=list)
    branches: Sequence[tuple[Range, "Passage"]] = ()  # Of its ICU choices, and terms outside its sentences.
    terms: Sequence["Term"] = ()
    warnings: tuple[str, ...] = ()
    outline: str = ""  # The prose, with no place to cut inside a term.

    def add(self, spans: Iterable[Span]) -> None:
        if spans := list(spans):
            self.spans = merged(self.text, [*self.spans, *spans])
            self.prose = masked(self.text, self.spans)

    def all_branches(self) -> Iterator["Passage"]:
        for _, branch in self.branches:
            yield branch
            yield from branch.all_branches()


class Segmenter:
    def __init__(
        self, reader: Reader, alphabet: Alphabet, model: StoredModel, split: bool, glossary: "Glossary | None"
    ) -> None:
        self._reader, self._alphabet, self._split, self._glossary = reader, alphabet, split, glossary
        self._tokenizer, self._piece_length = model.target_tokenizer, min(model.manifest.segment_length, reader.room)
        self._limit = self._piece_length if split else reader.room

    def raw(self, text: str, kept: Sequence[Range], prefix: str) -> Passage:
        if kept:
            raise TolkaError("the raw model cannot protect a part of a text; leave out --raw (raw=)")
        return Passage(text, text, sentences=[Sentence(0, len(text), self._reader.raw(text, prefix))])

    def plan(self, text: str, kept: Sequence[Range], prefix: str, counts: bool | None = None) -> Passage:
        """`counts` is given for a branch of an ICU choice: whether `#` stands for its number."""
        passage = Passage(text, text, (), kept, counts is not None)
        # Each kind of span is looked for in the prose that the earlier kinds leave.
        if kept or might_have_placeholders(text):
            self._protect(passage, bool(counts))
        if not (self._split or text.isprintable()):
            passage.add(Span(*place, Role.MARK) for place in find_line_breaks(text))
        if self._glossary:
            self._add_terms(passage, self._glossary)
        if not self._alphabet.reads(passage.prose.replace(HELD, "")):
            passage.add(self._alphabet.find(passage.prose))
            passage.warnings = _untranslated(passage)
        passage.outline = _outline(passage) if passage.terms else passage.prose
        ranges = find_sentences(passage.outline, self._reader.languages[0], self._split)
        passage.sentences = self._sentences(passage, ranges, prefix, self._limit)
        if self._glossary:
            passage.branches = [*passage.branches, *_lone_terms(passage)]
        return passage

    def halves(self, passage: Passage, sentence: Sentence) -> list[Sentence]:
        """Nothing if the sentence has no good place to cut, or is to stay whole."""
        worst = BETWEEN_WORDS if sentence.end - sentence.start > _LONG else BETWEEN_CLAUSES
        ranges = cut(passage.outline, sentence.start, sentence.end, 2, worst, 0.7) if self._split else []
        return self._sentences(passage, ranges, sentence.reading.source.prefix, self._limit) if ranges[1:] else []

    def _protect(self, passage: Passage, counts: bool) -> None:
        text = passage.text
        passage.add(Span(start, end, Role.NAME if start < end else Role.MARK) for start, end in passage.kept)
        if choices := find_choices(passage.prose):
            kept = sorted(passage.kept)
            branches = []
            for choice in choices:
                for start, end in choice.branches:
                    inside = kept[bisect_left(kept, (start,)) : bisect_left(kept, (end,))]
                    moved = [(first - start, last - start) for first, last in inside]
                    branches.append(((start, end), self.plan(text[start:end], moved, "", choice.counts or counts)))
            passage.branches = branches
            passage.add(Span(choice.start, choice.end, Role.VALUE) for choice in choices)
        passage.add(find_placeholders(passage.prose))
        if counts:
            passage.add(Span(*sign.span(), Role.VALUE, numeric=True) for sign in re.finditer("#", passage.prose))
        if HELD in text:
            passage.add(Span(*held.span(), Role.NAME) for held in re.finditer(f"{HELD}+", text))
        passage.spans = [
            span._replace(ordered=True) if has_unnumbered(text, span.start, span.end) else span
            for span in passage.spans
        ]

    def _add_terms(self, passage: Passage, glossary: "Glossary") -> None:
        """A term that the model cannot read or cannot write becomes a span, which is written as its translation."""
        terms, carried, covered = [], [], set[Span]()
        visible = masked(passage.text, (span for span in passage.spans if span.role is not Role.IDENTIFIER))
        for term in glossary.find(visible):
            inside = _within(passage.spans, term.start, term.end)
            held = sum(span.end - span.start for span in inside if span.role is Role.IDENTIFIER)
            if held != passage.prose.count(HELD, term.start, term.end):
                continue  # It is part of an identifier.
            readable = not held and has_words(term.source) and self._is_readable(term.source)
            if (readable and phrase_for(term.target, self._tokenizer)) or not all(span.is_word for span in inside):
                terms.append(term)
            else:
                carried.append(Span(term.start, term.end, Role.NAME, text=term.target))
                covered.update(inside)
        passage.terms, passage.spans = terms, [span for span in passage.spans if span not in covered]
        passage.add(carried)

    def _is_readable(self, words: str) -> bool:
        return self._alphabet.reads(words) or all(span.role is Role.RESPELLED for span in self._alphabet.find(words))

    def _sentences(self, passage: Passage, ranges: Iterable[Range], prefix: str, limit: int) -> list[Sentence]:
        """Without their spacing, and in pieces where they are too much for the model."""
        sentences: list[Sentence] = []
        for start, end in ranges:
            prose = passage.prose[start:end]
            if not has_words(prose):
                continue
            start, end = start + len(prose) - len(prose.lstrip()), start + len(prose.rstrip())
            found = self._sentence_or_parts(passage, start, end, "" if sentences else prefix, limit)
            if isinstance(found, Sentence):
                sentences.append(found)
            elif found[1:]:
                earlier = passage.warnings[:_MOST_WARNINGS]
                pieces = self._sentences(passage, found, "" if sentences else prefix, self._piece_length)
                passage.warnings = (*earlier, f"a long sentence was translated in {len(pieces):,} pieces")
                sentences += pieces
            else:
                passage.warnings = (*passage.warnings[:_MOST_WARNINGS], f"{prose[:30]!r} does not fit, and was copied")
        return sentences

    def _sentence_or_parts(
        self, passage: Passage, start: int, end: int, prefix: str, limit: int
    ) -> Sentence | list[Range]:
        first, last, spans = _with_tags(passage, start, end) if passage.spans else (start, end, [])
        if spans and (load := _load(spans)) > 1:
            return cut(passage.outline, start, end, math.ceil(1.2 * load), ANYWHERE, 0.2)
        if end - start > _MOST_LETTERS * limit:
            reading, tokens = None, self._reader.encode(passage.prose[start:end])
        else:
            terms = _within(passage.terms, first, last) if passage.terms else ()
            terms = terms and [term._replace(start=term.start - first, end=term.end - first) for term in terms]
            source = Source(passage.text[first:last], passage.prose[first:last], spans, terms, prefix)
            reading = self._reader.read(source)
            tokens = reading.tokens
        chanted = self._split and (not reading or reading.repeats >= _CHANTED_PAIRS)
        if chanted and (places := [start + place for place in chant_cuts(passage.prose[start:end])]):
            return list(pairwise([start, *places, end]))
        if reading and len(tokens) <= limit:
            return Sentence(first, last, reading)
        load = max(len(tokens) / self._piece_length, 1)
        return cut(passage.outline, start, end, math.ceil(1.2 * load), ANYWHERE, 0.2)


def _outline(passage: Passage) -> str:
    inner = ((term.start, term.end - 1) for term in passage.terms)
    return Rewrite(passage.prose, ((*each, re.sub(r"\W", HELD, passage.prose[slice(*each)])) for each in inner)).text


def _lone_terms(passage: Passage) -> Iterator[tuple[Range, Passage]]:
    """Those that became spans and have no words around them, so that no sentence carries them."""
    edges = [0, *(edge for each in passage.sentences for edge in (each.start, each.end)), len(passage.text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for span in _within(passage.spans, start, end):
            if span.is_word and span.text:
                yield (span.start, span.end), Passage(span.text, span.text)


def _load(spans: list[Span]) -> float:
    """How many sentences it takes to carry them."""
    words, protected = sum(span.is_word for span in spans), sum(span.role is not Role.RESPELLED for span in spans)
    return max(words / MOST_STAND_INS, protected / MOST_SPANS)


def _with_tags(passage: Passage, start: int, end: int) -> tuple[int, int, list[Span]]:
    """The sentence's range and spans, with the tags at its edges whose partners are inside it."""
    partners = [span.partner for span in _within(passage.spans, start, end)[: MOST_SPANS + 1] if span.partner]
    first, last = start, end
    for opens, closes in partners:
        if 0 < start - opens < _LONG * 10 and _is_blank(passage.prose[opens:start]):
            first = min(first, opens)
        elif 0 < closes - end < _LONG * 10 and _is_blank(passage.prose[end:closes]):
            last = max(last, closes)
    return first, last, [span.moved(-first) for span in _within(passage.spans, first, last)]


def _within[Placed: (Span, "Term")](items: Sequence[Placed], start: int, end: int) -> Sequence[Placed]:
    """Those that start there."""
    return items[bisect_left(items, start, key=_START) : bisect_left(items, end, key=_START)]


def _untranslated(passage: Passage) -> tuple[str, ...]:
    """A name is copied with good right, and so is a sign."""
    words = (passage.text[span.start : span.end] for span in passage.spans if span.role is Role.WORD)
    foreign = dict.fromkeys(repr(word[:30]) for word in words if word.isalpha() and not word[0].isupper())
    return (f"the model's vocabulary cannot spell {', '.join([*foreign][:5])}: copied, not translated",) * bool(foreign)


def _is_blank(prose: str) -> bool:
    return not prose.strip(" ")
