"""Choosing tokens from whole distributions, for sampling and for ensembles."""

from collections.abc import Sequence

import numpy as np

from tolka.config.decoding import DecodingConfig
from tolka.model.parts import Floats, Integers
from tolka.search.decoder import FREE, Candidates, ModelDecoder, Request, Rows


class DenseDecoder:
    """Averages its members' probabilities, then offers the best tokens, or one that it draws."""

    def __init__(self, members: Sequence[ModelDecoder], decoding: DecodingConfig) -> None:
        self._members, self._decoding = members, decoding

    def start(self, slots: Sequence[int], sources: Sequence[Sequence[int]]) -> None:
        for member in self._members:
            member.start(slots, sources)

    def release(self, slots: Sequence[int]) -> None:
        for member in self._members:
            member.release(slots)

    def step(self, rows: Rows, parents: Integers, request: Request) -> Candidates:
        scores = _log_mean([log_softmax(member.logits(rows, parents)) for member in self._members])
        if not self._decoding.samples:
            return best_candidates(scores, request)
        _constrain(scores, request)
        # A draw depends on nothing but its sentence's seed and its position, so the batch cannot change it.
        chances = [
            np.random.default_rng(key).random() for key in zip(request.seeds[rows.slots], rows.positions, strict=True)
        ]
        tokens = np.array([[_draw(row, self._decoding, chance)] for row, chance in zip(scores, chances, strict=True)])
        return Candidates(np.take_along_axis(scores, tokens, axis=1), tokens)


def log_softmax(logits: Floats) -> Floats:
    """In place."""
    for row in logits:  # One row stays in the processor's cache from pass to pass.
        row -= row.max()
        row -= np.log(np.exp(row).sum())
    return logits


def best_candidates(scores: Floats, request: Request) -> Candidates:
    _constrain(scores, request)
    count = min(request.tokens, scores.shape[1])
    best = np.sort(np.argpartition(scores, -count, axis=1)[:, -count:], axis=1)
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1, kind="stable")
    tokens = np.take_along_axis(best, order, axis=1)
    return Candidates(np.take_along_axis(scores, tokens, axis=1), tokens)


def _log_mean(members: list[Floats]) -> Floats:
    for row in range(len(members[0]) if len(members) > 1 else 0):
        stacked = np.stack([member[row] for member in members])
        highest = stacked.max(axis=0)
        members[0][row] = highest + np.log(np.exp(stacked - highest).mean(axis=0))
    return members[0]


def _constrain(scores: Floats, request: Request) -> None:
    banned = np.flatnonzero(request.banned)
    for row, constraints in zip(scores, request.constraints, strict=False):
        forced = constraints[0]
        if forced == FREE:
            row[banned] = row[constraints[1 : 1 + np.argmax(constraints[1:] == FREE)]] = -np.inf
        else:
            row[:forced] = row[forced + 1 :] = -np.inf


def _draw(scores: Floats, decoding: DecodingConfig, chance: float) -> int:
    """Temperature first, then top-k, then top-p, as in transformers."""
    if scores.max() == -np.inf:
        return 0
    weights = np.exp((scores - scores.max()) / np.float32(decoding.temperature))
    floor = np.partition(weights, -decoding.top_k)[-decoding.top_k] if 0 < decoding.top_k < len(weights) else 0
    tokens = np.flatnonzero(weights >= max(floor, 1e-10))  # Together, the rest would not be drawn once in 30,000.
    weights = weights[tokens]
    if decoding.top_p < 1:
        ranked = np.sort(weights)[::-1]
        totals = ranked.cumsum(dtype=np.float64)
        nucleus = weights >= ranked[np.searchsorted(totals, decoding.top_p * totals[-1])]
        tokens, weights = tokens[nucleus], weights[nucleus]
    totals = weights.cumsum(dtype=np.float64)
    return int(tokens[np.searchsorted(totals, chance * totals[-1])])
