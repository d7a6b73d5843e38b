"""Batches of a steady number of tokens."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from tolka.data.pairs import TokenPairs
from tolka.model.parts import Integers

# Only attention pads, so sorting by length within a few batches is enough, and leaves the batches varied.
_BATCHES_SORTED_TOGETHER = 4


def training_batches(pairs: TokenPairs, batch_tokens: int, seed: int) -> Iterator[tuple[float, TokenPairs]]:
    """Endless batches of about `batch_tokens` a side, each with the epochs done once it has been used."""
    sizes = _sizes(pairs)
    for epoch in count():
        random = np.random.default_rng([seed, epoch])
        batches = [
            batch
            for pool in _cut(random.permutation(len(pairs)), sizes, _BATCHES_SORTED_TOGETHER * batch_tokens)
            for batch in _cut(pool[np.argsort(sizes[pool], kind="stable")], sizes, batch_tokens)
        ]
        for done, index in enumerate(random.permutation(len(batches)), 1):
            yield epoch + done / len(batches), pairs.select(batches[index])


def split_batch(pairs: TokenPairs, tokens: int) -> list[TokenPairs]:
    """Parts of about `tokens` a side at most, each of similar lengths."""
    sizes = _sizes(pairs)
    if sizes.sum() <= tokens:
        return [pairs]
    parts = math.ceil(sizes.sum() / tokens)
    return [pairs.select(part) for part in _cut(np.argsort(sizes, kind="stable"), sizes, sizes.sum() / parts)]


def _sizes(pairs: TokenPairs) -> np.ndarray:
    return (pairs.source.lengths() + pairs.target.lengths()) / 2


def _cut(indices: Integers, sizes: np.ndarray, budget: float) -> list[Integers]:
    """Consecutive parts of equal size, as near to `budget` as that allows."""
    totals = np.cumsum(sizes[indices])
    edges = np.linspace(0, totals[-1], max(1, round(totals[-1] / budget)) + 1)[1:-1]
    return [part for part in np.split(indices, np.searchsorted(totals, edges)) if len(part)]
