"""The decoder's attention to its own earlier tokens, whose cells the ancestry table finds.

Each row has keys of its own, so the vectors run across heads instead: scores are [key][heads, in whole vectors].
"""

import numpy as np

from tolka.backends.cpu.kernels.common import buffer, copy_scaled, exp, local, pad_head, share
from tolka.backends.cpu.layout import CACHE_LINE, HEAD_MULTIPLE, Precision, Record, round_up
from tolka.backends.cpu.simd.pointers import Pointer, pointer, prefetch
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import (
    Vector,
    keep_first,
    load,
    load_pair,
    maximum,
    multiply_add,
    splat,
    store,
    store_pair,
    store_totals,
)
from tolka.jit import kernel


@kernel
def remember_target(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    width, stride = op.width, op.head_stride
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        cell = _cell(op, frame, precision, row, pointer(frame.positions, np.int64)[row])
        for head in range(2 * op.heads):  # The keys, then the values.
            x = buffer(frame, op.x) + row * op.x_stride + op.x_column + head * width
            for column in range(0, stride, HEAD_MULTIPLE):
                low = keep_first(load(x + column), width - column, 0.0)
                high = keep_first(load(x + column + LANES), width - column - LANES, 0.0)
                store_pair(cell + head * stride + column, low, high, LANES)


@kernel
def attend_to_target(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    heads, width, stride, pitch = op.heads, op.width, op.head_stride, round_up(op.heads, LANES)
    positions, cell_bytes = pointer(frame.positions, np.int64), 2 * heads * op.depth * 4
    scales = local(frame, task)
    features = scales + pitch  # The queries, and later the mixed values.
    scores = features + heads * stride
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        keys, x = positions[row] + 1, buffer(frame, op.x) + row * op.x_stride + op.x_column
        for head in range(heads):
            pad_head(x + head * width, op.factor, width, stride, features + head * stride)
        upcoming = positions[row + 1] if row + 1 < last else 0
        for key in range(keys):
            cell = _cell(op, frame, precision, row, key)
            if key < upcoming and _ancestor(frame, row + 1, key) != _ancestor(frame, row, key):
                for byte in range(0, cell_bytes, CACHE_LINE):
                    prefetch(pointer(_cell(op, frame, precision, row + 1, key), np.int8) + byte)
            _score(features, cell, heads, stride, scores + key * pitch)
        _exponentiate(op, scores, keys, pitch, scales)
        for head in range(0, heads, 4):
            _mix(op, frame, precision, row, head, scores, pitch, features)
        y = buffer(frame, op.y) + row * op.y_stride
        for head in range(heads):
            copy_scaled(features + head * stride, scales[head], width, y + head * width)
        for column in range(heads * width, op.y_stride):
            y[column] = 0


@kernel
def _score(queries: Pointer, key: Pointer, heads: int, stride: int, scores: Pointer) -> None:
    """Four heads at a time; the last one stands in for any that are missing."""
    for head in range(0, heads, 4):
        a, b, c, d = _four_heads(head, heads)
        sum_a = sum_b = sum_c = sum_d = splat(0.0)
        for column in range(0, stride, HEAD_MULTIPLE):
            sum_a = _add_products(queries, key, a * stride + column, sum_a)
            sum_b = _add_products(queries, key, b * stride + column, sum_b)
            sum_c = _add_products(queries, key, c * stride + column, sum_c)
            sum_d = _add_products(queries, key, d * stride + column, sum_d)
        store_totals(scores + head, sum_a, sum_b, sum_c, sum_d)


@kernel
def _add_products(queries: Pointer, key: Pointer, column: int, sums: Vector) -> Vector:
    low, high = load_pair(key + column)
    return multiply_add(load(queries + column + LANES), high, multiply_add(load(queries + column), low, sums))


@kernel
def _exponentiate(op: Record, scores: Pointer, keys: int, pitch: int, scales: Pointer) -> None:
    """Replace the scores by exp(score + bias - highest), and set `scales` to the reciprocals of their totals."""
    for head in range(0, pitch, LANES):
        tops, sums = splat(-np.inf), splat(0.0)
        for key in range(keys):
            score = keep_first(load(scores + key * pitch + head), op.heads - head, 0.0)
            if op.bias:  # [query position - key position][pitch]
                score = score + load(pointer(op.bias, np.float32) + (keys - 1 - key) * pitch + head)
            store(scores + key * pitch + head, score)
            tops = maximum(tops, score)
        for key in range(keys):
            weight = exp(load(scores + key * pitch + head) - tops)
            store(scores + key * pitch + head, weight)
            sums = sums + weight
        store(scales + head, 1.0 / sums)


@kernel
def _mix(
    op: Record, frame: Record, precision: Precision, row: int, head: int, weights: Pointer, pitch: int, mixed: Pointer
) -> None:
    """The weighted sums of four heads' values."""
    stride = op.head_stride
    a, b, c, d = _four_heads(head, op.heads)
    for column in range(0, stride, HEAD_MULTIPLE):
        sum_a = sum_b = sum_c = sum_d = (splat(0.0), splat(0.0))
        for key in range(pointer(frame.positions, np.int64)[row] + 1):
            values, weight = _cell(op, frame, precision, row, key) + op.heads * stride + column, weights + key * pitch
            sum_a = _add_weighted(values + a * stride, weight[a], sum_a)
            sum_b = _add_weighted(values + b * stride, weight[b], sum_b)
            sum_c = _add_weighted(values + c * stride, weight[c], sum_c)
            sum_d = _add_weighted(values + d * stride, weight[d], sum_d)
        store_pair(mixed + a * stride + column, sum_a[0], sum_a[1], LANES)
        store_pair(mixed + b * stride + column, sum_b[0], sum_b[1], LANES)
        store_pair(mixed + c * stride + column, sum_c[0], sum_c[1], LANES)
        store_pair(mixed + d * stride + column, sum_d[0], sum_d[1], LANES)


@kernel
def _add_weighted(values: Pointer, weight: np.float32, sums: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
    low, high = load_pair(values)
    return multiply_add(low, weight, sums[0]), multiply_add(high, weight, sums[1])


@kernel
def _four_heads(first: int, heads: int) -> tuple[int, int, int, int]:
    return first, min(first + 1, heads - 1), min(first + 2, heads - 1), min(first + 3, heads - 1)


@kernel
def _ancestor(frame: Record, row: int, position: int) -> int:
    cell: int = pointer(frame.ancestry, np.int32)[row * frame.max_length + position]
    return cell


@kernel
def _cell(op: Record, frame: Record, precision: Precision, row: int, position: int) -> Pointer:
    return pointer(pointer(frame.cells, np.int64)[_ancestor(frame, row, position)], precision.stored) + op.cache
