"""The output layer and label-smoothed cross-entropy, forward and backward.

With p = softmax(logits), the logits' gradient is p - (1 - smoothing) * onehot - smoothing / vocabulary. Nearly all of p
is tiny, so it is sampled: an entry below `QUANTUM` counts as `QUANTUM` with probability p / `QUANTUM`, and otherwise as
0. That is right on average, and makes both backward products sparse. The last term is the same for every logit, so it
is applied through the mean weight and the summed input.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tolka.backends.cpu.kernels.common import rough_exp
from tolka.backends.cpu.layout import Record, round_up
from tolka.backends.cpu.simd.pointers import Pointer, pointer, prefetch
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.vectors import (
    keep_first,
    lanes_above,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    total,
)
from tolka.backends.cpu_training.kernels.packing import TILE, multiply_packed, quantise_rows
from tolka.backends.cpu_training.layout import BLOCK_ROWS, TARGET, buffer, draw, floats
from tolka.jit import kernel

QUANTUM = 1 / 128
_HEAD = TILE + 2 * BLOCK_ROWS * LANES  # The tile, then each row's scale, label's logit and vector of sums.


@kernel
def output_loss(op: Record, frame: Record) -> None:
    width, rows, words, local = op.inputs, frame.rows[TARGET], round_up(op.outputs), floats(frame.local)
    scales, references, sums = local + TILE, local + TILE + BLOCK_ROWS, local + TILE + BLOCK_ROWS * LANES
    left = local + _HEAD
    odds, chosen = left + BLOCK_ROWS * width, pointer(left + BLOCK_ROWS * (width + words // 2), np.int32)
    for place in range(0, rows * width, LANES):
        store(buffer(frame, op.dx) + place, splat(0.0))
    for block in range(0, rows, BLOCK_ROWS):
        count, x = min(BLOCK_ROWS, rows - block), buffer(frame, op.x) + block * width
        quantise_rows(x, count, width, scales, left)
        for row in range(count):
            label = pointer(frame.labels, np.int64)[block + row]
            references[row] = _dot(x + row * width, floats(frame.weights) + op.weight + label * width, width)
            store(sums + row * LANES, splat(0.0))
        _odds(op, frame, count, left, scales, references, sums, pointer(odds, np.uint16))
        for row in range(count):
            own = pointer(odds, np.uint16) + row * words
            _learn_row(op, frame, block + row, references[row], own, total(load(sums + row * LANES)), chosen)


@kernel
def _odds(
    op: Record,
    frame: Record,
    rows: int,
    left: Pointer,
    scales: Pointer,
    references: Pointer,
    sums: Pointer,
    odds: Pointer,
) -> None:
    """exp(logit - the label's logit), which needs no pass to find the highest logit."""
    words, depth, vocabulary = round_up(op.outputs), op.inputs // 4, op.outputs
    packed, tile, factor = floats(frame.packed) + op.packed, floats(frame.local), np.float32(op.factor)
    for first in range(0, words, PANEL):
        for top in range(0, rows, TILE_ROWS):
            height = min(TILE_ROWS, rows - top)
            multiply_packed(height, left + top * depth, (depth, 1), packed, words, first, depth, tile)
            for row in range(top, top + height):
                summed, scale, reference = load(sums + row * LANES), scales[row] * -factor, references[row] * factor
                for column in range(0, PANEL, LANES):
                    value = load(tile + (row - top) * PANEL + column) * scale
                    below = maximum(multiply_add(value, load(packed + first + column), reference), -60.0)
                    value = rough_exp(below * -1.0)
                    if first + PANEL > vocabulary:
                        value = keep_first(value, vocabulary - first - column, 0.0)
                    store(odds + row * words + first + column, value)
                    summed = summed + value
                store(sums + row * LANES, summed)


@kernel
def _learn_row(
    op: Record, frame: Record, row: int, reference: np.float32, odds: Pointer, summed: np.float32, chosen: Pointer
) -> None:
    width, label, count = op.inputs, pointer(frame.labels, np.int64)[row], 0
    weights, gradients = floats(frame.weights) + op.weight, floats(frame.gradients) + op.weight
    thresholds, least = draw(frame.thresholds, frame.seed, 0, row), summed * np.float32(QUANTUM)
    for first in range(0, round_up(op.outputs), PANEL):
        lanes = 0
        for column in range(0, PANEL, LANES):
            lanes |= lanes_above(load(odds + first + column), load(thresholds + first + column) * least) << column
        while lanes:
            chosen[count] = first + trailing_zeros(lanes)
            prefetch(weights + chosen[count] * width)
            prefetch(gradients + chosen[count] * width)
            lanes, count = lanes & (lanes - 1), count + 1
    weight, half = frame.weight * op.factor, frame.rows[TARGET] // 2
    for index in range(count):
        word = chosen[index]
        for column in range(0, width if index + 2 < count else 0, 16):
            prefetch(weights + chosen[index + 2] * width + column)
            prefetch(gradients + chosen[index + 2] * width + column)
        share = weight * max(_odds_of(odds, word), least) / summed
        _learn_word(op, frame, row, weights + word * width, gradients + word * width, share * (1 + frame.consistency))
        if frame.consistency:  # This prediction is also a label for the same token in the chunk's other half.
            twin = row + half if row < half else row - half
            _learn_word(op, frame, twin, weights + word * width, gradients + word * width, -share * frame.consistency)
    _learn_word(op, frame, row, weights + label * width, gradients + label * width, -weight * (1 - frame.smoothing))
    _learn_word(op, frame, row, floats(frame.mean_output), floats(frame.summed_hidden), -weight * frame.smoothing)
    above_mean = op.factor * (reference - _dot(buffer(frame, op.x) + row * width, floats(frame.mean_output), width))
    frame.loss += np.log(summed / _odds_of(odds, label)) + frame.smoothing * above_mean


@kernel
def _odds_of(odds: Pointer, word: int) -> np.float32:
    return np.uint32(np.uint32(odds[word]) << 16).view(np.float32)


@kernel
def _learn_word(op: Record, frame: Record, row: int, weight: Pointer, gradient: Pointer, outer: float) -> None:
    x, dx, factor = buffer(frame, op.x) + row * op.inputs, buffer(frame, op.dx) + row * op.inputs, splat(outer)
    for column in range(0, op.inputs, LANES):
        store(dx + column, multiply_add(load(weight + column), factor, load(dx + column)))
        store(gradient + column, multiply_add(load(x + column), factor, load(gradient + column)))


@kernel
def _dot(x: Pointer, y: Pointer, width: int) -> np.float32:
    sums = splat(0.0)
    for column in range(0, width, LANES):
        sums = multiply_add(load(x + column), load(y + column), sums)
    return np.float32(total(sums))


def local_size(width: int, vocabulary: int) -> int:
    return _HEAD + BLOCK_ROWS * (width + round_up(vocabulary) // 2) + round_up(vocabulary)
