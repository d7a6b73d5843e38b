"""Kernels that work on one row at a time: embedding, sums, norm and quantisation."""

import numpy as np

from tolka.backends.cpu.kernels.common import buffer, share
from tolka.backends.cpu.layout import ABSENT, AFFINE, Precision, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import absolute, highest, load, maximum, multiply_add, splat, store, total
from tolka.jit import kernel


@kernel
def embed(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    stride, scale = op.y_stride, splat(op.factor)
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        y = buffer(frame, op.y) + row * stride
        word = pointer(op.weight, precision.stored) + pointer(frame.tokens, np.int64)[row] * stride
        added = pointer(op.bias, np.float32) + pointer(frame.positions, np.int64)[row] * stride
        for column in range(0, stride, LANES):
            value = load(word + column) * scale
            store(y + column, value + load(added + column) if op.bias else value)


@kernel
def combine(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    x, y, added = buffer(frame, op.x), buffer(frame, op.y), buffer(frame, op.residual)
    first, last = share(frame.rows, task, tasks)
    for place in range(first * op.y_stride, last * op.y_stride, LANES):
        value = load(x + place) * splat(op.factor)
        store(y + place, value if op.residual == ABSENT else value + load(added + place))


@kernel
def norm(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    stride, gain, bias = op.x_stride, pointer(op.weight, np.float32), pointer(op.bias, np.float32)
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        x, y = buffer(frame, op.x) + row * stride, buffer(frame, op.y) + row * stride
        mean, scale = np.float32(0), np.float32(1)
        if op.centred != AFFINE:
            mean, scale = moments(x, op.width, stride, op.centred, op.factor)
        for column in range(0, stride, LANES):
            store(y + column, multiply_add((load(x + column) - mean) * scale, load(gain + column), load(bias + column)))


@kernel
def moments(x: Pointer, width: int, stride: int, centred: int, epsilon: float) -> tuple[np.float32, np.float32]:
    """What a norm subtracts from a row, and what it then multiplies by."""
    sums = squares = splat(0.0)
    for column in range(0, stride if centred else 0, LANES):
        sums = sums + load(x + column)
    mean = total(sums) / np.float32(width)
    for column in range(0, stride, LANES):
        deviation = load(x + column) - mean
        squares = multiply_add(deviation, deviation, squares)
    variance = (total(squares) - np.float32(stride - width) * mean * mean) / np.float32(width)  # Less the padding.
    return mean, np.float32(1) / np.sqrt(max(variance, np.float32(0)) + np.float32(epsilon))


@kernel
def quantise(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    """Each row has a scale of its own, so that neighbours in a batch cannot affect one another.

    Columns are first multiplied by the factors that the packer divided the weights by.
    """
    stride, factors = op.x_stride, pointer(op.weight, np.float32)
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        x, y = buffer(frame, op.x) + row * stride, buffer(frame, op.y) + row * op.y_stride
        largest = largest_product(x, factors, stride)
        scale = np.float32(127) / largest
        for column in range(0, stride, LANES):
            store(pointer(y, np.uint8) + column, load(x + column) * load(factors + column) * scale)
        y[stride // 4] = largest / np.float32(127)


@kernel
def largest_product(x: Pointer, factors: Pointer, count: int) -> np.float32:
    """In magnitude; never 0."""
    even = odd = splat(1e-30)
    for column in range(0, count, 2 * LANES):
        even = maximum(even, absolute(load(x + column) * load(factors + column)))
        odd = maximum(odd, absolute(load(x + column + LANES) * load(factors + column + LANES)))
    return np.float32(highest(maximum(even, odd)))
