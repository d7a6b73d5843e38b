"""The output layer, fused with log-softmax and the choice of the best tokens, so that logits never reach memory.

`survey` leaves in each row of its buffer: a base for each part of the vocabulary, each part's sum of exp(logit - base),
and each thread's tally. A tally is the running sums and the base of the part in hand, then a shortlist as scores and
tokens. `choose` combines them, in an order that no thread count changes. Watched tokens' logits go straight to the
frame, where `choose` normalises them.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tolka.backends.cpu.kernels.common import buffer, exp, local, rough_exp, share
from tolka.backends.cpu.kernels.linear import column_terms, product_tile, row_scale
from tolka.backends.cpu.layout import SHORTLIST, TALLY, VOCABULARY_PARTS, Precision, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.vectors import (
    highest,
    keep_first,
    lanes_above,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    total,
)
from tolka.jit import kernel
from tolka.search.decoder import FREE, JOINS, NEW_WORD

_HEADROOM = np.float32(30)  # How far a logit may rise above the base before the base has to follow.


@kernel
def survey(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    rows, y, stride = frame.rows, buffer(frame, op.y), op.y_stride
    for row in range(rows):
        _clear(_shortlist(y + row * stride, task), frame.count)
    first, last = share(VOCABULARY_PARTS, task, tasks)
    for part in range(first, last):
        for row in range(rows):
            tally = _tally(y + row * stride, task)
            store(tally, splat(0.0))
            tally[LANES] = -np.inf
        first_panel, last_panel = share(op.panels, part, VOCABULARY_PARTS)
        for panel in range(first_panel, last_panel):
            _survey_panel(op, frame, precision, task, panel)
        for row in range(rows):
            summary = y + row * stride
            tally = _tally(summary, task)
            summary[part], summary[VOCABULARY_PARTS + part] = tally[LANES], total(load(tally))
    first, last = share(-(-rows // TILE_ROWS), task, tasks)
    for top in range(first * TILE_ROWS, last * TILE_ROWS, TILE_ROWS):
        _watch(op, frame, precision, task, top)


@kernel
def _watch(op: Record, frame: Record, precision: Precision, task: int, top: int) -> None:
    """Multiply the watched tokens' panels again, which is cheaper than looking for them in every panel."""
    tile, stride, rows, held = local(frame, task), frame.watched_stride, min(TILE_ROWS, frame.rows - top), -1
    for place in range(stride):  # Neighbouring rows mostly watch the same token here, and so share a product.
        for row in range(rows):
            token = pointer(frame.watched, np.int64)[(top + row) * stride + place]
            if token != FREE:
                if token // PANEL != held:
                    held = token // PANEL
                    product_tile(op, frame, precision, held, top, tile)
                scales, bias = column_terms(op, token)
                logit = tile[row * PANEL + token % PANEL] * row_scale(op, frame, top + row) * scales[0] + bias[0]
                pointer(frame.watched_scores, np.float32)[(top + row) * stride + place] = logit


@kernel
def _survey_panel(op: Record, frame: Record, precision: Precision, task: int, panel: int) -> None:
    tile, count, y, stride = local(frame, task), frame.count, buffer(frame, op.y), op.y_stride
    (scales, bias), quantised = column_terms(op, panel * PANEL), op.quantised
    for top in range(0, frame.rows, TILE_ROWS):
        for row in range(product_tile(op, frame, precision, panel, top, tile)):
            logits, summary = tile + row * PANEL, y + (top + row) * stride
            tally, shortlist, scale = _tally(summary, task), _shortlist(summary, task), row_scale(op, frame, top + row)
            tops, sums, base = splat(-np.inf), load(tally), tally[LANES]
            for column in range(0, PANEL, LANES):
                values = multiply_add(load(logits + column) * scale, load(scales + column), load(bias + column))
                store(logits + column, values)
                tops = maximum(tops, values)
            if lanes_above(tops, base + _HEADROOM):
                sums, base = sums * exp(splat(base - highest(tops))), highest(tops)
                tally[LANES] = base
            for column in range(0, PANEL, LANES):
                values = load(logits + column) - base
                sums = sums + (rough_exp(values) if quantised else exp(values))
            store(tally, sums)
            if lanes_above(tops, shortlist[count - 1]):
                _offer(frame, top + row, logits, panel * PANEL, shortlist)


@kernel
def choose(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    count, parts = frame.count, VOCABULARY_PARTS
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        summary = buffer(frame, op.x) + row * op.x_stride
        tops, sums = splat(-np.inf), splat(0.0)
        for part in range(0, parts, LANES):
            tops = maximum(tops, keep_first(load(summary + part), parts - part, -np.inf))
        best = highest(tops)
        for part in range(0, parts, LANES):
            masses = exp(load(summary + part) - best) * load(summary + parts + part)
            sums = sums + keep_first(masses, parts - part, 0.0)
        log_total = np.log(total(sums))
        merged = _shortlist(summary, 0)
        for member in range(1, frame.team):
            other = _shortlist(summary, member)
            for rank in range(count):
                if other[rank] > merged[count - 1]:
                    _insert(merged, count, other[rank], _tokens(other)[rank])
        for rank in range(count):
            pointer(frame.best_scores, np.float32)[row * count + rank] = merged[rank] - best - log_total
            pointer(frame.best_tokens, np.int64)[row * count + rank] = _tokens(merged)[rank]
        watched = pointer(frame.watched_scores, np.float32) + row * frame.watched_stride
        for place in range(frame.watched_stride):
            watched[place] = watched[place] - best - log_total


@kernel
def _offer(frame: Record, row: int, logits: Pointer, first_token: int, shortlist: Pointer) -> None:
    """Enter a panel's tokens that are good enough and allowed. Those past the vocabulary score minus infinity."""
    constraints, count = pointer(frame.constraints, np.int64) + row * frame.constraint_stride, frame.count
    if constraints[0] >= 0:
        if 0 <= constraints[0] - first_token < PANEL:
            _insert(shortlist, count, logits[constraints[0] - first_token], constraints[0])
        return
    for start in range(0, PANEL, LANES):
        lanes = lanes_above(load(logits + start), shortlist[count - 1])
        while lanes:
            column = start + trailing_zeros(lanes)
            lanes &= lanes - 1
            token, place = first_token + column, 1
            while constraints[place] != FREE and constraints[place] != token:
                place += 1
            allowed = constraints[place] == FREE and not pointer(frame.banned, np.int64)[token]
            if constraints[0] == NEW_WORD and pointer(frame.flags, np.uint8)[token] & JOINS:
                allowed = False
            if allowed and logits[column] > shortlist[count - 1]:
                _insert(shortlist, count, logits[column], token)


@kernel
def _tally(summary: Pointer, member: int) -> Pointer:
    return summary + 2 * VOCABULARY_PARTS + member * TALLY


@kernel
def _shortlist(summary: Pointer, member: int) -> Pointer:
    return _tally(summary, member) + 2 * LANES


@kernel
def _tokens(shortlist: Pointer) -> Pointer:
    return pointer(shortlist + SHORTLIST, np.int32)


@kernel
def _clear(shortlist: Pointer, count: int) -> None:
    for rank in range(0, count, LANES):
        store(shortlist + rank, splat(-np.inf))
        store(shortlist + SHORTLIST + rank, splat(0.0))


@kernel
def _insert(shortlist: Pointer, count: int, score: np.float32, token: int) -> None:
    """Push out the last. Tokens arrive in order of id, so a tie leaves the lower one ahead."""
    tokens, rank = _tokens(shortlist), count - 1
    while rank > 0 and shortlist[rank - 1] < score:
        shortlist[rank], tokens[rank] = shortlist[rank - 1], tokens[rank - 1]
        rank -= 1
    shortlist[rank], tokens[rank] = score, token
