"""Muon: momentum whose update is orthogonalised, which trains the layers' matrices in far fewer steps than Adam.

`torch.optim.Muon` takes one matrix at a time. A small model's matrices are many and tiny, so this one takes all
that share a shape in one batched product, and treats stacked queries, keys and values as separate matrices.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tolka.backends.cpu_training import polar

_MOMENTUM = 0.95
_ROUNDS, _INT8_ROUNDS = 5, 4  # The INT8 kernel starts from a tighter bound on the singular values.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024: five rounds bring singular values near 1.


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[tuple[Tensor, int]], weight_decay: float, dtype: torch.dtype) -> None:
        """`matrices` are parameters, each with the number of blocks that are stacked in it."""
        by_shape: dict[tuple[int, int], list[Tensor]] = {}
        for matrix, blocks in matrices:
            by_shape.setdefault((matrix.shape[0] // blocks, matrix.shape[1]), []).append(matrix)
        groups = [{"params": members, "shape": shape} for shape, members in by_shape.items()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype
        self.found_inf: Tensor | None = None  # As in PyTorch's fused optimisers: 1 makes a step do nothing.

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, shape = group["params"], group["shape"]
            gradient = torch.cat([matrix.grad for matrix in matrices]).view(-1, *shape)
            if not (state := self.state[matrices[0]]):
                state["momentum"] = torch.zeros_like(gradient)
            momentum = state["momentum"]
            decay = group["lr"] * group["weight_decay"]
            if self.found_inf is not None:
                gradient, decay = gradient.where(self.found_inf == 0, momentum), decay * (1 - self.found_inf)
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            update = _orthogonalise(gradient.lerp_(momentum, _MOMENTUM), self._dtype).flatten(0, 1)
            update = update if self.found_inf is None else update * (1 - self.found_inf)
            # This gives the update the size of a typical Adam update, so that both optimisers share one rate.
            size = group["lr"] * 0.2 * max(shape) ** 0.5
            torch._foreach_mul_(matrices, 1 - decay)
            torch._foreach_sub_(matrices, update.split([len(matrix) for matrix in matrices]), alpha=size)


def _orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.int8:
        polar.orthogonalise(matrices.numpy(), _NEWTON_SCHULZ, _INT8_ROUNDS, torch.get_num_threads())
        return matrices
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype).contiguous()
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype)
