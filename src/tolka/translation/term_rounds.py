"""Getting a glossary's terms into translations that lack them, each in place of the model's own word for it.

Three ways are tried in turn:

1. A search with the terms as phrases. The model rebuilds the sentence around a term that it knows as a synonym. One
   that it does not know it would put beside its own word, but at a cost that the search's floor rules out.
2. The same, from a source that has the missing terms translated. Most models copy them, and fit the grammar to them.
3. Replacing the words that are aligned with the source terms.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from tolka.search.beam import Hypothesis, SearchRules, Task
from tolka.store.stored import StoredModel
from tolka.text.rewrite import Rewrite
from tolka.text.spans import Role, Span, overlap
from tolka.translation.drafts import Draft, judge
from tolka.translation.readings import Reader, Reading
from tolka.translation.spellings import phrase_for
from tolka.translation.tasks import Setup
from tolka.translation.terms import replacements, written_at

_BEAM = 2  # Half the cost of a beam of 4, and as good for these searches.
# Log-probability that each missing term may cost, against the free translation.
_SYNONYM_COST, _COPY_COST = 5, 4
# A model that pays more than this for each token of its own translation, and a few, cannot judge where a term fits.
_LOST_COST, _SPARE_TOKENS = 1, 3


@dataclass
class _Case:
    """The places in a sentence's drafts that one search can fill: all of them, or one sample's."""

    drafts: list[Draft]
    places: Sequence[int]

    @property
    def lacking(self) -> Draft | None:
        return next((self.drafts[place] for place in self.places if self.drafts[place].unmet), None)

    def take(self, found: Sequence[Draft]) -> None:
        """The best new drafts take the places of those that lack terms."""
        old = [self.drafts[place] for place in self.places]
        texts = {draft.text for draft in old}
        new = [draft for draft in found if not draft.unmet and draft.text not in texts]
        for place, draft in zip(self.places, old, strict=True):
            if draft.unmet and (better := next((each for each in new if _no_worse(each, draft)), None)):
                self.drafts[place] = better
                new.remove(better)


@dataclass
class TermRounds:
    model: StoredModel
    setup: Setup
    reader: Reader
    search: Callable[[SearchRules, Iterable[Task]], dict[Task, list[Hypothesis]]]
    align: Callable[[Sequence[Draft]], None]  # Gives drafts their links.

    def enforce(self, sentences: Sequence[list[Draft]]) -> None:
        """Change each sentence's drafts in place."""
        rules, samples = self.setup.rules, self.setup.rules.decoding.samples
        if not samples:
            rules = replace(rules, decoding=msgspec.structs.replace(rules.decoding, beam=_BEAM))
        cases = [
            _Case(drafts, places)
            for drafts in sentences
            for places in ([[at] for at in range(len(drafts))] if samples else [range(len(drafts))])
        ]
        for drafts in sentences:
            drafts[:] = [self._bare(draft) for draft in drafts]
        for read, cost in (lambda draft: draft.reading, _SYNONYM_COST), (self._restated, _COPY_COST):
            lacking = [(case, draft) for case in cases if (draft := case.lacking) and not _is_lost(draft.hypothesis)]
            tried = [(case, each, self._task(draft, each, cost)) for case, draft in lacking if (each := read(draft))]
            found = self.search(rules, (task for _, _, task in tried))
            for case, reading, task in tried:
                case.take([self._judge(reading, task, hypothesis) for hypothesis in found[task]])
        self.align([draft for drafts in sentences for draft in drafts if draft.unmet])
        for drafts in sentences:
            drafts[:] = [self._edited(draft) if draft.unmet else draft for draft in drafts]
            if not samples:  # Alternatives may have differed only in the word that was replaced.
                texts = [draft.text for draft in drafts]
                drafts[:] = [draft for at, draft in enumerate(drafts) if draft.text not in texts[:at]]

    def _task(self, draft: Draft, reading: Reading, cost: float) -> Task:
        terms = filter(None, (phrase_for(term.target, self.model.target_tokenizer) for term in reading.source.terms))
        stand_ins = draft.task.phrases if reading is draft.reading else ()
        task, *_ = self.setup.tasks(reading.tokens, reading.prefix, (*stand_ins, *terms))
        return task._replace(seed=draft.task.seed, floor=draft.hypothesis.log_probability - cost * len(draft.unmet))

    def _restated(self, draft: Draft) -> Reading | None:
        source, tokenizer = draft.reading.source, self.model.source_tokenizer
        spans = list(source.spans)
        for term in draft.unmet:
            if tokenizer.unknown in tokenizer.encode(term.target) or any(overlap(each[:2], term[:2]) for each in spans):
                return None
            spans.append(Span(*term[:2], Role.RESPELLED, text=written_at(source.prose, *term[:2], term.target)))
        reading = self.reader.read(replace(source, spans=sorted(spans, key=lambda span: span[:2])))
        return reading if len(reading.tokens) <= self.reader.room else None

    def _edited(self, draft: Draft) -> Draft:
        reading, terms = draft.reading, draft.reading.source.terms
        if reading.rewrite:
            places = (reading.rewrite.forward(term.start, term.end) for term in terms)
            terms = [term._replace(start=start, end=end) for term, (start, end) in zip(terms, places, strict=True)]
        kept = [(-1, len(reading.prefix)), *filter(None, draft.found)]
        return self._rewritten(draft, Rewrite(draft.text, replacements(terms, draft.text, draft.links, kept)).text)

    def _bare(self, draft: Draft) -> Draft:
        """A sentence of one term, such as a label, leaves the model nothing to add."""
        reading, (term, *_) = draft.reading, draft.reading.source.terms
        around = reading.source.prose[: term.start] + reading.source.prose[term.end :]
        if not draft.unmet or reading.slots or reading.prefix or any(map(str.isalnum, around)):
            return draft
        start, end = reading.rewrite.forward(*term[:2]) if reading.rewrite else term[:2]
        return self._rewritten(
            draft, Rewrite(reading.text, [(start, end, written_at(reading.text, start, end, term.target))]).text
        )

    def _rewritten(self, draft: Draft, text: str) -> Draft:
        """The score stays that of the model's own words."""
        tokens = self.model.target_tokenizer.encode(text)
        if len(tokens) > self.setup.framing.target_room or self.model.target_tokenizer.unknown in tokens:
            return draft
        task = draft.task._replace(max_length=len(draft.task.opening) + len(tokens) + 1)
        edited = self._judge(draft.reading, task, draft.hypothesis._replace(tokens=tokens))
        edited.faults = edited.faults._replace(looped=edited.faults.looped or draft.faults.looped)
        return edited

    def _judge(self, reading: Reading, task: Task, hypothesis: Hypothesis) -> Draft:
        return judge(reading, task, hypothesis, self.model.target_tokenizer, self.reader.languages)


def _is_lost(hypothesis: Hypothesis) -> bool:
    return -hypothesis.log_probability > _LOST_COST * (len(hypothesis.tokens) + _SPARE_TOKENS)


def _no_worse(new: Draft, old: Draft) -> bool:
    """In all but terms, since the old draft can still be edited."""
    return new.faults <= old.faults._replace(unmet_terms=0)
