"""Attention within each sentence, in float32. Scores are [keys][queries], so softmax needs no sum across lanes."""

import numpy as np

from tolka.backends.cpu.kernels.common import exp
from tolka.backends.cpu.layout import Record, round_up
from tolka.backends.cpu.simd.pointers import Pointer, pointer, prefetch
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.tile import multiply_strided
from tolka.backends.cpu.simd.vectors import keep_first, load, maximum, multiply_add, splat, store, where_positive
from tolka.backends.cpu_training.kernels.packing import transpose_matrix
from tolka.backends.cpu_training.layout import ATTEND_BACK, buffer, draw, floats
from tolka.jit import kernel

_NEGLIGIBLE = 30.0  # A score this far below the highest has weight 0: its gradients would be subnormal, and slow.


@kernel
def attend(op: Record, frame: Record) -> None:
    """Forward, or backward from scores that are computed again. Up to `LANES` rows past the last one are read."""
    queries, keys = pointer(frame.offsets[op.side], np.int64), pointer(frame.offsets[op.memory_side], np.int64)
    for sentence in range(frame.sentences):
        top, key_top = queries[sentence], keys[sentence]
        for head in range(op.heads):
            _one_head(op, frame, head, top, queries[sentence + 1] - top, key_top, keys[sentence + 1] - key_top)


@kernel
def _one_head(op: Record, frame: Record, head: int, top: int, rows: int, key_top: int, keys: int) -> None:
    inner, stride, key_stride = op.outputs, op.inputs, op.memory_stride
    width, span, backward = inner // op.heads, round_up(rows, LANES), op.operation == ATTEND_BACK
    query, mixed = top * stride + head * width, top * inner + head * width
    key = key_top * key_stride + op.memory_column + head * width
    q, k, turned = buffer(frame, op.x) + query, buffer(frame, op.memory) + key, floats(frame.local)
    weights, gradient = turned + width * span, turned + (width + keys) * span
    if backward:  # The next sentence's, which have left the cache since the forward pass.
        _fetch(q + rows * stride, stride, rows, width)
        _fetch(k + keys * key_stride, key_stride, keys, width)
        _fetch(k + keys * key_stride + inner, key_stride, keys, width)
    transpose_matrix(q, stride, span, width, turned)
    _multiply((keys, span, width), k, (key_stride, 1), turned, span, weights, span)
    distances = op.bias + (2 * head + 1) * op.reach
    for index in range(keys if op.reach else 0):
        for column in range(0, span, LANES):
            score, bias = weights + index * span + column, floats(frame.weights) + (distances + column - index)
            store(score, multiply_add(load(bias), 1 / op.factor, load(score)))
    _softmax(weights, keys, span, op.factor, op.causal)
    first_mask = key_top * op.heads + head * keys
    if not backward:
        _drop(op, frame, first_mask, weights, keys, span)
        _multiply((rows, width, keys), weights, (1, span), k + inner, key_stride, buffer(frame, op.y) + mixed, inner)
        return
    dy, dk = buffer(frame, op.dy) + mixed, buffer(frame, op.memory_gradient) + key
    transpose_matrix(dy, inner, span, width, turned)
    _multiply((keys, span, width), k + inner, (key_stride, 1), turned, span, gradient, span)
    _drop(op, frame, first_mask, gradient, keys, span)
    _softmax_back(weights, gradient, keys, span, op.factor)
    for index in range(keys if op.reach else 0):
        for column in range(0, span, LANES):
            real, bias = keep_first(load(gradient + index * span + column), rows - column, 0.0), distances - index
            total = floats(frame.gradients) + bias + column
            store(total, multiply_add(real, 1 / op.factor, load(total)))
    _drop(op, frame, first_mask, weights, keys, span)
    _multiply((keys, width, rows), weights, (span, 1), dy, inner, dk + inner, key_stride)
    _multiply((keys, width, rows), gradient, (span, 1), q, stride, dk, key_stride)
    _multiply((rows, width, keys), gradient, (1, span), k, key_stride, buffer(frame, op.dx) + query, stride)


@kernel
def _fetch(x: Pointer, stride: int, rows: int, width: int) -> None:
    for row in range(rows):
        for column in range(0, width, 16):
            prefetch(x + row * stride + column)


@kernel
def _multiply(
    shape: tuple[int, int, int],
    x: Pointer,
    strides: tuple[int, int],
    w: Pointer,
    w_stride: int,
    y: Pointer,
    stride: int,
) -> None:
    rows, columns, depth = shape
    for first in range(0, columns, PANEL):
        for top in range(0, rows, TILE_ROWS):
            tile, into = (min(TILE_ROWS, rows - top), min(PANEL, columns - first), depth), y + top * stride + first
            multiply_strided(tile, x + top * strides[0], strides, w + first, w_stride, None, into, stride)


@kernel
def _softmax(scores: Pointer, keys: int, span: int, scale: float, causal: int) -> None:
    for query in range(0, span, LANES):
        tops, sums = splat(-np.inf), splat(0.0)
        for key in range(keys):
            place = scores + key * span + query
            score = keep_first(-np.inf, key - query if causal else 0, load(place) * scale)
            store(place, score)
            tops = maximum(tops, score)
        for key in range(keys):
            place = scores + key * span + query
            below = load(place) - tops
            weight = where_positive(below + _NEGLIGIBLE, exp(below))
            store(place, weight)
            sums = sums + weight
        reciprocal = 1.0 / sums
        for key in range(keys):
            store(scores + key * span + query, load(scores + key * span + query) * reciprocal)


@kernel
def _softmax_back(weights: Pointer, gradient: Pointer, keys: int, span: int, scale: float) -> None:
    """From the gradient g of the weights p to that of the scores: scale * p * (g - p . g)."""
    for query in range(0, span, LANES):
        mean = splat(0.0)
        for place in range(query, keys * span, span):
            mean = multiply_add(load(weights + place), load(gradient + place), mean)
        for place in range(query, keys * span, span):
            store(gradient + place, load(weights + place) * scale * (load(gradient + place) - mean))


@kernel
def _drop(op: Record, frame: Record, first_mask: int, weights: Pointer, keys: int, span: int) -> None:
    for key in range(keys if frame.attention_masks else 0):
        mask = draw(frame.attention_masks, frame.seed, op.dropout, first_mask + key)
        for query in range(0, span, LANES):
            store(weights + key * span + query, load(weights + key * span + query) * load(mask + query))


def local_size(width: int, longest: int) -> int:
    return round_up(longest, LANES) * (width + 2 * longest)
