"""Beam search over a changing set of sentences: finished ones leave and new ones join between steps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tolka.config.decoding import DecodingConfig
from tolka.errors import TolkaError
from tolka.model.parts import Integers
from tolka.search import state
from tolka.search.advance import advance, constrain, trace_back
from tolka.search.constrained import advance_constrained, watch
from tolka.search.decoder import FREE, Decoder, Request, Rows
from tolka.search.phrases import WATCHED, PhraseTables
from tolka.search.phrases import Phrase as Phrase
from tolka.search.state import OFFSETS, PARENTS, POSITIONS, SLOTS, TOKENS

EXTRA_ROWS = 4  # Beyond the beam, for a sentence whose hypotheses differ in how many of its phrases they hold.


@dataclass(frozen=True)
class SearchRules:
    decoding: DecodingConfig
    end: int
    banned: Integers  # [vocabulary]: nonzero for tokens that are never chosen.
    unknown: int = -1  # The unknown piece, if hypotheses are to say where the model wanted it.


class Task(NamedTuple):
    """One sentence to search for."""

    source: tuple[int, ...]
    start: int  # The decoder's first input.
    max_length: int  # Of the target, with `opening`, `prefix` and the end mark.
    opening: tuple[int, ...] = ()  # Marks that the target must start with. They cost nothing, and are not returned.
    prefix: tuple[int, ...] = ()  # Tokens that must follow those. With the end mark last, the search only scores.
    seed: int = 0
    phrases: tuple[Phrase, ...] = ()  # Each must stand in the target, and no two share a token.
    # With phrases: the least log-probability worth finding. The search is then quicker, and may find nothing.
    floor: float = -np.inf


class Hypothesis(NamedTuple):
    tokens: list[int]  # Without the end mark.
    score: float  # Log-probability, divided by the length penalty.
    complete: bool  # False if the length limit cut it off.
    unmet: tuple[int, ...] = ()  # The indices of the phrases that did not fit below the length limit.
    wanted_unknown: bool = False  # Whether the unknown piece was ever its first choice, or the whole beam's.
    log_probability: float = 0  # The score without the length penalty.


class BeamSearch:
    def __init__(self, decoder: Decoder, rules: SearchRules, slots: int, max_length: int) -> None:
        """No task may have a `max_length` above this one."""
        self._decoder, self._end, self._n_best = decoder, rules.end, rules.decoding.n_best
        decoding, beam = rules.decoding, rules.decoding.width
        limits = decoding.min_length, decoding.force_end, decoding.no_repeat_ngram, state.STOP_RULES[decoding.stop]
        unknown = rules.unknown if 0 <= rules.unknown < len(rules.banned) and rules.banned[rules.unknown] else FREE
        self._rules = np.array([(rules.end, *limits, unknown, beam)], state.RULES)
        self._width = width = beam + EXTRA_ROWS
        self._free_slots, self._keys = list(reversed(range(slots))), [0] * slots
        self._sentences, self._endings = np.empty(slots, state.SENTENCE), np.empty((slots, beam), state.ENDING)
        self._history = np.empty((slots, max_length, width), state.LINK)
        self._forced, self._traced = np.empty((slots, max_length), np.int64), np.empty(max_length + 1, np.int64)
        self._frontier, self._next_frontier = np.zeros((2, 5, slots * width + 1), np.int64)
        self._scores, self._next_scores = np.zeros((2, slots * width), np.float32)
        self._cursors, self._done = np.empty(beam, np.int64), np.empty(slots, np.int64)
        constraints = np.empty((slots * width, 3 + (max_length if decoding.no_repeat_ngram else 0)), np.int64)
        # One token more than the beam, because one of a row's candidates may be the end mark.
        wanted = beam + (beam > 1)
        watched = np.full((slots * width, 1), unknown)
        self._request = Request(wanted, rules.banned, constraints, np.zeros(slots, np.int64), watched)
        self._tables: PhraseTables | None = None  # Made for the first task with phrases.
        self._unmet: dict[int, tuple[int, ...]] = {}  # By slot, for the sentences in progress that have phrases.
        lengths = np.arange(max_length + 1.0).clip(1)
        self._divisors = (
            lengths if decoding.length_penalty == "power" else (5 + lengths) / 6
        ) ** decoding.length_exponent
        self._rows = 0
        self.active = 0  # Sentences in progress.

    def add(self, keys: Sequence[int], tasks: Sequence[Task]) -> None:
        """Start on new sentences. `step` reports each one's result under its key."""
        slots = [self._free_slots.pop() for _ in tasks]
        self._decoder.start(slots, [task.source for task in tasks])
        frontier = self._frontier
        for key, slot, task in zip(keys, slots, tasks, strict=True):
            forced = task.opening + task.prefix
            self._keys[slot], self._request.seeds[slot] = key, task.seed
            spellings = self._add_phrases(slot, task) if task.phrases else 0
            self._sentences[slot] = (task.max_length, len(forced), len(task.opening), task.start, 0, spellings, 0)
            self._forced[slot, : len(forced)] = forced
            frontier[TOKENS, self._rows], frontier[SLOTS, self.active] = task.start, slot
            frontier[POSITIONS, self._rows] = self._scores[self._rows] = 0
            self._rows += 1
            self.active += 1
            frontier[OFFSETS, self.active] = self._rows

    def drop(self, keys: Collection[int]) -> None:
        """Abandon these sentences. Keys that are not in progress are ignored."""
        frontier, groups = self._frontier, self.active
        slots, sizes = frontier[SLOTS, :groups].copy(), np.diff(frontier[OFFSETS, : groups + 1])
        staying = np.array([self._keys[slot] not in keys for slot in slots], bool)
        rows = np.flatnonzero(staying.repeat(sizes))
        self.active, self._rows = int(staying.sum()), len(rows)
        for array in frontier[TOKENS], frontier[POSITIONS], frontier[PARENTS], self._scores:
            array[: len(rows)] = array[rows]
        frontier[SLOTS, : self.active], frontier[OFFSETS, 1 : self.active + 1] = slots[staying], sizes[staying].cumsum()
        self._release(slots[~staying].tolist())

    def step(self) -> list[tuple[int, list[Hypothesis]]]:
        """Extend every sentence by one token. Returns the key and the n best of each one that this finishes."""
        frontier, groups, count, request = self._frontier, self.active, self._rows, self._request
        rules, sentences, history = self._rules, self._sentences, self._history
        constrain(frontier, groups, rules, sentences, history, self._forced, self._traced, request.constraints)
        tables = self._tables if self._unmet else None
        if tables:
            request = self._phrase_request
            watch(frontier, groups, sentences, *tables.arrays, request.constraints, request.watched)
        rows = Rows(
            frontier[TOKENS, :count],
            frontier[POSITIONS, :count],
            frontier[OFFSETS, : groups + 1],
            frontier[SLOTS, :groups],
        )
        candidates = self._decoder.step(rows, frontier[PARENTS, :count], request)
        arguments = (
            *(frontier, self._scores, self._next_frontier, self._next_scores, groups, *candidates),
            *(rules, sentences, self._endings, history, self._divisors, self._done),
        )
        counts = advance(*arguments, self._cursors)
        if tables:
            counts = advance_constrained(
                *arguments, *tables.arrays, request.watched, tables.floors, tables.ranking, *counts
            )
        self.active, self._rows, finished = counts
        self._frontier, self._next_frontier = self._next_frontier, frontier
        self._scores, self._next_scores = self._next_scores, self._scores
        if not finished:
            return []
        slots = self._done[:finished].tolist()
        try:
            return [(self._keys[slot], self._results(slot)) for slot in slots]
        finally:
            self._release(slots)

    def _add_phrases(self, slot: int, task: Task) -> int:
        """Returns the number of spellings to follow."""
        if self._tables is None:
            request = self._request
            self._tables = PhraseTables(len(self._keys), self._width, request.tokens, len(request.banned))
            watched = np.pad(request.watched, ((0, 0), (0, WATCHED)), constant_values=FREE)
            self._phrase_request = request._replace(watched=watched, flags=self._tables.flags)
        room = task.max_length - len(task.opening) - len(task.prefix) - 1
        spellings, self._unmet[slot] = self._tables.fill(slot, task.phrases, room)
        self._tables.floors[slot] = task.floor
        return spellings

    def _release(self, slots: list[int]) -> None:
        self._decoder.release(slots)
        self._free_slots += slots
        for slot in slots:
            self._unmet.pop(slot, None)

    def _results(self, slot: int) -> list[Hypothesis]:
        _, _, opening, _, finished, _, led_by_unknown = self._sentences[slot].item()
        if not finished and not (self._tables and slot in self._unmet and self._tables.floors[slot] > -np.inf):
            raise TolkaError("the search found no translation: the settings ban every token, or the model has diverged")
        results, unmet, endings = [], self._unmet.get(slot, ()), self._endings[slot, : min(finished, self._n_best)]
        for score, length, parent, token, complete, unknown in endings.tolist():
            trace_back(self._history, slot, length - 1, parent, self._traced)
            tokens = self._traced[opening : length - 1].tolist() + ([] if token == self._end else [token])
            results.append(
                Hypothesis(
                    tokens,
                    score,
                    bool(complete),
                    unmet,
                    bool(unknown or led_by_unknown),
                    score * self._divisors.item(length),
                )
            )
        return results
