"""Choosing tokens from whole distributions, for sampling and for ensembles."""

from collections.abc import Sequence

import numpy as np

from tolka.config.decoding import DecodingConfig
from tolka.model.parts import Floats, Integers
from tolka.search.decoder import FREE, JOINS, NEW_WORD, Candidates, ModelDecoder, Request, Rows

_SAMPLE_STRIDE = 32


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
        watched = _watched(scores, request)
        _constrain(scores, request)
        watched[watched[:, 0] < scores.max(axis=1), 0] = -np.inf
        # A draw depends on nothing but its sentence's seed and its position, so the batch cannot change it.
        seeds = request.seeds[rows.slots].repeat(np.diff(rows.offsets))
        chances = [np.random.default_rng(key).random() for key in zip(seeds, rows.positions, strict=True)]
        tokens = np.array([[_draw(row, self._decoding, chance)] for row, chance in zip(scores, chances, strict=True)])
        return Candidates(np.take_along_axis(scores, tokens, axis=1), tokens, watched)


def log_softmax(logits: Floats) -> Floats:
    """In place."""
    for row in logits:  # One row stays in the processor's cache from pass to pass.
        row -= row.max()
        row -= np.log(np.exp(row).sum())
    return logits


def best_candidates(scores: Floats, request: Request) -> Candidates:
    shape = len(scores), request.tokens
    best = Candidates(np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64), _watched(scores, request))
    _constrain(scores, request)
    for row, log_probabilities, tokens in zip(scores, best.log_probabilities, best.tokens, strict=True):
        contenders = _contenders(row, request.tokens)
        ranked = contenders[np.argsort(-row[contenders], kind="stable")[: request.tokens]]
        log_probabilities[: len(ranked)], tokens[: len(ranked)] = row[ranked], ranked
    return best


def _contenders(scores: Floats, count: int) -> Integers:
    """A few allowed tokens, among which are the `count` best: none of those is below a sample's `count`-th best.

    Partitioning the whole row is several times slower, and far worse once most of it is minus infinity.
    """
    sample = scores[::_SAMPLE_STRIDE]
    floor = np.sort(sample)[-count] if count <= len(sample) else -np.inf
    return np.flatnonzero(scores >= max(floor, np.finfo(np.float32).min))


def _log_mean(members: list[Floats]) -> Floats:
    for row in range(len(members[0]) if len(members) > 1 else 0):
        stacked = np.stack([member[row] for member in members])
        highest = stacked.max(axis=0)
        members[0][row] = highest + np.log(np.exp(stacked - highest).mean(axis=0))
    return members[0]


def _watched(scores: Floats, request: Request) -> Floats:
    if not request.watched.size:
        return np.zeros((len(scores), 0), np.float32)
    return np.take_along_axis(scores, request.watched[: len(scores)], axis=1)


def _constrain(scores: Floats, request: Request) -> None:
    banned = np.flatnonzero(request.banned)
    for row, constraints in zip(scores, request.constraints, strict=False):
        forced = constraints[0]
        if forced == NEW_WORD:
            row[np.flatnonzero(request.flags & JOINS)] = -np.inf
        if forced < 0:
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
        total = weights.sum(dtype=np.float64)
        # Tokens below this hold less than 1 - top_p between them, so they need no sorting.
        ranked = np.sort(weights[weights >= np.float32((1 - decoding.top_p) * total / len(weights))])[::-1]
        last = np.searchsorted(ranked.cumsum(dtype=np.float64)[:-1], decoding.top_p * total)
        nucleus = weights >= ranked[last]
        tokens, weights = tokens[nucleus], weights[nucleus]
    totals = weights.cumsum(dtype=np.float64)
    return int(tokens[np.searchsorted(totals, chance * totals[-1])])
