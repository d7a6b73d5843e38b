"""The decoder's attention to its own earlier tokens, whose cells the ancestry table finds.

Each row has keys of its own, so the vectors run across heads instead: scores are [key][heads, in whole vectors].
"""

import numpy as np

from tolka.backends.cpu.kernels.common import buffer, copy_scaled, exp, local, pad_head, share
from tolka.backends.cpu.kernels.positions import key_range, relative_score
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
        for head in range(2 * op.key_heads):  # The keys, then the values.
            x = buffer(frame, op.x) + row * op.x_stride + op.x_column + head * width
            for column in range(0, stride, HEAD_MULTIPLE):
                low = keep_first(load(x + column), width - column, 0.0)
                high = keep_first(load(x + column + LANES), width - column - LANES, 0.0)
                store_pair(cell + head * stride + column, low, high, LANES)


@kernel
def attend_to_target(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    heads, width, stride, pitch = op.heads, op.width, op.head_stride, round_up(op.heads, LANES)
    positions, cell_bytes = pointer(frame.positions, np.int64), 2 * op.key_heads * op.depth * 4
    scales = local(frame, task)
    features = scales + pitch  # The queries, and later the mixed values.
    scores = features + heads * stride
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        x = buffer(frame, op.x) + row * op.x_stride + op.x_column
        skipped = max(0, key_range(op, frame, row)[0] - op.global_tokens)  # Between the global tokens and the window.
        keys = positions[row] + 1 - skipped
        for head in range(heads):
            pad_head(x + head * width, op.factor, width, stride, features + head * stride)
        upcoming = positions[row + 1] if row + 1 < last else 0
        for index in range(keys):
            key = _key(op, index, skipped)
            cell = _cell(op, frame, precision, row, key)
            if key < upcoming and _ancestor(frame, row + 1, key) != _ancestor(frame, row, key):
                for byte in range(0, cell_bytes, CACHE_LINE):
                    prefetch(pointer(_cell(op, frame, precision, row + 1, key), np.int8) + byte)
            _score(op, features, cell, scores + index * pitch)
            for head in range(heads if op.scales else 0):
                scores[index * pitch + head] += relative_score(op, frame, x, head, key - positions[row])
        _exponentiate(op, scores, keys, skipped, pitch, scales)
        for head in range(0, heads, 4):
            _mix(op, frame, precision, row, skipped, head, scores, features)
        y = buffer(frame, op.y) + row * op.y_stride
        for head in range(heads):
            copy_scaled(features + head * stride, scales[head], width, y + head * width)
        for column in range(heads * width, op.y_stride):
            y[column] = 0


@kernel
def _key(op: Record, index: int, skipped: int) -> int:
    return index if index < op.global_tokens else index + skipped


@kernel
def _score(op: Record, queries: Pointer, key: Pointer, scores: Pointer) -> None:
    """Four heads at a time; the last one stands in for any that are missing."""
    for head in range(0, op.heads, 4):
        a, b, c, d = _four_heads(op, head, op.heads)
        key_a, key_b, key_c, key_d = _four_heads(op, head, op.key_heads)
        sum_a = sum_b = sum_c = sum_d = splat(0.0)
        for column in range(0, op.head_stride, HEAD_MULTIPLE):
            sum_a = _add_products(queries + a + column, key + key_a + column, sum_a)
            sum_b = _add_products(queries + b + column, key + key_b + column, sum_b)
            sum_c = _add_products(queries + c + column, key + key_c + column, sum_c)
            sum_d = _add_products(queries + d + column, key + key_d + column, sum_d)
        store_totals(scores + head, sum_a, sum_b, sum_c, sum_d)


@kernel
def _add_products(query: Pointer, key: Pointer, sums: Vector) -> Vector:
    low, high = load_pair(key)
    return multiply_add(load(query + LANES), high, multiply_add(load(query), low, sums))


@kernel
def _exponentiate(op: Record, scores: Pointer, keys: int, skipped: int, pitch: int, scales: Pointer) -> None:
    """Replace the scores by exp(score + bias - highest), and set `scales` to the reciprocals of their totals."""
    for head in range(0, pitch, LANES):
        tops, sums = splat(-np.inf), splat(0.0)
        for key in range(keys):
            score = keep_first(load(scores + key * pitch + head), op.heads - head, 0.0)
            if op.bias:  # [query position - key position][pitch]
                distance = keys + skipped - 1 - _key(op, key, skipped)
                score = score + load(pointer(op.bias, np.float32) + distance * pitch + head)
            store(scores + key * pitch + head, score)
            tops = maximum(tops, score)
        for key in range(keys):
            weight = exp(load(scores + key * pitch + head) - tops)
            store(scores + key * pitch + head, weight)
            sums = sums + weight
        store(scales + head, 1.0 / sums)


@kernel
def _mix(
    op: Record, frame: Record, precision: Precision, row: int, skipped: int, head: int, weights: Pointer, mixed: Pointer
) -> None:
    """The weighted sums of four heads' values."""
    stride, pitch = op.head_stride, round_up(op.heads, LANES)
    a, b, c, d = _four_heads(op, head, op.heads)
    value_a, value_b, value_c, value_d = _four_heads(op, head, op.key_heads)
    for column in range(0, stride, HEAD_MULTIPLE):
        sum_a = sum_b = sum_c = sum_d = (splat(0.0), splat(0.0))
        for key in range(pointer(frame.positions, np.int64)[row] + 1 - skipped):
            values = _cell(op, frame, precision, row, _key(op, key, skipped)) + op.key_heads * stride + column
            weight = weights + key * pitch
            sum_a = _add_weighted(values + value_a, weight[head], sum_a)
            sum_b = _add_weighted(values + value_b, weight[min(head + 1, op.heads - 1)], sum_b)
            sum_c = _add_weighted(values + value_c, weight[min(head + 2, op.heads - 1)], sum_c)
            sum_d = _add_weighted(values + value_d, weight[min(head + 3, op.heads - 1)], sum_d)
        store_pair(mixed + a + column, sum_a[0], sum_a[1], LANES)
        store_pair(mixed + b + column, sum_b[0], sum_b[1], LANES)
        store_pair(mixed + c + column, sum_c[0], sum_c[1], LANES)
        store_pair(mixed + d + column, sum_d[0], sum_d[1], LANES)


@kernel
def _add_weighted(values: Pointer, weight: np.float32, sums: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
    low, high = load_pair(values)
    return multiply_add(low, weight, sums[0]), multiply_add(high, weight, sums[1])


@kernel
def _four_heads(op: Record, first: int, among: int) -> tuple[int, int, int, int]:
    """Where the features of four heads start, in an array of `among` heads that they share in runs."""
    last, stride = op.heads - 1, op.head_stride
    a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    if among < op.heads:
        run = op.heads // among
        a, b, c, d = a // run, b // run, c // run, d // run
    return a * stride, b * stride, c * stride, d * stride


@kernel
def _ancestor(frame: Record, row: int, position: int) -> int:
    cell: int = pointer(frame.ancestry, np.int32)[row * frame.max_length + position]
    return cell


@kernel
def _cell(op: Record, frame: Record, precision: Precision, row: int, position: int) -> Pointer:
    return pointer(pointer(frame.cells, np.int64)[_ancestor(frame, row, position)], precision.stored) + op.cache
