"""Attention over cached keys and values, which a table of cells finds for each query."""

import numpy as np

from tolka.backends.cpu.kernels.common import buffer, local, share
from tolka.backends.cpu.kernels.query import exponentiate, mix, score
from tolka.backends.cpu.layout import Precision, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import keep_first, load, store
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
                score(query, cache, cells, 2 * stride, keys, stride, scores)
                if op.bias:  # [heads][2 * max_length], by key position - query position + max_length - 1.
                    bias = pointer(op.bias, np.float32) + ((2 * head + 1) * max_length - 1 - position)
                    for key in range(0, keys, LANES):
                        store(scores + key, load(scores + key) + load(bias + key))
                scale = np.float32(1) / exponentiate(scores, keys)
                mix(scores, cache + stride, cells, 2 * stride, keys, stride, scale, mixed)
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
def _copy(source: Pointer, destination: Pointer, count: int) -> None:
    """Exactly `count` values: what follows them is another head's, which another thread may be writing."""
    whole = count - count % LANES
    for column in range(0, whole, LANES):
        store(destination + column, load(source + column))
    for column in range(whole, count):
        destination[column] = source[column]
