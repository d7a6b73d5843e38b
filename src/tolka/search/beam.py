"""Beam search over a changing set of sentences: finished ones leave and new ones join between steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tolka.config.decoding import DecodingConfig
from tolka.config.manifest import SpecialTokens
from tolka.errors import TolkaError
from tolka.model.parts import Integers
from tolka.search.advance import LINK, OFFSETS, PARENTS, POSITIONS, SENTENCE, SLOTS, TOKENS, advance, trace_back
from tolka.search.decoder import Decoder, Rows


@dataclass(frozen=True)
class SearchRules:
    decoding: DecodingConfig
    tokens: SpecialTokens
    max_length: int  # Of any target, end mark included.
    banned: Integers  # [vocabulary]: nonzero for tokens that are never chosen.
    min_length: int = 0  # Tokens before the end mark.


class Hypothesis(NamedTuple):
    tokens: list[int]  # Without the end mark.
    score: float  # Log-probability, divided by the length penalty.
    complete: bool  # False if the length limit cut it off.


class BeamSearch:
    def __init__(self, decoder: Decoder, rules: SearchRules, slots: int) -> None:
        self._decoder, self._rules = decoder, rules
        beam = rules.decoding.beam
        self._free_slots = list(reversed(range(slots)))
        self._keys = [0] * slots
        self._sentences = np.empty(slots, SENTENCE)
        self._history = np.empty((slots, rules.max_length, beam), LINK)
        self._frontier, self._next_frontier = np.zeros((2, 5, slots * beam + 1), np.int64)
        self._scores, self._next_scores = np.zeros((2, slots * beam), np.float32)
        self._cursors, self._done = np.empty(beam, np.int64), np.empty(slots, np.int64)
        self._traced = np.empty(rules.max_length, np.int64)
        lengths = np.arange(rules.max_length + 1.0)
        base = lengths if rules.decoding.length_penalty == "power" else (5 + lengths) / 6
        self._length_divisors = base**rules.decoding.length_exponent
        self._rows = 0
        self.active = 0  # Sentences in progress.

    def add(self, keys: Sequence[int], sources: Sequence[Sequence[int]]) -> None:
        """Start on new sentences. `step` reports each one's result under its key."""
        slots = [self._free_slots.pop() for _ in sources]
        self._decoder.start(slots, sources)
        decoding, frontier = self._rules.decoding, self._frontier
        for key, slot, source in zip(keys, slots, sources, strict=True):
            longest = int(decoding.max_length_ratio * len(source)) + decoding.max_length_extra
            self._keys[slot] = key
            self._sentences[slot] = (min(longest, self._rules.max_length), 0, -np.inf, 0, 0, 0)
            frontier[TOKENS, self._rows] = self._rules.tokens.start
            frontier[POSITIONS, self._rows] = self._scores[self._rows] = 0
            frontier[SLOTS, self.active] = slot
            self._rows += 1
            self.active += 1
            frontier[OFFSETS, self.active] = self._rows

    def step(self) -> list[tuple[int, Hypothesis]]:
        """Extend every sentence by one token. Returns the key and result of each one that this finishes."""
        rules, frontier, groups, count = self._rules, self._frontier, self.active, self._rows
        rows = Rows(
            frontier[TOKENS, :count],
            frontier[POSITIONS, :count],
            frontier[OFFSETS, : groups + 1],
            frontier[SLOTS, :groups],
        )
        # One more than the beam, because one of a row's candidates may be the end mark.
        candidates = self._decoder.step(rows, frontier[PARENTS, :count], rules.decoding.beam + 1, rules.banned)
        self.active, self._rows = advance(
            frontier,
            self._scores,
            self._next_frontier,
            self._next_scores,
            groups,
            candidates.log_probabilities,
            candidates.tokens,
            self._sentences,
            self._history,
            self._length_divisors,
            self._cursors,
            rules.tokens.end,
            rules.min_length,
            self._done,
        )
        self._frontier, self._next_frontier = self._next_frontier, frontier
        self._scores, self._next_scores = self._next_scores, self._scores
        if self.active == groups:
            return []
        slots = self._done[: groups - self.active].tolist()
        self._decoder.release(slots)
        self._free_slots += slots
        return [(self._keys[slot], self._best(slot)) for slot in slots]

    def _best(self, slot: int) -> Hypothesis:
        score = float(self._sentences["best_score"][slot])
        if not np.isfinite(score):
            raise TolkaError("the model gives no token a finite score; its weights are damaged or have diverged")
        tokens = self._traced[: trace_back(self._sentences, self._history, slot, self._traced)].tolist()
        complete = tokens[-1] == self._rules.tokens.end
        return Hypothesis(tokens[:-1] if complete else tokens, score, complete)
