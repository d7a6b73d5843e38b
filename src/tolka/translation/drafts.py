"""A hypothesis as text, and what is wrong with it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tolka.search.beam import Hypothesis, Task
from tolka.text.numbers import changed_numbers, has_digits
from tolka.text.rewrite import Rewrite
from tolka.text.spans import Range, Role, overlap
from tolka.text.tokenizer import Tokenizer
from tolka.translation.checks import seems_cut_short, without_loops
from tolka.translation.readings import Reading
from tolka.translation.stand_ins import occurrences

if TYPE_CHECKING:
    from tolka.translation.alignment import Link
    from tolka.translation.glossary import Term

_REMNANT = re.compile(r"(?:(?<![A-Za-z])[A-Z])?(?<![\d.,:])\d{1,2}(?![.,:]?\d|[^\W\x00-\u024f])")


class Faults(NamedTuple):
    """The gravest first, so that the lesser of two tuples is the better translation."""

    lost_spans: int = 0
    disorder: bool = False  # Of unnumbered placeholders.
    unmet_terms: int = 0
    looped: bool = False
    changed_numbers: int = 0
    cut_short: bool = False
    repeated_spans: int = 0


FAULTLESS = Faults()


@dataclass(slots=True)
class Draft:
    reading: Reading
    task: Task
    hypothesis: Hypothesis
    text: str
    faults: Faults = FAULTLESS
    found: Sequence[Range | None] = ()  # For each of the reading's slots.
    surplus: Sequence[Range] = ()  # Further copies of them.
    unmet: Sequence["Term"] = ()
    changed: Sequence[Range] = ()  # Numbers in the reading's text.
    links: Sequence["Link"] = ()  # Between the reading's text and this one, once they are aligned.

    def warnings(self) -> Iterator[str]:
        reading = self.reading
        for slot, found in zip(reading.slots, self.found, strict=True):
            forced = slot.span.role is Role.NUMBER and self.task.phrases  # The model would have none of it.
            if forced or not found:
                yield f"{reading.source.text[slot.span.start : slot.span.end][:40]!r} is kept, but may be misplaced"
        for term in self.unmet:
            yield f"the glossary's {term.target!r} for {term.source!r} is not in the translation"
        for start, end in self.changed:
            yield f"the number {reading.text[start:end][:40]} is changed or missing"
        if self.faults.looped:
            yield "the model repeated itself, and the repeats were removed"
        if not self.hypothesis.complete:
            yield "the translation reached its length limit, and may repeat itself or be cut short"
        elif self.faults.cut_short:
            yield f"the translation of {reading.source.text[:30]!r}... is so short that it may leave something out"
        if self.hypothesis.wanted_unknown:
            yield "the model wanted a character that its vocabulary lacks, and had to choose other words"


def judge(
    reading: Reading, task: Task, hypothesis: Hypothesis, tokenizer: Tokenizer, languages: tuple[str, str]
) -> Draft:
    """A loop is taken out."""
    tokens, forced = hypothesis.tokens, len(task.prefix)
    free = without_loops(tokens[forced:], reading.text, hypothesis.complete, tokenizer)
    if looped := forced + len(free) < len(tokens):
        hypothesis = hypothesis._replace(tokens=tokens[:forced] + free)
    draft = Draft(reading, task, hypothesis, tokenizer.decode(hypothesis.tokens))
    if reading.slots:
        _locate(draft)
    if reading.source.terms:
        from tolka.translation.terms import missing_terms

        draft.unmet = missing_terms(reading.source.terms, draft.text)
    if reading.slots or has_digits(reading.text):
        _compare_numbers(draft, languages)
    cut_short = seems_cut_short(reading.text, draft.text, reading.repeats > 0)
    if looped or cut_short or draft.found or draft.unmet or draft.changed:
        ordered = [found for slot, found in zip(reading.slots, draft.found, strict=True) if found and slot.span.ordered]
        lost, disorder = draft.found.count(None), ordered != sorted(ordered)
        draft.faults = Faults(
            lost, disorder, len(draft.unmet), looped, len(draft.changed), cut_short, len(draft.surplus)
        )
    return draft


def _locate(draft: Draft) -> None:
    """Longer words go first, since an identifier may be part of another."""
    slots, text = draft.reading.slots, draft.text
    found: list[Range | None] = [None] * len(slots)
    surplus: list[Range] = []
    for word in sorted(dict.fromkeys(slot.expected for slot in slots if slot.expected), key=len, reverse=True):
        wanting = [at for at, slot in enumerate(slots) if slot.expected == word]
        places = occurrences(word, text)
        if slots[wanting[0]].hidden:
            places += [each for each in occurrences(word, text, apart=False) if each not in places]
        for at, place in zip(wanting, places, strict=False):
            found[at] = place
        surplus += places[max(len(wanting), len(occurrences(word, draft.reading.text))) :]
        text = _blanked(text, places)
    draft.found, draft.surplus = found, surplus


def _compare_numbers(draft: Draft, languages: tuple[str, str]) -> None:
    """Digits that come from nowhere but a stand-in are what is left of a garbled copy."""
    slots = draft.reading.slots
    source = _blanked(draft.reading.text, [slot.read for slot in slots])
    written = _blanked(draft.text, [*filter(None, draft.found), *draft.surplus])
    draft.changed = list(changed_numbers(source, written, languages))
    if not draft.changed and (stand_ins := [{*slot.expected} for slot in slots if slot.hidden]):
        unsourced = {end for _, end in changed_numbers(written, source, (languages[1], languages[0]))}
        remnants = (each for each in _REMNANT.finditer(written) if each.end() in unsourced)
        garbled = (each for each in remnants if any({*filter(str.isdigit, each[0])} <= one for one in stand_ins))
        draft.surplus = [*draft.surplus, *(each.span() for each in garbled)]


def _blanked(text: str, ranges: list[Range]) -> str:
    return Rewrite(text, ((start, end, "_" * (end - start)) for start, end in sorted(ranges))).text if ranges else text


def with_known(links: Sequence["Link"], known: Sequence["Link"]) -> list["Link"]:
    """The `known` links, then those of the others that touch none of them."""

    def touches(link: "Link") -> bool:
        return any(overlap(link[:2], each[:2]) or overlap(link[2:], each[2:]) for each in known)

    return [*known, *(link for link in links if not touches(link))]
