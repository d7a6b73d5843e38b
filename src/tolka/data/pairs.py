"""A corpus as token ids in flat arrays."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tolka.model.parts import Integers
from tolka.text.sentencepiece_tokenizer import SentencePieceTokenizer

_PAIRS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Sequences:
    """Sequence i is tokens[offsets[i] : offsets[i + 1]], and ends with the end mark."""

    tokens: NDArray[np.integer]
    offsets: Integers

    def lengths(self) -> Integers:
        return np.diff(self.offsets)

    def select(self, indices: Integers) -> "Sequences":
        starts = self.offsets[indices]
        lengths = self.offsets[indices + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return Sequences(self.tokens[np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)], offsets)


@dataclass(frozen=True)
class TokenPairs:
    source: Sequences
    target: Sequences

    def __len__(self) -> int:
        return len(self.source.offsets) - 1

    def select(self, indices: Integers) -> "TokenPairs":
        return TokenPairs(self.source.select(indices), self.target.select(indices))


def tokenize_pairs(
    pairs: Iterable[tuple[str, str]], tokenizer: SentencePieceTokenizer, end: int, max_length: int, threads: int
) -> tuple[TokenPairs, Counter[str]]:
    """The pairs that a model can learn from, and how many were left out for each reason."""
    tokens, offsets = (array("i"), array("i")), (array("q", [0]), array("q", [0]))
    left_out: Counter[str] = Counter()
    remaining = iter(pairs)
    while block := list(islice(remaining, _PAIRS_AT_ONCE)):
        sides = [tokenizer.encode_many(list(texts), threads) for texts in zip(*block, strict=True)]
        for pair in zip(*sides, strict=True):
            if not all(pair):
                left_out["with an empty side"] += 1
            elif max(map(len, pair)) >= max_length:
                left_out[f"longer than model.max_length ({max_length} tokens)"] += 1
            else:
                for side, ids in enumerate(pair):
                    tokens[side].extend([*ids, end])
                    offsets[side].append(len(tokens[side]))
    source, target = (Sequences(np.asarray(tokens[side]), np.asarray(offsets[side])) for side in range(2))
    return TokenPairs(source, target), left_out
