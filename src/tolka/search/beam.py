"""Beam search over a changing set of sentences: finished ones leave and new ones join between steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tolka.config.decoding import DecodingConfig
from tolka.errors import TolkaError
from tolka.model.parts import Integers
from tolka.search import state
from tolka.search.advance import advance, constrain, trace_back
from tolka.search.decoder import Decoder, Request, Rows
from tolka.search.state import OFFSETS, PARENTS, POSITIONS, SLOTS, TOKENS


@dataclass(frozen=True)
class SearchRules:
    decoding: DecodingConfig
    end: int
    banned: Integers  # [vocabulary]: nonzero for tokens that are never chosen.


class Task(NamedTuple):
    """One sentence to search for."""

    source: tuple[int, ...]
    start: int  # The decoder's first input.
    max_length: int  # Of the target, with `opening`, `prefix` and the end mark.
    opening: tuple[int, ...] = ()  # Marks that the target must start with. They cost nothing, and are not returned.
    prefix: tuple[int, ...] = ()  # Tokens that must follow those. With the end mark last, the search only scores.
    seed: int = 0


class Hypothesis(NamedTuple):
    tokens: list[int]  # Without the end mark.
    score: float  # Log-probability, divided by the length penalty.
    complete: bool  # False if the length limit cut it off.


class BeamSearch:
    def __init__(self, decoder: Decoder, rules: SearchRules, slots: int, max_length: int) -> None:
        """No task may have a `max_length` above this one."""
        self._decoder, self._end, self._n_best = decoder, rules.end, rules.decoding.n_best
        decoding, beam = rules.decoding, rules.decoding.width
        limits = decoding.min_length, decoding.force_end, decoding.no_repeat_ngram, state.STOP_RULES[decoding.stop]
        self._rules = np.array([(rules.end, *limits)], state.RULES)
        self._free_slots, self._keys = list(reversed(range(slots))), [0] * slots
        self._sentences, self._endings = np.empty(slots, state.SENTENCE), np.empty((slots, beam), state.ENDING)
        self._history = np.empty((slots, max_length, beam), state.LINK)
        self._forced, self._traced = np.empty((slots, max_length), np.int64), np.empty(max_length + 1, np.int64)
        self._frontier, self._next_frontier = np.zeros((2, 5, slots * beam + 1), np.int64)
        self._scores, self._next_scores = np.zeros((2, slots * beam), np.float32)
        self._cursors, self._done = np.empty(beam, np.int64), np.empty(slots, np.int64)
        constraints = np.empty((slots * beam, 3 + (max_length if decoding.no_repeat_ngram else 0)), np.int64)
        # One token more than the beam, because one of a row's candidates may be the end mark.
        wanted = beam + (beam > 1)
        self._request = Request(wanted, rules.banned, constraints, np.zeros(slots, np.int64))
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
            self._sentences[slot] = (task.max_length, len(forced), len(task.opening), task.start, 0)
            self._forced[slot, : len(forced)] = forced
            frontier[TOKENS, self._rows], frontier[SLOTS, self.active] = task.start, slot
            frontier[POSITIONS, self._rows] = self._scores[self._rows] = 0
            self._rows += 1
            self.active += 1
            frontier[OFFSETS, self.active] = self._rows

    def step(self) -> list[tuple[int, list[Hypothesis]]]:
        """Extend every sentence by one token. Returns the key and the n best of each one that this finishes."""
        frontier, groups, count, request = self._frontier, self.active, self._rows, self._request
        rules, sentences, history = self._rules, self._sentences, self._history
        constrain(frontier, groups, rules, sentences, history, self._forced, self._traced, request.constraints)
        rows = Rows(
            frontier[TOKENS, :count],
            frontier[POSITIONS, :count],
            frontier[OFFSETS, : groups + 1],
            frontier[SLOTS, :groups],
        )
        candidates = self._decoder.step(rows, frontier[PARENTS, :count], request)
        self.active, self._rows = advance(
            *(frontier, self._scores, self._next_frontier, self._next_scores, groups, *candidates),
            *(rules, sentences, self._endings, history, self._divisors, self._cursors, self._done),
        )
        self._frontier, self._next_frontier = self._next_frontier, frontier
        self._scores, self._next_scores = self._next_scores, self._scores
        if self.active == groups:
            return []
        slots = self._done[: groups - self.active].tolist()
        self._decoder.release(slots)
        self._free_slots += slots
        return [(self._keys[slot], self._results(slot)) for slot in slots]

    def _results(self, slot: int) -> list[Hypothesis]:
        _, _, opening, _, finished = self._sentences[slot].item()
        if not finished:
            raise TolkaError("the search found no translation: the settings ban every token, or the model has diverged")
        results = []
        for score, length, parent, token, complete in self._endings[slot, : min(finished, self._n_best)].tolist():
            trace_back(self._history, slot, length - 1, parent, self._traced)
            last = [] if token == self._end else [token]
            results.append(Hypothesis(self._traced[opening : length - 1].tolist() + last, score, bool(complete)))
        return results
