"""What follows the output layer: the loss's gradient in training, and the best tokens in a search.

Both start with one pass that keeps the highest logit and the sum of exponentials of each group of tokens. Rows of
`logits` may be longer than the vocabulary, since products are slow unless their sizes are round.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tolka.backends.cuda.kernels.common import Block, Number, Pointer, padded
from tolka.search import decoder

ROUND = 64
_GROUP, _GROUPS_AT_ONCE, _COLUMNS = 128, 16, 2048
_FREE, _NEW_WORD, _JOINS = map(tl.constexpr, (decoder.FREE, decoder.NEW_WORD, decoder.JOINS))


def to_gradient(
    logits: Tensor, bias: Tensor | None, vocabulary: int, targets: Tensor, smoothing: float, factor: float, twin: float
) -> Tensor:
    """Each row's log of the softmax's total. The logits become `factor` times the smoothed loss's gradient.

    `twin` is the weight of each even row's prediction as a label for the next row, and the reverse.
    """
    highest, totals = _survey(logits, bias, vocabulary)
    log_totals = (highest + totals.log()).logsumexp(dim=1)
    if factor:
        rows = 2 if twin else 1
        _gradient[(len(logits) // rows, triton.cdiv(logits.shape[1], _COLUMNS))](
            logits, bias, log_totals, targets, logits.shape[1], vocabulary, smoothing, factor, twin, rows, _COLUMNS
        )
    return log_totals


def best_tokens(
    logits: Tensor, bias: Tensor | None, count: int, banned: Tensor, flags: Tensor, constraints: Tensor, watched: Tensor
) -> Tensor:
    """For each row of a `Request`: `count` log-probabilities, their tokens, then those of the watched tokens.

    `constraints` and `watched` are [any, rows].
    """
    highest, totals = _survey(logits, bias, len(banned))
    rows, groups = highest.shape
    result = logits.new_empty(rows, 2 * count + len(watched), dtype=torch.float32)
    _choose[(rows,)](
        *(logits, bias, highest, totals, banned, flags, constraints, watched, result),
        *(logits.shape[1], len(banned), rows, count, len(watched), groups, padded(groups), _GROUP),
        num_warps=1,
    )
    return result


def _survey(logits: Tensor, bias: Tensor | None, vocabulary: int) -> tuple[Tensor, Tensor]:
    groups = triton.cdiv(vocabulary, _GROUP)
    highest, totals = logits.new_empty(2, len(logits), groups, dtype=torch.float32)
    _summarise[(len(logits), triton.cdiv(groups, _GROUPS_AT_ONCE))](
        logits, bias, highest, totals, logits.shape[1], vocabulary, groups, _GROUPS_AT_ONCE, _GROUP
    )
    return highest, totals


@triton.jit
def _logits(row: Pointer, bias: Pointer, tokens: Block, length: Number, vocabulary: Number) -> Block:
    """The load's own bound is the row's round length, which lets it be wide."""
    x = tl.load(row + tokens, tokens < length, 0.0).to(tl.float32)
    if bias is not None:
        x += tl.load(bias + tokens, tokens < vocabulary, 0.0)
    return tl.where(tokens < vocabulary, x, float("-inf"))


@triton.jit
def _summarise(
    logits: Pointer,
    bias: Pointer,
    highest: Pointer,
    totals: Pointer,
    length: Number,
    vocabulary: Number,
    groups: Number,
    AT_ONCE: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    row, group = tl.program_id(0).to(tl.int64), tl.program_id(1) * AT_ONCE + tl.arange(0, AT_ONCE)
    x = _logits(logits + row * length, bias, group[:, None] * GROUP + tl.arange(0, GROUP)[None, :], length, vocabulary)
    top = tl.max(x, 1)
    tl.store(highest + row * groups + group, top, group < groups)
    tl.store(totals + row * groups + group, tl.sum(tl.exp(x - tl.maximum(top, -1e30)[:, None]), 1), group < groups)


@triton.jit
def _gradient(
    logits: Pointer,
    bias: Pointer,
    log_totals: Pointer,
    targets: Pointer,
    length: Number,
    vocabulary: Number,
    smoothing: Number,
    factor: Number,
    twin: Number,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    tokens = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    p = tl.exp(_logits(logits + rows * length, bias, tokens, length, vocabulary) - tl.load(log_totals + rows))
    if ROWS == 2:
        p += twin * (2 * p - tl.sum(p, 0)[None, :])
    labels = tl.where(tokens == tl.load(targets + rows), 1.0 - smoothing, 0.0) + smoothing / vocabulary
    tl.store(
        logits + rows * length + tokens, tl.where(tokens < vocabulary, factor * (p - labels), 0.0), tokens < length
    )


@triton.jit(do_not_specialize=["rows", "count", "watching"])
def _choose(
    logits: Pointer,
    bias: Pointer,
    highest: Pointer,
    totals: Pointer,
    banned: Pointer,
    flags: Pointer,
    constraints: Pointer,
    watched: Pointer,
    result: Pointer,
    length: Number,
    vocabulary: Number,
    rows: Number,
    count: Number,
    watching: Number,
    groups: Number,
    GROUPS: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """A group's highest logit only bounds its best allowed one. So a group that falls short is lowered, and waits."""
    row, group = tl.program_id(0).to(tl.int64), tl.arange(0, GROUPS)
    logits, result = logits + row * length, result + row * (2 * count + watching)
    bounds = tl.load(highest + row * groups + group, group < groups, float("-inf"))
    top = tl.max(bounds)
    log_total = top + tl.log(tl.sum(tl.load(totals + row * groups + group, group < groups, 0.0) * tl.exp(bounds - top)))
    place = count * 0
    while place < watching:
        token = tl.maximum(tl.load(watched + place * rows + row), 0)
        tl.store(result + 2 * count + place, _logits(logits, bias, token, length, vocabulary) - log_total)
        place += 1
    only = tl.load(constraints + row).to(tl.int32)
    bounds = tl.where((only >= 0) & (group != only // GROUP), float("-inf"), bounds)
    found, last, last_token = count * 0, tl.full([], float("inf"), tl.float32), count * 0
    while found < count:
        bound, chosen = tl.max(bounds, 0, return_indices=True)
        tokens = chosen * GROUP + tl.arange(0, GROUP)
        x, real = _logits(logits, bias, tokens, length, vocabulary), tokens < vocabulary
        allowed = tl.load(banned + tokens, real, 1) == 0
        allowed &= (only != _NEW_WORD) | ((tl.load(flags + tokens, real, 0) & _JOINS) == 0)
        place = count * 0 + 1
        while tl.load(constraints + place * rows + row) != _FREE:
            allowed &= tokens != tl.load(constraints + place * rows + row)
            place += 1
        allowed = tl.where(only >= 0, tokens == only, allowed) & ((x < last) | ((x == last) & (tokens > last_token)))
        x = tl.where(allowed, x, float("-inf"))
        best, column = tl.max(x, 0, return_indices=True)
        if (best < bound) == 0:  # Also if the model has diverged, so that the loop ends.
            last, last_token = best, chosen * GROUP + column
            tl.store(result + found, best - log_total)
            tl.store(result + count + found, tl.minimum(last_token, vocabulary - 1).to(tl.float32))
            found, best = found + 1, tl.max(tl.where(tokens == last_token, float("-inf"), x))
        bounds = tl.where(group == chosen, best, bounds)
