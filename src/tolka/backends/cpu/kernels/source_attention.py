"""Attention to a source, in the encoder and from the decoder: two matrix products for each sentence and head."""

import numpy as np

from tolka.backends.cpu.kernels.common import buffer, copy_scaled, exponentiate, local, pad_head, share
from tolka.backends.cpu.layout import Precision, Record, round_up
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.tile import multiply_strip
from tolka.backends.cpu.simd.vectors import keep_first, load, store, store_pair
from tolka.jit import kernel


@kernel
def remember_source(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    width, stride, depth, x_stride = op.width, op.head_stride, op.depth, op.x_stride
    key_lanes, per_lane = pointer(local(frame, task), np.int32), stride // depth
    first, last = share(op.heads, task, tasks)
    for group in range(frame.groups):
        top = buffer(frame, op.x) + pointer(frame.offsets, np.int64)[group] * x_stride + op.x_column
        for head in range(first, last):
            cache, keys, padded = _head_cache(op, frame, precision, group, head)
            for key in range(keys):
                pad_head(top + key * x_stride + head * width, 1.0, width, stride, pointer(key_lanes, precision.stored))
                start = key - key % PANEL
                place, columns = pointer(cache, np.int32) + start * depth + key % PANEL, min(PANEL, padded - start)
                for lane in range(depth):
                    place[lane * columns] = key_lanes[lane]
            for column in range(0, stride, LANES):
                start = column - column % PANEL
                place, columns = (
                    cache + (stride + start) * padded + column % PANEL * per_lane,
                    min(PANEL, stride - start),
                )
                values = top + (op.heads + head) * width + column
                for key in range(0, keys, 2):
                    even = keep_first(load(values + key * x_stride), width - column, 0.0)
                    odd = keep_first(load(values + min(key + 1, keys - 1) * x_stride), width - column, 0.0)
                    store_pair(place + key * columns, even, odd, columns)


@kernel
def attend_to_source(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    """A task takes a range of heads, and finishes all queries of a sentence while its keys are in the cache."""
    width, stride, depth, max_length = op.width, op.head_stride, op.depth, frame.max_length
    offsets, per_lane = pointer(frame.offsets, np.int64), stride // depth
    scales = local(frame, task)
    mixed = scales + PANEL
    queries, scores = mixed + TILE_ROWS * stride, mixed + 2 * TILE_ROWS * stride
    first, last = share(op.heads, task, tasks)
    for group in range(frame.groups):
        for head in range(first, last):
            cache, keys, padded = _head_cache(op, frame, precision, group, head)
            for top in range(offsets[group], offsets[group + 1], TILE_ROWS):
                rows = min(TILE_ROWS, offsets[group + 1] - top)
                for row in range(rows):
                    x = buffer(frame, op.x) + (top + row) * op.x_stride + op.x_column + head * width
                    pad_head(x, op.factor, width, stride, pointer(queries + row * depth, precision.stored))
                _multiply(rows, queries, depth, depth, cache, stride, padded, scores)
                for row in range(rows):
                    line = scores + row * padded
                    if op.bias:  # [heads][2 * max_length], by key position - query position + max_length - 1.
                        position = pointer(frame.positions, np.int64)[top + row]
                        bias = pointer(op.bias, np.float32) + ((2 * head + 1) * max_length - 1 - position)
                        for key in range(0, keys, LANES):
                            store(line + key, load(line + key) + load(bias + key))
                    scales[row] = np.float32(1) / exponentiate(line, keys, pointer(line, precision.stored))
                _multiply(rows, scores, padded, -(-keys // per_lane), cache + stride * padded, padded, stride, mixed)
                for row in range(rows):
                    y = buffer(frame, op.y) + (top + row) * op.y_stride + head * width
                    copy_scaled(mixed + row * stride, scales[row], width, y)
    if last == op.heads:
        for row in range(frame.rows):
            for column in range(op.heads * width, op.y_stride):
                buffer(frame, op.y)[row * op.y_stride + column] = 0


@kernel
def _multiply(
    rows: int, x: Pointer, x_stride: int, depth: int, panels: Pointer, inputs: int, outputs: int, y: Pointer
) -> None:
    """y[rows][outputs] = x times a matrix that has room for `inputs` rows, of which `depth` lanes are used."""
    for start in range(0, outputs, PANEL):
        multiply_strip(
            rows, min(PANEL, outputs - start), x, x_stride, panels + start * inputs, depth, y + start, outputs
        )


@kernel
def _head_cache(op: Record, frame: Record, precision: Precision, group: int, head: int) -> tuple[Pointer, int, int]:
    """Where a head's keys start, their number, and that number rounded up to whole vectors."""
    source = pointer(frame.sources, np.int64) + 2 * pointer(frame.slots, np.int64)[group]
    padded = round_up(source[1], LANES)
    return pointer(source[0], precision.stored) + (op.cache + head * 2 * op.head_stride) * padded, source[1], padded
