"""A layer's product in 16 bits, with the gradients of its float32 weights."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tolka.backends.cuda.kernels.common import Number, Pointer

_ROWS, _TILE, _COLUMNS = 128, 32, 128  # One program's share, and the rows that it loads at a time.


class Product(torch.autograd.Function):
    """x W^T + b by the `narrow` copies of W and b, with ReLU if `rectified`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, narrow: tuple[Tensor, Tensor | None], rectified: bool
    ) -> Tensor:
        matrix, offset = narrow
        if offset is None:
            y = torch.mm(x, matrix.T)
            y = y.relu_() if rectified else y
        else:  # The first has cuBLAS apply ReLU as it writes.
            y = (torch._addmm_activation if rectified else torch.addmm)(offset, x, matrix.T)
        ctx.save_for_backward(x if weight.requires_grad else None, matrix, y if rectified else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, matrix, y), (wants_x, wants_weight, wants_bias, _, _) = ctx.saved_tensors, ctx.needs_input_grad
        dy, d_bias = dy.contiguous(), None
        if wants_bias or y is not None:
            rows, columns = dy.shape
            grid = triton.cdiv(rows, _ROWS), triton.cdiv(columns, _COLUMNS)
            passed, sums = (
                dy if y is None else torch.empty_like(dy),
                dy.new_empty(grid[0], columns, dtype=torch.float32),
            )
            _pass_and_sum[grid](dy, y, passed, sums, rows, columns, _ROWS, _TILE, _COLUMNS)
            dy, d_bias = passed, sums.sum(dim=0) if wants_bias else None
        return dy @ matrix if wants_x else None, wide_product(dy.T, x) if wants_weight else None, d_bias, None, None


def wide_product(x: Tensor, y: Tensor) -> Tensor:
    """In float32, never rounded to the factors' 16 bits."""
    if x.is_cuda and x.dtype != torch.float32:
        return torch.mm(x, y, out_dtype=torch.float32)
    with torch.autocast(x.device.type, enabled=False):
        return x.float() @ y.float()


@triton.jit(do_not_specialize=["rows"])
def _pass_and_sum(
    dy: Pointer,
    y: Pointer,
    passed: Pointer,
    sums: Pointer,
    rows: Number,
    width: Number,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The gradient that passes a ReLU whose output was `y`, and its sum over some rows."""
    part, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros([TILE, COLUMNS], tl.float32)
    for top in tl.static_range(0, ROWS, TILE):
        row = part * ROWS + top + tl.arange(0, TILE)[:, None]
        places, real = row * width + columns[None, :], (row < rows) & (columns[None, :] < width)
        gradient = tl.load(dy + places, real, 0.0).to(tl.float32)
        if y is not None:
            gradient = tl.where(tl.load(y + places, real, 0.0).to(tl.float32) > 0, gradient, 0.0)
            tl.store(passed + places, gradient, real)
        total += gradient
    tl.store(sums + part * width + columns, tl.sum(total, 0), columns < width)
