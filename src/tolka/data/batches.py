"""Batches of a steady number of tokens."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from tolka.data.pairs import TokenPairs
from tolka.model.parts import Integers

# Only attention pads, so sorting by length within a few batches is enough, and leaves the batches varied.
_BATCHES_SORTED_TOGETHER = 4


class Stretch(NamedTuple):
    """Consecutive pairs, and how often each is drawn relative to those of other stretches."""

    pairs: int
    weight: float = 1.0


def training_batches(
    pairs: TokenPairs, batch_tokens: int, seed: int, skip: int = 0, stretches: Sequence[Stretch] = ()
) -> Iterator[tuple[float, TokenPairs]]:
    """Endless batches of about `batch_tokens` a side, each with the epochs done once it has been used.

    Every epoch has the same number of batches and its own seed, so passing over `skip` batches costs nothing.
    """
    sizes = _sizes(pairs)
    draws = _draws(stretches or [Stretch(len(pairs))])
    tokens = sum(drawn * sizes[span.start : span.stop].mean() for span, drawn in draws) / 2
    batches = min(max(1, round(tokens / batch_tokens)), sum(drawn for _, drawn in draws))
    first_epoch, done = divmod(skip, batches)
    for epoch in count(first_epoch):
        random = np.random.default_rng([seed, epoch])
        order = np.concatenate([_draw(span, drawn, random) for span, drawn in draws])
        random.shuffle(order)
        edges = _edges(sizes[order], batches)
        for batch in random.permutation(batches)[done:]:
            place = batch % _BATCHES_SORTED_TOGETHER
            pool = edges[batch - place :][: _BATCHES_SORTED_TOGETHER + 1]
            done += 1
            yield epoch + done / batches, pairs.select(_cut(order[pool[0] : pool[-1]], sizes, len(pool) - 1)[place])
        done = 0


def split_batch(pairs: TokenPairs, tokens: int) -> list[TokenPairs]:
    """Parts of about `tokens` a side at most, each of similar lengths."""
    sizes = _sizes(pairs)
    parts = min(math.ceil(sizes.sum() / 2 / tokens), len(pairs))
    return [pairs] if parts <= 1 else [pairs.select(part) for part in _cut(np.arange(len(pairs)), sizes, parts)]


def _sizes(pairs: TokenPairs) -> np.ndarray:
    """The tokens of both sides, which `model.max_length` keeps within 16 bits."""
    return pairs.source.lengths().astype(np.uint16) + pairs.target.lengths().astype(np.uint16)


def _draws(stretches: Sequence[Stretch]) -> list[tuple[range, int]]:
    """Each stretch's pairs, and how many an epoch draws. Whatever the weights, it draws as many as there are in all."""
    ends = np.cumsum([pairs for pairs, _ in stretches]).tolist()
    scale = ends[-1] / sum(pairs * weight for pairs, weight in stretches)
    return [
        (range(end - pairs, end), max(1, round(pairs * weight * scale)))
        for (pairs, weight), end in zip(stretches, ends, strict=True)
    ]


def _draw(span: range, drawn: int, random: np.random.Generator) -> np.ndarray:
    """No pair comes up again before all the others have."""
    return np.resize(random.permutation(np.arange(span.start, span.stop, dtype=np.uint32)), drawn)


def _cut(indices: np.ndarray, sizes: np.ndarray, parts: int) -> list[Integers]:
    """Parts of equal size, from the shortest pairs to the longest."""
    ordered = indices[np.argsort(sizes[indices], kind="stable")].astype(np.int64)
    return [ordered[start:end] for start, end in pairwise(_edges(sizes[ordered], parts))]


def _edges(sizes: np.ndarray, parts: int) -> Integers:
    """Where to cut for parts of equal size, none of them empty."""
    totals, before = np.cumsum(sizes, dtype=np.int64), np.arange(parts + 1)
    ideal = np.searchsorted(totals, totals[-1] * before // parts, side="right")
    edges: Integers = np.minimum(np.maximum.accumulate(ideal - before), len(sizes) - parts) + before
    return edges
