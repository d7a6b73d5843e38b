"""Matrices in 8 bits, as the engine multiplies by them and as INT8 model folders hold them."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tolka.model.parts import Floats

_ROWS_AT_ONCE = 256


class Quantised(NamedTuple):
    """matrix[o, i] = steps[o] * values[o, i] * factors[i] + centre[i]."""

    values: NDArray[np.int8]
    steps: Floats
    factors: Floats
    centre: Floats

    def floats(self) -> Floats:
        matrix: Floats = self.values * self.steps[:, None]
        matrix *= self.factors
        matrix += self.centre
        return matrix


class RoundedWeights(Mapping[str, Floats]):
    """The matrices named in `rounded` are in 8 bits already. The engine leaves all others wide."""

    rounded: Collection[str]

    @abstractmethod
    def quantised(self, name: str) -> Quantised: ...


def quantise(matrix: Floats, centred: bool, short_scales: bool = False) -> Quantised:
    """With `short_scales`, the steps and the factors fit into bfloat16."""
    # Softmax ignores what all tokens' rows share, and in T5 that part would cause most of the rounding error.
    centre = matrix.mean(axis=0, dtype=np.float64).astype(np.float32) if centred else np.zeros_like(matrix[0])
    parts = [slice(top, top + _ROWS_AT_ONCE) for top in range(0, len(matrix), _ROWS_AT_ONCE)]
    # A model may make an input huge and its weights small to match. Moving each column's size from the
    # weights to the input undoes that, so that one input cannot take the 8 bits from all the others.
    sizes = np.sqrt(np.sum([np.einsum("ij,ij->j", *[matrix[rows] - centre] * 2) for rows in parts], axis=0))
    fit = _up_to_bfloat16 if short_scales else np.asarray
    factors = fit(np.maximum(sizes / max(sizes.max(), 1e-30), 1e-9).astype(np.float32))
    values, steps = np.empty(matrix.shape, np.int8), np.empty(len(matrix), np.float32)
    for rows in parts:
        block = (matrix[rows] - centre) / factors
        steps[rows] = fit(np.maximum(np.abs(block).max(axis=1), 1e-30) / 127)
        values[rows] = np.rint(block / steps[rows, None])
    return Quantised(values, steps, factors, centre)


def _up_to_bfloat16(positive: Floats) -> Floats:
    return ((positive.view(np.uint32) + 0xFFFF) >> 16 << 16).view(np.float32)
