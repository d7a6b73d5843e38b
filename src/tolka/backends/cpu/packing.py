"""Parameters in the layouts that the kernels read, all in one block of memory that a cache can hold."""

import contextlib
import functools
import math
import mmap
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from tolka.backends.cpu.layout import CACHE_LINE, Precision, aligned_zeros, round_up
from tolka.backends.cpu.quantisation import Quantised, RoundedWeights, quantise
from tolka.backends.cpu.simd.processor import ACTIVATION_OFFSET, LANES, PANEL, PATH, SPARSE_PANEL
from tolka.cache import cache_entry, fill_entry
from tolka.jit import source_digest
from tolka.model.parts import (
    Floats,
    LearnedPositions,
    Linear,
    Norm,
    Parameter,
    Reach,
    RelativeKeys,
    Rotation,
    Site,
    Weights,
)

_ROWS_AT_ONCE = 256
_WORTH_CACHING = 16 * 2**20  # Bytes. Less is packed in a few hundredths of a second.


class PackedLinear(NamedTuple):
    """Offsets. Inputs are multiplied by `factors`; sums begin at `starts`, and end with `scales` and `bias`."""

    weight: int
    starts: int
    scales: int
    bias: int
    factors: int


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: type

    def within(self, block: np.ndarray) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, block, self.offset)


class Packer:
    """Gives each parameter an offset on first use, never 0. No weight is read until `finish`."""

    def __init__(self, weights: Weights, precision: Precision) -> None:
        self._weights, self.precision = weights, precision
        self.quantised = precision.weight.dtype == np.int8
        self._size = CACHE_LINE
        self._places: dict[Hashable, list[_Place]] = {}
        self._fillers: dict[Hashable, Callable[..., None]] = {}
        self._recipe: list[str] = []  # What the block depends on, besides the weights.

    def in_8_bits(self, layer: Linear) -> bool:
        weights = self._weights
        return self.quantised and (not isinstance(weights, RoundedWeights) or layer.weight.name in weights.rounded)

    def linear(self, layer: Linear, sparse: bool = False) -> PackedLinear:
        """In panels for `multiply_tile`, or for `multiply_sparse`."""
        columns = SPARSE_PANEL if sparse else PANEL
        outputs, inputs = round_up(layer.weight.shape[0], columns), round_up(layer.weight.shape[1])
        panels = (outputs // columns, inputs * columns), np.int8 if self.in_8_bits(layer) else np.float32
        arrays = [panels, ((outputs,), np.int32), *[((outputs,), np.float32)] * 2, ((inputs,), np.float32)]
        fill = functools.partial(self._fill_linear, layer, _sparse_panels if sparse else _dense_panels)
        return PackedLinear(*self._reserve((layer, sparse), arrays, fill))

    def vector(self, parameter: Parameter | None, width: int) -> int:
        """Zeros for a parameter that the model lacks."""
        return self._table(
            (parameter, width), (width,), lambda: self._weights[parameter.name].ravel() if parameter else 0
        )

    def embedding(self, table: Parameter) -> int:
        dtype = self.precision.stored.dtype.type

        def values() -> np.ndarray:
            floats = self._weights[table.name]
            return floats if dtype is np.float32 else (floats.view(np.uint32) + 0x8000) >> 16  # The nearest bfloat16.

        return self._table(table, table.shape, values, dtype)

    def positions(self, added: Floats | LearnedPositions) -> int:
        if isinstance(added, LearnedPositions):
            rows, width = added.table.shape
            return self._table(
                added, (rows - added.offset, width), lambda: self._weights[added.table.name][added.offset :]
            )
        return self._constant(added)

    def norm(self, layer: Norm) -> tuple[int, int]:
        """The gain and the bias. Batch norm's take in its statistics."""
        (width,), statistics = layer.gain.shape, layer.statistics
        if statistics is None:
            return self.vector(layer.gain, width), self.vector(layer.bias, width)

        def gain() -> Floats:
            deviation: Floats = np.sqrt(self._weights[statistics.variance.name] + layer.epsilon)
            return self._weights[layer.gain.name] / deviation

        def bias() -> Floats:
            shift = -gain() * self._weights[statistics.mean.name]
            return shift + self._weights[layer.bias.name] if layer.bias else shift

        return self._table((layer, "gain"), (width,), gain), self._table((layer, "bias"), (width,), bias)

    def rotation(self, rotation: Rotation) -> int:
        return self._constant(np.stack([rotation.cosines, rotation.sines], axis=1))

    def reach(self, reach: Reach) -> int:
        return self._constant(np.stack([reach.first, reach.last], axis=1).astype(np.int32).ravel())

    def relative_keys(self, relative: RelativeKeys) -> int:
        shape = len(relative.vectors), relative.projection.weight.shape[0]
        return self._table((relative.projection, shape), shape, lambda: self._keys_by_distance(relative))

    def score_bias(self, site: Site) -> int:
        """A query's biases are consecutive: [heads][2 * max_length], or if causal [distance][padded heads].

        Under Transformer-XL the queries hold q + u, so the bias is the rest of its second term: (v - u).W r.
        """
        bias, relative, causal = site.bias, site.relative_keys, site.kind == "causal"
        distances = len(bias.buckets) if bias else len(relative.vectors) if relative else 0
        if not distances:
            return 0
        order = np.arange(distances // 2, -1, -1) if causal else np.append(np.arange(distances), 0)
        spare = -site.heads % LANES if causal else 0

        def values() -> Floats:
            table = np.zeros((distances, site.heads), np.float32)
            if bias:
                whole = self._weights[bias.table.name] if isinstance(bias.table, Parameter) else bias.table
                table += (whole if bias.columns is None else whole[:, bias.columns])[bias.buckets]
            if relative:
                difference = self._weights[relative.distance_bias.name] - self._weights[relative.content_bias.name]
                keys = self._keys_by_distance(relative).reshape(distances, site.heads, -1)
                table += site.scale * np.einsum("rhd,hd->rh", keys, difference)
            table = np.pad(table[order], ((0, 0), (0, spare)))
            return (table if causal else table.T).ravel()

        tables = bias and tuple(_name(each) for each in (bias.table, bias.buckets, bias.columns) if each is not None)
        origin = tables, relative and (relative.projection, site.scale)
        return self._table((origin, causal, distances), ((site.heads + spare) * len(order),), values)

    def finish(self, identity: str | None) -> np.ndarray:
        """The block. Weights with an `identity` are packed once, and mapped from the cache after that."""
        if identity is None or self._size < _WORTH_CACHING:
            return self._filled()
        entry = cache_entry(repr([identity, PATH, self.precision, self._recipe, source_digest(Path(__file__).parent)]))
        with contextlib.suppress(OSError, ValueError), entry.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), self._size + CACHE_LINE, access=mmap.ACCESS_READ)
            with contextlib.suppress(AttributeError, OSError):  # Only Linux takes this advice.
                mapped.madvise(mmap.MADV_HUGEPAGE)
            return np.frombuffer(mapped, np.uint8)
        block = self._filled()
        with contextlib.suppress(OSError):  # A full or read-only disk only costs the next start some time.
            fill_entry(entry, lambda stream: stream.write(block.data))
        return block

    def _filled(self) -> np.ndarray:
        block = aligned_zeros(self._size + CACHE_LINE, np.uint8)  # Kernels may read a vector past a table's end.
        for key, places in self._places.items():
            self._fillers[key](*(place.within(block) for place in places))
        return block

    def _keys_by_distance(self, relative: RelativeKeys) -> Floats:
        return relative.vectors @ self._weights[relative.projection.weight.name].T

    def _constant(self, table: np.ndarray) -> int:
        return self._table(_name(table), table.shape, lambda: table, table.dtype.type)

    def _table(
        self, key: Hashable, shape: tuple[int, ...], values: Callable[[], object], dtype: type = np.float32
    ) -> int:
        def fill(padded: np.ndarray) -> None:
            padded[..., : shape[-1]] = values()

        return self._reserve(key, [((*shape[:-1], round_up(shape[-1])), dtype)], fill)[0]

    def _reserve(
        self, key: Hashable, arrays: Sequence[tuple[tuple[int, ...], type]], fill: Callable[..., None]
    ) -> list[int]:
        if key not in self._places:
            self._places[key], self._fillers[key] = [], fill
            self._recipe.append(repr(key))
            for shape, dtype in arrays:
                self._places[key].append(_Place(self._size, shape, dtype))
                self._size += round_up(math.prod(shape) * np.dtype(dtype).itemsize, CACHE_LINE)
        return [place.offset for place in self._places[key]]

    def _fill_linear(
        self,
        layer: Linear,
        arrange: Callable[[np.ndarray], np.ndarray],
        panels: np.ndarray,
        starts: np.ndarray,
        scales: Floats,
        bias: Floats,
        factors: Floats,
    ) -> None:
        outputs, inputs = layer.weight.shape
        scales[:], factors[:] = layer.scale, 1
        bias[:outputs] = self._weights[layer.bias.name] if layer.bias else 0
        bias[outputs:] = -np.inf if layer.weight.role == "table" else 0  # Padding must not be chosen as a token.
        matrix: np.ndarray
        if self.in_8_bits(layer):
            matrix, steps, factors[:inputs], _ = self._quantised(layer.weight)
            scales[:outputs] *= steps
            starts[:outputs] = -ACTIVATION_OFFSET * matrix.sum(axis=1, dtype=np.int32)
        else:
            matrix = self._weights[layer.weight.name]
        for top in range(0, len(scales), _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            block = np.zeros((len(scales[rows]), len(factors)), panels.dtype)
            block[: len(matrix[rows]), :inputs] = matrix[rows]
            arranged = arrange(block)
            panels.reshape(-1)[top * len(factors) :][: arranged.size] = arranged.ravel()

    def _quantised(self, weight: Parameter) -> Quantised:
        if isinstance(self._weights, RoundedWeights):
            return self._weights.quantised(weight.name)
        return quantise(self._weights[weight.name], centred=weight.role == "table")


def _name(table: Parameter | np.ndarray) -> Hashable:
    return table if isinstance(table, Parameter) else (table.shape, xxhash.xxh3_128_hexdigest(table.tobytes()))


def _dense_panels(rows: np.ndarray) -> np.ndarray:
    lanes = rows.view(np.int32)
    return np.ascontiguousarray(lanes.reshape(-1, PANEL, lanes.shape[1]).transpose(0, 2, 1)).view(rows.dtype)


def _sparse_panels(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1, SPARSE_PANEL // (4 * LANES), 4, LANES // 4, 4, rows.shape[1]).transpose(0, 5, 1, 3, 2, 4)
