"""Kernels that work on one row at a time: embeddings, norms and masks."""

import numpy as np

from tolka.backends.cpu.kernels.rows import moments
from tolka.backends.cpu.layout import Record
from tolka.backends.cpu.simd.pointers import pointer, prefetch
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import load, multiply_add, splat, store, total, where_positive
from tolka.backends.cpu_training.layout import BLOCK_ROWS, buffer, draw, floats
from tolka.jit import kernel

_ROWS_AHEAD = 4


@kernel
def embed(op: Record, frame: Record) -> None:
    width, offsets = op.outputs, pointer(frame.offsets[op.side], np.int64)
    for sentence in range(frame.sentences):
        for row in range(offsets[sentence], offsets[sentence + 1]):
            word = floats(frame.weights) + op.weight + pointer(frame.tokens[op.side], np.int64)[row] * width
            position, y = floats(op.positions) + (row - offsets[sentence]) * width, buffer(frame, op.y) + row * width
            mask = draw(frame.masks, frame.seed, op.dropout, row)
            for column in range(0, width, LANES):
                value = multiply_add(load(word + column), op.factor, load(position + column))
                store(y + column, value * load(mask + column) if frame.masks else value)


@kernel
def embed_back(op: Record, frame: Record) -> None:
    width = op.outputs
    for row in range(frame.rows[op.side]):
        word = floats(frame.gradients) + op.weight + pointer(frame.tokens[op.side], np.int64)[row] * width
        dy = buffer(frame, op.dy) + row * width
        for column in range(0, width, LANES):
            store(word + column, multiply_add(load(dy + column), op.factor, load(word + column)))


@kernel
def mask_gradient(op: Record, frame: Record) -> None:
    """Back through dropout, or through the ReLU that gave `y`."""
    width, dy, dx, y = op.outputs, buffer(frame, op.dy), buffer(frame, op.dx), buffer(frame, op.y)
    if op.rectified:
        for place in range(0, frame.rows[op.side] * width, LANES):
            store(dx + place, where_positive(load(y + place), load(dy + place)))
        return
    for row in range(frame.rows[op.side]):
        mask, dropped = draw(frame.masks, frame.seed, op.dropout, row), frame.masks != 0
        for column in range(0, width, LANES):
            value = load(dy + row * width + column)
            store(dx + row * width + column, value * load(mask + column) if dropped else value)


@kernel
def norm(op: Record, frame: Record) -> None:
    """Also keeps each row's mean and scale in `added`. They are found for a block at once, to overlap their latency."""
    width, rows, kept = op.outputs, frame.rows[op.side], buffer(frame, op.added)
    gain, bias = floats(frame.weights) + op.weight, floats(frame.weights) + op.bias
    x, y = buffer(frame, op.x), buffer(frame, op.y)
    for block in range(0, rows, BLOCK_ROWS):
        for row in range(block, min(block + BLOCK_ROWS, rows)):
            kept[2 * row], kept[2 * row + 1] = moments(x + row * width, width, width, op.centred, op.factor)
        for row in range(block, min(block + BLOCK_ROWS, rows)):
            mean, scale = kept[2 * row], kept[2 * row + 1]
            for column in range(0, width, LANES):
                normed = (load(x + row * width + column) - mean) * scale
                store(y + row * width + column, multiply_add(normed, load(gain + column), load(bias + column)))


@kernel
def norm_back(op: Record, frame: Record) -> None:
    """With n the normed input and g = dy * gain: dx = scale * (g - mean(g) - n * mean(g * n))."""
    width, kept, gain = op.outputs, buffer(frame, op.added), floats(frame.weights) + op.weight
    gain_gradient, bias_gradient = floats(frame.gradients) + op.weight, floats(frame.gradients) + op.bias
    share, accumulated = np.float32(1 / width), op.accumulated
    for row in range(frame.rows[op.side]):
        x, dy = buffer(frame, op.x) + row * width, buffer(frame, op.dy) + row * width
        dx, mean, scale = buffer(frame, op.dx) + row * width, kept[2 * row], kept[2 * row + 1]
        sums = products = splat(0.0)
        for column in range(0, width, LANES):
            prefetch(x + _ROWS_AHEAD * width + column)
            outer, normed = load(dy + column), (load(x + column) - mean) * scale
            store(gain_gradient + column, multiply_add(outer, normed, load(gain_gradient + column)))
            store(bias_gradient + column, load(bias_gradient + column) + outer)
            outer = outer * load(gain + column)
            sums, products = sums + outer, multiply_add(outer, normed, products)
        shift, slope = total(sums) * share if op.centred else np.float32(0), total(products) * share * scale
        for column in range(0, width, LANES):
            value = (load(dy + column) * load(gain + column) - shift - (load(x + column) - mean) * slope) * scale
            store(dx + column, value + load(dx + column) if accumulated else value)
