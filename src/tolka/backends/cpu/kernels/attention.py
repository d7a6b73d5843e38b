"""Attention over cached keys and values, which a table of cells finds for each query."""

import numpy as np

from tolka.backends.cpu.kernels.common import buffer, exp, local, share
from tolka.backends.cpu.layout import Precision, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import (
    highest,
    keep_first,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    store_totals,
    total,
)
from tolka.jit import kernel


@kernel
def remember(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    width, stride = op.width, op.head_stride
    first, last = share(op.heads, task, tasks)
    for head in range(first, last):
        cache = _head_cache(op, frame, precision, head)
        for row in range(frame.rows):
            keys = buffer(frame, op.x) + row * op.x_stride + op.x_column + head * width
            values = keys + op.heads * width
            cell = cache + pointer(frame.cells, np.int64)[row] * 2 * stride
            for column in range(0, stride, LANES):
                store(cell + column, keep_first(load(keys + column), width - column, 0.0))
                store(cell + stride + column, keep_first(load(values + column), width - column, 0.0))


@kernel
def attend(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    """A task takes a range of heads, and finishes all queries of a sentence while its keys are in the cache."""
    width, stride, max_length = op.width, op.head_stride, frame.max_length
    offsets, slots = pointer(frame.offsets, np.int64), pointer(frame.slots, np.int64)
    query = local(frame, task)
    mixed, scores = query + stride, query + 2 * stride
    first, last = share(op.heads, task, tasks)
    for group in range(frame.groups):
        for head in range(first, last):
            cache = _head_cache(op, frame, precision, head)
            next_head = _head_cache(op, frame, precision, head + 1)
            for row in range(offsets[group], offsets[group + 1]):
                position = pointer(frame.positions, np.int64)[row]
                if op.causal:
                    cells, keys = pointer(frame.ancestry, np.int32) + row * max_length, position + 1
                else:
                    cells = pointer(frame.source_cells, np.int32) + slots[group] * max_length
                    keys = pointer(frame.source_lengths, np.int64)[slots[group]]
                x = buffer(frame, op.x) + row * op.x_stride + op.x_column + head * width
                for column in range(0, stride, LANES):
                    store(query + column, keep_first(load(x + column) * op.factor, width - column, 0.0))
                _score(query, cache, cells, keys, stride, scores)
                if op.bias:  # [heads][2 * max_length], by key position - query position + max_length - 1.
                    bias = pointer(op.bias, np.float32) + ((2 * head + 1) * max_length - 1 - position)
                    for key in range(0, keys, LANES):
                        store(scores + key, load(scores + key) + load(bias + key))
                scale = np.float32(1) / _exponentiate(scores, keys)
                _mix(scores, cache + stride, cells, keys, stride, scale, mixed)
                _copy(mixed, buffer(frame, op.y) + row * op.y_stride + head * width, width)
    if last == op.heads:
        for row in range(frame.rows):
            for column in range(op.heads * width, op.y_stride):
                buffer(frame, op.y)[row * op.y_stride + column] = 0


@kernel
def _head_cache(op: Record, frame: Record, precision: Precision, head: int) -> Pointer:
    cache = pointer(frame.target_cache if op.causal else frame.source_cache, precision.stored)
    capacity = frame.target_capacity if op.causal else frame.source_capacity
    return cache + (op.cache + head * 2 * op.head_stride) * capacity


@kernel
def _score(query: Pointer, cache: Pointer, cells: Pointer, keys: int, stride: int, scores: Pointer) -> None:
    """scores[key] = query . key, four keys at a time."""
    for key in range(0, keys, 4):
        a, b = cache + cells[key] * 2 * stride, cache + cells[min(key + 1, keys - 1)] * 2 * stride
        c, d = cache + cells[min(key + 2, keys - 1)] * 2 * stride, cache + cells[min(key + 3, keys - 1)] * 2 * stride
        sum_a = sum_b = sum_c = sum_d = splat(0.0)
        for column in range(0, stride, LANES):
            part = load(query + column)
            sum_a, sum_b = multiply_add(part, load(a + column), sum_a), multiply_add(part, load(b + column), sum_b)
            sum_c, sum_d = multiply_add(part, load(c + column), sum_c), multiply_add(part, load(d + column), sum_d)
        store_totals(scores + key, sum_a, sum_b, sum_c, sum_d)


@kernel
def _exponentiate(scores: Pointer, keys: int) -> np.float32:
    """Replace the scores by exp(score - highest), and return their total."""
    tops, sums = splat(-np.inf), splat(0.0)
    for key in range(0, keys, LANES):
        tops = maximum(tops, keep_first(load(scores + key), keys - key, -np.inf))
    top = highest(tops)
    for key in range(0, keys, LANES):
        weights = keep_first(exp(load(scores + key) - top), keys - key, 0.0)
        store(scores + key, weights)
        sums = sums + weights
    return np.float32(total(sums))


@kernel
def _mix(
    weights: Pointer, values: Pointer, cells: Pointer, keys: int, stride: int, scale: np.float32, mixed: Pointer
) -> None:
    """mixed = scale * sum of weights[key] * value, two keys at a time. The weight after the last key is 0."""
    for column in range(0, stride, 2 * LANES):
        low_a = high_a = low_b = high_b = splat(0.0)
        for key in range(0, keys, 2):
            a = values + cells[key] * 2 * stride + column
            b = values + cells[min(key + 1, keys - 1)] * 2 * stride + column
            weight_a, weight_b = weights[key], weights[key + 1]
            low_a, high_a = multiply_add(load(a), weight_a, low_a), multiply_add(load(a + LANES), weight_a, high_a)
            low_b, high_b = multiply_add(load(b), weight_b, low_b), multiply_add(load(b + LANES), weight_b, high_b)
        store(mixed + column, (low_a + low_b) * scale)
        store(mixed + column + LANES, (high_a + high_b) * scale)


@kernel
def _copy(source: Pointer, destination: Pointer, count: int) -> None:
    """Exactly `count` values: what follows them is another head's, which another thread may be writing."""
    whole = count - count % LANES
    for column in range(0, whole, LANES):
        store(destination + column, load(source + column))
    for column in range(whole, count):
        destination[column] = source[column]
