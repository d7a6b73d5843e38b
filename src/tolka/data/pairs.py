"""A corpus as token ids in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tolka.model.parts import Integers


@dataclass(frozen=True)
class Sequences:
    """Sequence i is tokens[offsets[i] : offsets[i + 1]], with all its marks."""

    tokens: NDArray[np.integer]
    offsets: Integers

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Sequences":
        offsets = np.cumsum([0, *map(len, sequences)])
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32, offsets[-1]), offsets)

    def lengths(self) -> Integers:
        return np.diff(self.offsets)

    def __add__(self, other: "Sequences") -> "Sequences":
        offsets = np.concatenate([self.offsets, self.offsets[-1] + other.offsets[1:]])
        return Sequences(np.concatenate([self.tokens, other.tokens]), offsets)

    def after(self, start: int) -> Integers:
        """The decoder's input: each sequence behind this token, without its own last one."""
        inputs = np.roll(self.tokens.astype(np.int64), 1)
        inputs[self.offsets[:-1]] = start
        return inputs

    def select(self, indices: Integers) -> "Sequences":
        starts = self.offsets[indices]
        lengths = self.offsets[indices + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        tokens = self.tokens[np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)]
        return Sequences(tokens.astype(np.int32), offsets)  # On disk they are as narrow as the vocabulary allows.


@dataclass(frozen=True)
class TokenPairs:
    source: Sequences
    target: Sequences

    def __len__(self) -> int:
        return len(self.source.offsets) - 1

    def select(self, indices: Integers) -> "TokenPairs":
        return TokenPairs(self.source.select(indices), self.target.select(indices))

    def twice(self) -> "TokenPairs":
        return TokenPairs(self.source + self.source, self.target + self.target)

    def half_reversed(self) -> "TokenPairs":
        """Every second pair has its sides swapped."""
        kept, swapped = (self.select(np.arange(first, len(self), 2)) for first in (0, 1))
        return TokenPairs(kept.source + swapped.target, kept.target + swapped.source)
