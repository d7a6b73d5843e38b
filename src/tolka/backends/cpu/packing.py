"""Parameters in the layouts that the kernels read."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tolka.backends.cpu.layout import CACHE_LINE, Precision, aligned_zeros, round_up
from tolka.backends.cpu.simd.processor import ACTIVATION_OFFSET, PANEL
from tolka.model.parts import Floats, Linear, Parameter, ScoreBias, Weights

_BLOCK_BYTES = 32 * 2**20  # Large enough for NumPy to ask for huge pages.
_ROWS_AT_ONCE = 4 * PANEL


class PackedLinear(NamedTuple):
    """Addresses. The product starts from `starts`, which undoes the activations' offset, and ends with the others."""

    weight: int
    starts: int
    scales: int
    bias: int


class Packer:
    """Packs each parameter on first use, and keeps the memory behind the addresses that it returns."""

    def __init__(self, weights: Weights, precision: Precision) -> None:
        self._weights, self._precision = weights, precision
        self.quantised = precision.weight.dtype == np.int8
        self._blocks: list[np.ndarray] = []
        self._unused = np.empty(0, np.uint8)
        self._addresses: dict[Hashable, int] = {}
        self._linears: dict[tuple[Linear, float], PackedLinear] = {}

    def linear(self, layer: Linear, padding_bias: float) -> PackedLinear:
        if (layer, padding_bias) not in self._linears:
            self._linears[layer, padding_bias] = self._pack_linear(layer, padding_bias)
        return self._linears[layer, padding_bias]

    def vector(self, parameter: Parameter | None, width: int) -> int:
        """Zeros for a parameter that the model lacks."""
        return self._once((parameter, width), lambda: self._weights[parameter.name] if parameter else np.zeros(width))

    def embedding(self, table: Parameter) -> int:
        dtype = ml_dtypes.bfloat16 if self._precision.stored.dtype == np.uint16 else np.float32
        return self._once(table, lambda: self._weights[table.name], dtype)

    def positions(self, added: Floats) -> int:
        return self._once(id(added), lambda: added)

    def score_bias(self, bias: ScoreBias) -> int:
        """[heads][2 * max_length], so that a query's biases are consecutive."""
        return self._once(bias, lambda: self._weights[bias.table.name][np.append(bias.buckets, 0)].T.ravel())

    def _once(self, key: Hashable, values: Callable[[], np.ndarray], dtype: type = np.float32) -> int:
        if key not in self._addresses:
            self._addresses[key] = self._padded(values(), dtype).ctypes.data
        return self._addresses[key]

    def _pack_linear(self, layer: Linear, padding_bias: float) -> PackedLinear:
        matrix = self._weights[layer.weight.name]
        outputs, inputs = map(round_up, matrix.shape)
        dtype = self._precision.weight.dtype
        panels = self._allocate((outputs // PANEL, inputs * dtype.itemsize // 4, PANEL), np.int32)
        starts, scales = self._allocate((outputs,), np.int32), self._allocate((outputs,), np.float32)
        scales[:] = layer.scale
        for top in range(0, outputs, _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            block = np.zeros((len(scales[rows]), inputs), np.float32)
            block[: len(matrix[rows]), : matrix.shape[1]] = matrix[rows]
            if self.quantised:  # One scale for each output.
                steps = np.maximum(np.abs(block).max(axis=1), 1e-30) / 127
                block = np.rint(block / steps[:, None])
                scales[rows] *= steps
                starts[rows] = -ACTIVATION_OFFSET * block.sum(axis=1).astype(np.int32)
            lanes = block.astype(dtype).view(np.int32).reshape(-1, PANEL, panels.shape[1])
            panels[top // PANEL : top // PANEL + len(lanes)] = lanes.transpose(0, 2, 1)
        bias = self._padded(self._weights[layer.bias.name] if layer.bias else np.zeros(len(matrix)), np.float32)
        bias[len(matrix) :] = padding_bias
        return PackedLinear(*(array.ctypes.data for array in (panels, starts, scales, bias)))

    def _padded(self, values: np.ndarray, dtype: type) -> np.ndarray:
        padded = self._allocate((*values.shape[:-1], round_up(values.shape[-1])), dtype)
        padded[..., : values.shape[-1]] = values
        return padded

    def _allocate(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size > len(self._unused):
            self._unused = aligned_zeros(max(size, _BLOCK_BYTES), np.uint8)
            self._blocks.append(self._unused)
        taken, self._unused = self._unused[:size], self._unused[round_up(size, CACHE_LINE) :]
        return taken.view(dtype).reshape(shape)
