"""The output layer, fused with log-softmax and the choice of the best tokens, so that logits never reach memory.

`survey` leaves in each row of its buffer: every panel's highest logit, every panel's sum of exp(logit - highest),
and each thread's shortlist as scores, then tokens. `choose` combines them, in an order that no thread count changes.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tolka.backends.cpu.kernels.common import buffer, exp, local, share
from tolka.backends.cpu.kernels.linear import product_tile
from tolka.backends.cpu.layout import SHORTLIST, Precision, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.vectors import highest, keep_first, lanes_above, load, maximum, splat, store, total
from tolka.jit import kernel
from tolka.search.decoder import FREE


@kernel
def survey(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    tile, rows, count, panels = local(frame, task), frame.rows, frame.count, op.panels
    y, stride = buffer(frame, op.y), op.y_stride
    for row in range(rows):
        _clear(_shortlist(y + row * stride, panels, task), count)
    first, last = share(panels, task, tasks)
    for panel in range(first, last):
        for top in range(0, rows, TILE_ROWS):
            for row in range(product_tile(op, frame, precision, panel, top, tile)):
                logits, summary = tile + row * PANEL, y + (top + row) * stride
                tops, sums = load(logits), splat(0.0)
                for column in range(LANES, PANEL, LANES):
                    tops = maximum(tops, load(logits + column))
                best = highest(tops)
                for column in range(0, PANEL, LANES):
                    sums = sums + exp(load(logits + column) - best)
                summary[panel], summary[panels + panel] = best, total(sums)
                shortlist = _shortlist(summary, panels, task)
                if best > shortlist[count - 1]:
                    _offer(frame, top + row, logits, panel * PANEL, shortlist)


@kernel
def choose(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    count, panels = frame.count, op.panels
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        summary = buffer(frame, op.x) + row * op.x_stride
        tops, sums = splat(-np.inf), splat(0.0)
        for panel in range(0, panels, LANES):
            tops = maximum(tops, keep_first(load(summary + panel), panels - panel, -np.inf))
        best = highest(tops)
        for panel in range(0, panels, LANES):
            masses = exp(load(summary + panel) - best) * load(summary + panels + panel)
            sums = sums + keep_first(masses, panels - panel, 0.0)
        log_total = np.log(total(sums))
        merged = _shortlist(summary, panels, 0)
        for member in range(1, frame.team):
            other = _shortlist(summary, panels, member)
            for rank in range(count):
                if other[rank] > merged[count - 1]:
                    _insert(merged, count, other[rank], _tokens(other)[rank])
        for rank in range(count):
            pointer(frame.best_scores, np.float32)[row * count + rank] = merged[rank] - best - log_total
            pointer(frame.best_tokens, np.int64)[row * count + rank] = _tokens(merged)[rank]


@kernel
def _offer(frame: Record, row: int, logits: Pointer, first_token: int, shortlist: Pointer) -> None:
    """Enter a panel's tokens that are good enough and allowed. Those past the vocabulary score minus infinity."""
    constraints, count = pointer(frame.constraints, np.int64) + row * frame.constraint_stride, frame.count
    if constraints[0] != FREE:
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
            if allowed and logits[column] > shortlist[count - 1]:
                _insert(shortlist, count, logits[column], token)


@kernel
def _shortlist(summary: Pointer, panels: int, member: int) -> Pointer:
    return summary + 2 * (panels + member * SHORTLIST)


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
