"""Searching for all of a call's sentences at once, and again for those that came out with faults."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from tolka.search.beam import Hypothesis, Phrase, SearchRules, Task
from tolka.store.stored import StoredModel
from tolka.text.numbers import localised
from tolka.text.spans import Role, Span, masked
from tolka.text.tokenizer import written_offsets
from tolka.translation.checks import seems_cut_short
from tolka.translation.drafts import FAULTLESS, Draft, Faults, judge, with_known
from tolka.translation.readings import Reader, Reading
from tolka.translation.segments import MOST_STAND_INS, Passage, Segmenter, Sentence
from tolka.translation.spellings import phrase_for
from tolka.translation.tasks import Setup

if TYPE_CHECKING:
    from tolka.model.parts import Floats
    from tolka.translation.alignment import Link

Search = Callable[[SearchRules, Iterable[Task]], dict[Task, list[Hypothesis]]]
Align = Callable[[Sequence[tuple[Task, Hypothesis]]], list["Floats"]]

_HALVINGS = 2
_ALIGNED_TOGETHER = 4096  # Sentences, which bounds the memory that their link strengths take.


class _Attempt(NamedTuple):
    reading: Reading
    phrases: tuple[Phrase, ...] = ()


class Rounds:
    """Every choice rests on one sentence alone, so no result depends on the rest of the call."""

    def __init__(self, model: StoredModel, setup: Setup, reader: Reader, search: Search, align: Align) -> None:
        self._model, self._setup, self._reader, self._search = model, setup, reader, search
        self._align = align
        self._tokenizer, self._decoding = model.target_tokenizer, setup.rules.decoding

    def translate(self, passages: Sequence[Passage], segmenter: Segmenter) -> None:
        """Give each sentence its drafts."""
        sentences = [sentence for passage in passages for sentence in passage.sentences]
        if faulty := self._decode(sentences):
            if omitting := {id(each) for each in faulty if _omits(each.drafts[0])}:
                self._halve(passages, segmenter, omitting)
                sentences = [sentence for passage in passages for sentence in passage.sentences]
            with_terms = (each.drafts for each in sentences if each.reading.source.terms)
            if lacking := [drafts for drafts in with_terms if any(draft.unmet for draft in drafts)]:
                from tolka.translation.term_rounds import TermRounds

                TermRounds(self._model, self._setup, self._reader, self._search, self.align).enforce(lacking)
        if self._decoding.mbr:
            for sentence in sentences:
                sentence.drafts = _by_expected_chrf(sentence.drafts)

    def align(self, drafts: Sequence[Draft]) -> None:
        """Give the drafts their links."""
        from tolka.translation.alignment import word_links

        before = self._setup.framing.before
        for first in range(0, len(drafts), _ALIGNED_TOGETHER):
            block = [draft for draft in drafts[first : first + _ALIGNED_TOGETHER] if draft.hypothesis.tokens]
            for draft, strengths in zip(
                block, self._align([(each.task, each.hypothesis) for each in block]), strict=True
            ):
                read = [(0, 0)] * len(before) + self._model.source_tokenizer.offsets(draft.reading.text)
                read += [(0, 0)] * (len(draft.task.source) - len(read))
                written = written_offsets(self._tokenizer, draft.hypothesis.tokens)
                links = word_links(strengths, read, written, draft.reading.text, draft.text)
                if certain := list(_term_links(draft)):
                    links = sorted(with_known(links, certain), key=lambda link: (link[2], link))
                draft.links = links

    def _decode(self, sentences: list[Sentence]) -> list[Sentence]:
        """Returns those that were at fault in the first search."""
        found = self._drafts([(sentence.reading, ()) for sentence in sentences], self._setup.rules)
        faulty = []
        for sentence, drafts in zip(sentences, found, strict=True):
            sentence.drafts = drafts
            if drafts[0].faults is not FAULTLESS or len(drafts) > 1:
                faulty.append(sentence)
        for retry in self._whole_beam, self._other_stand_ins, self._forced_stand_ins:
            attempts = [(each, attempt) for each in faulty if (attempt := retry(_worst(each.drafts)))]
            found = self._drafts([attempt for _, attempt in attempts], self._setup.whole_beam)
            for (sentence, _), drafts in zip(attempts, found, strict=True):
                sentence.drafts = self._better(sentence.drafts, drafts)
        return faulty

    def _drafts(self, attempts: Sequence[tuple[Reading, tuple[Phrase, ...]]], rules: SearchRules) -> list[list[Draft]]:
        tokenizer, languages, make = self._tokenizer, self._reader.languages, self._setup.tasks
        tasks = [make(reading.tokens, reading.prefix, phrases) for reading, phrases in attempts]
        found = self._search(rules, (task for each in tasks for task in each))
        if self._setup.raw:
            return [
                [Draft(reading, task, one, tokenizer.decode(one.tokens)) for task in each for one in found[task]]
                for (reading, _), each in zip(attempts, tasks, strict=True)
            ]
        return [
            [judge(reading, task, one, tokenizer, languages) for task in each for one in found[task]]
            for (reading, _), each in zip(attempts, tasks, strict=True)
        ]

    def _better(self, old: list[Draft], new: list[Draft]) -> list[Draft]:
        """The fewest faults win, then the earlier attempt. Each sample competes only with its own second draw."""
        if self._decoding.samples:
            return [min(pair, key=_faults) for pair in zip(old, new, strict=True)]
        seen = {draft.text for draft in old}
        return sorted([*old, *(draft for draft in new if draft.text not in seen)], key=_faults)[: self._decoding.n_best]

    def _whole_beam(self, draft: Draft) -> _Attempt | None:
        """The search's runners-up may be sound."""
        at_fault = draft.faults._replace(unmet_terms=0) != FAULTLESS
        return _Attempt(draft.reading) if at_fault and self._decoding.width > self._decoding.n_best else None

    def _other_stand_ins(self, draft: Draft) -> _Attempt | None:
        faults = draft.faults
        if not (faults.lost_spans or faults.disorder or faults.changed_numbers or faults.repeated_spans):
            return None
        reading = self._all_hidden(draft, " ".join(slot.expected for slot in draft.reading.slots))
        return _Attempt(reading) if reading else None

    def _forced_stand_ins(self, draft: Draft) -> _Attempt | None:
        faults = draft.faults
        if not (faults.lost_spans or faults.disorder or faults.changed_numbers):
            return None
        if not (reading := self._all_hidden(draft)):
            return None
        phrases = ((phrase_for(slot.expected, self._tokenizer), slot.span) for slot in reading.slots if slot.expected)
        return _Attempt(reading, tuple(each._replace(ordered=span.ordered) for each, span in phrases if each))

    def _all_hidden(self, draft: Draft, avoided: str = "") -> Reading | None:
        """With stand-ins for identifiers too, and for the numbers that the model changed."""
        old, source, numbers = draft.reading, draft.reading.source, []
        for place in draft.changed[:MOST_STAND_INS]:
            start, end = old.rewrite.backward(*place) if old.rewrite else place
            if (number := source.prose[start:end]) == old.text[slice(*place)]:
                numbers.append(Span(start, end, Role.NUMBER, True, text=localised(number, self._reader.languages)))
        spans = sorted([*source.spans, *numbers], key=lambda span: span[:2])
        source = replace(source, spans=spans, prose=masked(source.text, spans))
        reading = self._reader.read(source, hide_all=True, avoided=avoided)
        return reading if len(reading.tokens) <= self._reader.room else None

    def _halve(self, passages: Sequence[Passage], segmenter: Segmenter, suspects: set[int]) -> None:
        """A model that leaves out part of a sentence, or loses itself in it, often manages each half."""
        for _ in range(_HALVINGS):
            halved = {
                id(sentence): halves
                for passage in passages
                for sentence in passage.sentences
                if id(sentence) in suspects and _omits(sentence.drafts[0])
                if (halves := segmenter.halves(passage, sentence))
            }
            if not halved:
                return
            passages = [each for each in passages if any(id(sentence) in halved for sentence in each.sentences)]
            suspects = {id(each) for each in self._decode([half for halves in halved.values() for half in halves])}
            for passage in passages:
                passage.sentences = [
                    each for whole in passage.sentences for each in _whole_or_halves(whole, halved.get(id(whole)))
                ]


def _faults(draft: Draft) -> Faults:
    return draft.faults


def _worst(drafts: list[Draft]) -> Draft:
    return max(drafts, key=_faults)


def _term_links(draft: Draft) -> Iterator["Link"]:
    """Where there is no doubt. A model's attention hardly follows a term that was forced on it."""
    from tolka.translation.alignment import find_words

    reading = draft.reading
    for term in reading.source.terms:
        uses = term.uses(draft.text)
        if len(uses) == 1 == sum(each.target == term.target for each in reading.source.terms):
            read = reading.rewrite.forward(term.start, term.end) if reading.rewrite else (term.start, term.end)
            targets = find_words(draft.text, *uses[0])
            yield from ((*source, *target) for source in find_words(reading.text, *read) for target in targets)


def _omits(draft: Draft) -> bool:
    return bool(draft.faults.cut_short or draft.changed) and (draft.hypothesis.complete or draft.faults.looped)


def _whole_or_halves(whole: Sentence, halves: list[Sentence] | None) -> list[Sentence]:
    if not halves:
        return [whole]
    old, new = whole.drafts[0], [half.drafts[0] for half in halves]
    joined = " ".join(draft.text for draft in new)
    if seems_cut_short(old.reading.text, joined):  # The halves may be too short to be judged alone.
        new[0].faults = new[0].faults._replace(cut_short=True)
    faults = tuple(map(sum, zip(*(draft.faults for draft in new), strict=True)))
    return halves if faults < old.faults or (old.faults.cut_short and len(joined) > 1.2 * len(old.text)) else [whole]


def _by_expected_chrf(samples: list[Draft]) -> list[Draft]:
    """Minimum Bayes risk: the distinct samples, by their mean chrF against all samples as references."""
    from fastchrf import pairwise_chrf

    distinct = {sample.text: sample for sample in samples}
    (table,) = pairwise_chrf([list(distinct)], [[sample.text for sample in samples]])
    ranked = sorted(zip(map(sum, table), distinct, strict=True), reverse=True)
    return [distinct[text] for _, text in ranked]
