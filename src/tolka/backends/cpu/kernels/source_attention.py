"""Attention to a source, in the encoder and from the decoder: two matrix products for each sentence and head.

Decoding waits mostly for these caches, so in INT8 they hold bytes. Each feature of each sentence has a range of its
own, around a centre that softmax ignores in keys and that is added back to values. Queries and weights keep 16 bits.
"""

import numpy as np

from tolka.backends.cpu.kernels.common import buffer, copy_scaled, exponentiate, local, pad_head, share
from tolka.backends.cpu.kernels.positions import key_range, relative_score
from tolka.backends.cpu.kernels.rows import largest_product
from tolka.backends.cpu.layout import CACHE_LINE, RANGE_ROOM, Precision, Record, round_up
from tolka.backends.cpu.simd.pointers import Pointer, pointer, prefetch
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.tile import multiply_strip
from tolka.backends.cpu.simd.vectors import Vector, keep_first, load, maximum, multiply_add, splat, store, store_pair
from tolka.jit import kernel

_PREFETCHED_BYTES = 8192
_LARGEST_SHORT = np.float32(32767)
_LARGEST_TOTAL = np.float32(2**24 - 2**16)  # Of a row of int16, so that its product with bytes fits in 32 bits.


@kernel
def remember_source(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    first, last = share(op.key_heads, task, tasks)
    for group in range(frame.groups):
        top = buffer(frame, op.x) + pointer(frame.offsets, np.int64)[group] * op.x_stride + op.x_column
        for head in range(first, last):
            ranges, panels, keys, padded = _head_cache(op, frame, precision, group, head)
            for column in range(0, op.head_stride, LANES):
                x = top + head * op.width + column
                _remember_keys(op, precision, x, column, ranges, panels, keys, local(frame, task))
                values = x + op.key_heads * op.width
                _remember_values(op, values, column, ranges, panels + op.head_stride * padded, keys)


@kernel
def _remember_keys(
    op: Record,
    precision: Precision,
    x: Pointer,
    column: int,
    ranges: Pointer,
    panels: Pointer,
    keys: int,
    spare: Pointer,
) -> None:
    """One vector's worth of features. They are transposed in units of a query's value, which holds a lane's bytes."""
    centre, step = _range(op, x, column, keys)
    store(ranges + column, step)
    scale, padded, stride, real = 1.0 / step, round_up(keys, LANES), op.x_stride, op.width - column
    lanes = LANES * op.depth // op.head_stride
    for key in range(keys):
        features = keep_first((load(x + key * stride) - centre) * scale, real, 0.0)
        store(pointer(spare + key * LANES, precision.weight), features)
    for start in range(0, keys, PANEL):
        columns = min(PANEL, padded - start)
        for lane in range(lanes):
            line = pointer(panels, precision.query) + start * op.depth + (column // LANES * lanes + lane) * columns
            for key in range(min(PANEL, keys - start)):
                line[key] = pointer(spare + (start + key) * LANES, precision.query)[lane]


@kernel
def _remember_values(op: Record, x: Pointer, column: int, ranges: Pointer, panels: Pointer, keys: int) -> None:
    centre, step = _range(op, x, column, keys)
    store(ranges + op.head_stride + column, step)
    store(ranges + 2 * op.head_stride + column, centre)
    scale, start, stride, real = 1.0 / step, column - column % PANEL, op.x_stride, op.width - column
    place = panels + start * round_up(keys, LANES) + column % PANEL * (op.head_stride // op.depth)
    columns = min(PANEL, op.head_stride - start)
    for key in range(0, keys, 2):
        even = keep_first((load(x + key * stride) - centre) * scale, real, 0.0)
        odd = keep_first((load(x + min(key + 1, keys - 1) * stride) - centre) * scale, real, 0.0)
        store_pair(place + key * columns, even, odd, columns)


@kernel
def _range(op: Record, x: Pointer, column: int, keys: int) -> tuple[Vector, Vector]:
    """The centre and the step with which -127 to 127 covers each feature."""
    if not op.quantised:
        return splat(0.0), splat(1.0)
    above = below = splat(-np.inf)
    for key in range(keys):
        features = keep_first(load(x + key * op.x_stride), op.width - column, 0.0)
        above, below = maximum(above, features), maximum(below, 0.0 - features)
    centre = (above - below) * 0.5
    return centre, maximum(maximum(above - centre, below + centre) * (1 / 127), 1e-15)


@kernel
def attend_to_source(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    """A task takes a range of heads, and finishes all queries of a sentence while its keys are in the cache."""
    width, stride, depth = op.width, op.head_stride, op.depth
    offsets, per_lane = pointer(frame.offsets, np.int64), stride // depth
    scales = local(frame, task)
    mixed = scales + PANEL
    queries, scores = mixed + TILE_ROWS * stride, mixed + 2 * TILE_ROWS * stride
    (first, last), run = share(op.heads, task, tasks), op.heads // op.key_heads
    for group in range(frame.groups):
        for head in range(first, last):
            ranges, panels, keys, padded = _head_cache(op, frame, precision, group, head // run)
            upcoming = head + 1 if head + 1 < last else first
            _read_ahead(op, frame, precision, group + (head + 1 == last), upcoming // run)
            for top in range(offsets[group], offsets[group + 1], TILE_ROWS):
                rows = min(TILE_ROWS, offsets[group + 1] - top)
                for row in range(rows):
                    x = buffer(frame, op.x) + (top + row) * op.x_stride + op.x_column + head * width
                    scales[row] = _prepare_query(op, precision, x, ranges, queries + row * stride)
                _multiply(rows, pointer(queries, precision.query), stride, depth, panels, stride, padded, scores)
                for row in range(rows):
                    if op.reach or op.scales:
                        _apply_positions(op, frame, head, top + row, scores + row * padded, scales[row], keys)
                    bias = _bias(op, frame, head, top + row)
                    scales[row] = _weigh(op, precision, scores + row * padded, scales[row], bias, keys)
                weights, values = pointer(scores, precision.query), panels + stride * padded
                _multiply(rows, weights, padded, -(-keys // per_lane), values, padded, stride, mixed)
                for row in range(rows):
                    sums = mixed + row * stride
                    for column in range(0, stride, LANES):
                        step, centre = load(ranges + stride + column), load(ranges + 2 * stride + column)
                        store(sums + column, multiply_add(load(sums + column) * scales[row], step, centre))
                    start, end = key_range(op, frame, top + row)
                    y = buffer(frame, op.y) + (top + row) * op.y_stride + head * width
                    copy_scaled(sums, np.float32(start < end), width, y)
    if last == op.heads:
        for row in range(frame.rows):
            for column in range(op.heads * width, op.y_stride):
                buffer(frame, op.y)[row * op.y_stride + column] = 0


@kernel
def _read_ahead(op: Record, frame: Record, precision: Precision, group: int, head: int) -> None:
    """Prefetch a head's cache. If it is a long one, the products prefetch the rest as they go."""
    if group < frame.groups:
        start, _, _, padded = _head_cache(op, frame, precision, group, head)
        for byte in range(0, min(_PREFETCHED_BYTES, 2 * op.head_stride * (padded + RANGE_ROOM)), CACHE_LINE):
            prefetch(pointer(start, np.int8) + byte)


@kernel
def _prepare_query(op: Record, precision: Precision, x: Pointer, steps: Pointer, query: Pointer) -> np.float32:
    """Write the query times the keys' steps, as whole numbers if need be. Returns the scale of its scores."""
    stride, unit = op.head_stride, np.float32(1)
    pad_head(x, op.factor, op.width, stride, query)
    if op.quantised:
        unit = largest_product(query, steps, stride) / min(_LARGEST_SHORT, _LARGEST_TOTAL / np.float32(stride))
    scale = np.float32(1) / unit
    for column in range(0, stride, LANES):
        store(pointer(query, precision.query) + column, load(query + column) * load(steps + column) * scale)
    return unit


@kernel
def _apply_positions(
    op: Record, frame: Record, head: int, row: int, scores: Pointer, unit: np.float32, keys: int
) -> None:
    """Hide the keys out of reach, and add Transformer-XL's term to the others. A query that reaches none sees all."""
    start, end = key_range(op, frame, row)
    position, x = pointer(frame.positions, np.int64)[row], buffer(frame, op.x) + row * op.x_stride + op.x_column
    for key in range(keys if start < end else 0):
        if key >= op.global_tokens and not start <= key < end:
            scores[key] = -np.inf
        elif op.scales:
            scores[key] += relative_score(op, frame, x, head, key - position) / unit


@kernel
def _bias(op: Record, frame: Record, head: int, row: int) -> Pointer:
    """The table is [heads][2 * max_length], by key position - query position + max_length - 1."""
    position = pointer(frame.positions, np.int64)[row]
    return pointer(op.bias, np.float32) + ((2 * head + 1) * frame.max_length - 1 - position)


@kernel
def _weigh(op: Record, precision: Precision, scores: Pointer, unit: np.float32, bias: Pointer, keys: int) -> np.float32:
    """Replace the scores by weights of the queries' type. Returns the reciprocal of their total."""
    for key in range(0, keys, LANES):
        score = load(scores + key) * unit
        store(scores + key, score + load(bias + key) if op.bias else score)
    total = exponentiate(scores, keys)
    scale = min(_LARGEST_SHORT, _LARGEST_TOTAL / total)
    for key in range(0, keys, LANES):
        store(pointer(scores, precision.query) + key, load(scores + key) * scale)
    return np.float32(1) / (total * scale)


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
def _head_cache(
    op: Record, frame: Record, precision: Precision, group: int, head: int
) -> tuple[Pointer, Pointer, int, int]:
    """A head's ranges and panels, its number of keys, and that number rounded up to whole vectors.

    The ranges are the keys' steps, the values' steps, and the values' centres.
    """
    source = pointer(frame.sources, np.int64) + 2 * pointer(frame.slots, np.int64)[group]
    padded = round_up(source[1], LANES)
    start = pointer(source[0], precision.weight) + (op.cache + head * 2 * op.head_stride) * (padded + RANGE_ROOM)
    return pointer(start, np.float32), start + 2 * RANGE_ROOM * op.head_stride, source[1], padded
