"""Dropout, the residual sum and the norm after it, in one pass over each row."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tolka.backends.cuda.kernels.common import Number, Pointer, drop, new_seed, padded

_PROGRAMS = 1024  # On the way back. Each sums the gain's gradient over its own rows.


class Scaling(NamedTuple):
    centred: bool = False
    epsilon: float = 0.0
    dtype: torch.dtype = torch.float32  # Of the normed rows.


class AddNorm(torch.autograd.Function):
    """Returns total = skip + dropout(branch), and its norm. A part whose tensor is None is left out."""

    @staticmethod
    def forward(
        ctx: Any,
        skip: Tensor | None,
        branch: Tensor | None,
        gain: Tensor | None,
        bias: Tensor | None,
        rate: float,
        scaling: Scaling,
    ) -> tuple[Tensor | None, Tensor | None]:
        skip, branch = (None if each is None else each.contiguous() for each in (skip, branch))
        like = branch if skip is None else skip
        assert like is not None
        (rows, width), seed = like.shape, new_seed(rate)
        total = None if branch is None else torch.empty_like(like)
        normed = None if gain is None else torch.empty_like(like, dtype=scaling.dtype)
        moments = None if gain is None else like.new_empty(rows, 2, dtype=torch.float32)
        sizes = {"WIDTH": width, "BLOCK": padded(width), "DROPS": rate > 0, "CENTRED": scaling.centred}
        _forward[(rows,)](skip, branch, gain, bias, total, normed, moments, seed, rate, scaling.epsilon, **sizes)
        ctx.set_materialize_grads(False)
        if gain is not None:
            ctx.save_for_backward(like if total is None else total, gain, moments)
        ctx.dropout, ctx.sizes, ctx.has_bias = (seed, rate), sizes, bias is not None
        ctx.dtypes = [None if each is None else each.dtype for each in (skip, branch)]
        return total, normed

    @staticmethod
    def backward(ctx: Any, d_total: Tensor | None, d_normed: Tensor | None) -> tuple[Tensor | None, ...]:
        d_total, d_normed = (None if each is None else each.contiguous() for each in (d_total, d_normed))
        like = d_total if d_normed is None else d_normed
        assert like is not None
        (rows, width), programs = like.shape, min(len(like), _PROGRAMS)
        total, gain, moments = (None, None, None) if d_normed is None else ctx.saved_tensors
        d_skip, d_branch = (dtype and torch.empty_like(like, dtype=dtype) for dtype in ctx.dtypes)
        sums = None if d_normed is None else like.new_empty(programs, 2, width, dtype=torch.float32)
        _backward[(programs,)](
            d_total, d_normed, total, gain, moments, d_skip, d_branch, sums, rows, *ctx.dropout, **ctx.sizes
        )
        d_gain, d_bias = (None, None) if sums is None else sums.sum(dim=0)
        return d_skip, d_branch, d_gain, d_bias if ctx.has_bias else None, None, None


@triton.jit(do_not_specialize=["seed"])
def _forward(
    skip: Pointer,
    branch: Pointer,
    gain: Pointer,
    bias: Pointer,
    total: Pointer,
    normed: Pointer,
    moments: Pointer,
    seed: Number,
    rate: Number,
    epsilon: Number,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    DROPS: tl.constexpr,
    CENTRED: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    places, real = row * WIDTH + columns, columns < WIDTH
    x = tl.zeros([BLOCK], tl.float32)
    if branch is not None:
        x = tl.load(branch + places, real, 0.0).to(tl.float32)
        if DROPS:
            x = drop(x, places, seed, rate)
    if skip is not None:
        x += tl.load(skip + places, real, 0.0).to(tl.float32)
    if total is not None:
        tl.store(total + places, x, real)
    if gain is not None:
        mean = tl.sum(x) * (CENTRED / WIDTH)
        x = tl.where(real, x - mean, 0.0)
        scale = tl.rsqrt(tl.sum(x * x) / WIDTH + epsilon)
        tl.store(moments + 2 * row, mean)
        tl.store(moments + 2 * row + 1, scale)
        x = x * scale * tl.load(gain + columns, real, 0.0)
        if bias is not None:
            x += tl.load(bias + columns, real, 0.0)
        tl.store(normed + places, x, real)


@triton.jit(do_not_specialize=["rows", "seed"])
def _backward(
    d_total: Pointer,
    d_normed: Pointer,
    total: Pointer,
    gain: Pointer,
    moments: Pointer,
    d_skip: Pointer,
    d_branch: Pointer,
    sums: Pointer,
    rows: Number,
    seed: Number,
    rate: Number,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    DROPS: tl.constexpr,
    CENTRED: tl.constexpr,
) -> None:
    program, columns = tl.program_id(0), tl.arange(0, BLOCK)
    real, d_gain, d_bias = columns < WIDTH, tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    row = program.to(tl.int64)
    while row < rows:
        places, dx = row * WIDTH + columns, tl.zeros([BLOCK], tl.float32)
        if d_normed is not None:
            dy, scale = tl.load(d_normed + places, real, 0.0).to(tl.float32), tl.load(moments + 2 * row + 1)
            unit = (tl.load(total + places, real, 0.0).to(tl.float32) - tl.load(moments + 2 * row)) * scale
            d_gain, d_bias = d_gain + dy * unit, d_bias + dy
            d_unit = dy * tl.load(gain + columns, real, 0.0)
            dx = scale * (d_unit - unit * (tl.sum(d_unit * unit) / WIDTH) - tl.sum(d_unit) * (CENTRED / WIDTH))
        if d_total is not None:
            dx += tl.load(d_total + places, real, 0.0).to(tl.float32)
        if d_skip is not None:
            tl.store(d_skip + places, dx, real)
        if d_branch is not None:
            if DROPS:
                dx = drop(dx, places, seed, rate)
            tl.store(d_branch + places, dx, real)
        row += tl.num_programs(0)
    if sums is not None:
        tl.store(sums + 2 * program * WIDTH + columns, d_gain, real)
        tl.store(sums + (2 * program + 1) * WIDTH + columns, d_bias, real)
