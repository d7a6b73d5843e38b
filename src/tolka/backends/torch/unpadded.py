"""Training on a CPU without padding. PyTorch's attention is slow on many short sentences: near half of a step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu_training.attention import attend
from tolka.backends.torch.batch import Grid, PackedBatch
from tolka.backends.torch.operations import KeysValues, TorchOperations
from tolka.model.parts import Integers, Site

_LONGEST = 256  # Beyond this, PyTorch's blocked kernel is the quicker.


class UnpaddedOperations(TorchOperations):
    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        longest = max(batch.grid.rows.shape[1], memory.grid.rows.shape[1])
        plain = site.bias is None and not self._attention_dropout and site.head_width % LANES == 0
        if not (plain and queries.is_cpu and queries.dtype != torch.float64 and longest <= _LONGEST):
            return super().attend(site, queries, batch, memory)
        mixed: Tensor = _Attention.apply(queries, memory.rows, site, (_offsets(batch.grid), _offsets(memory.grid)))
        return mixed


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys_values: Tensor, site: Site, offsets: tuple[Integers, ...]) -> Tensor:
        ctx.save_for_backward(queries, keys_values)
        ctx.site, ctx.offsets = site, offsets
        mixed = _output_like(queries, offsets[0])
        _run(ctx, {"x": queries, "memory": keys_values}, {"y": mixed})
        return mixed.to(queries.dtype)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys_values = saved = ctx.saved_tensors
        dx, memory_gradient = map(_output_like, saved, ctx.offsets)
        _run(ctx, {"x": queries, "memory": keys_values, "dy": outer}, {"dx": dx, "memory_gradient": memory_gradient})
        return dx, memory_gradient, None, None


def _offsets(grid: Grid) -> Integers:
    return np.concatenate([[0], grid.real.numpy().sum(axis=1).cumsum()])


def _output_like(x: Tensor, offsets: Integers) -> Tensor:
    output = torch.empty(x.shape)
    output[offsets[-1] :] = 0  # Filler rows, which the kernel leaves alone.
    return output


def _run(ctx: Any, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
    widened = {name: torch.empty(len(x) + LANES, x.shape[1])[: len(x)].copy_(x.detach()) for name, x in inputs.items()}
    arrays = {name: tensor.numpy() for name, tensor in (widened | outputs).items()}
    attend(ctx.site, arrays, ctx.offsets, torch.get_num_threads())
