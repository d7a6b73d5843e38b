"""Training on a CPU without padding. PyTorch's attention is slow on many short sentences: near half of a step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu_training.attention import PackedAttention
from tolka.backends.torch.attention.heads import bias_table, keys_and_values, turn
from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.operations import KeysValues, TorchOperations
from tolka.model.parts import Integers, Site

_LONGEST = 256  # Beyond this, PyTorch's blocked kernel is the quicker.


class UnpaddedOperations(TorchOperations):
    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        longest = max(batch.grid.rows.shape[1], memory.grid.rows.shape[1])
        plain = site.method == "dot" and not (site.reach or site.relative_keys)
        fits = plain and site.head_width % LANES == 0 and longest <= _LONGEST
        if not (fits and queries.is_cpu and queries.dtype != torch.float64):
            return super().attend(site, queries, batch, memory)
        seed = int(torch.randint(2**62, ())) if self._attention_dropout else 0
        offsets = batch.grid.offsets.numpy().astype(np.int64), memory.grid.offsets.numpy().astype(np.int64)
        kernel = PackedAttention(site, *offsets, self._attention_dropout, seed)
        bias = None
        if site.bias is not None:
            ahead = np.arange(kernel.reach, -kernel.reach, -1)
            buckets = site.bias.buckets.take(ahead + len(site.bias.buckets) // 2, mode="clip")
            bias = bias_table(site.bias, self._weights, queries).index_select(0, torch.from_numpy(buckets))
            bias = bias.T.contiguous()
        queries, keys_values = packed_heads(site, queries, batch, memory)
        mixed: Tensor = _Attention.apply(queries, keys_values.flatten(1), bias, kernel)
        return mixed


def packed_heads(site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> tuple[Tensor, Tensor]:
    """The queries, and the keys and values as [rows, 2, heads, features], with RoPE applied."""
    keys_values = keys_and_values(site, memory.rows)
    if site.rotation is None:
        return queries, keys_values
    (keys, values), positions = keys_values.unbind(1), batch.positions[:, None]
    turned = turn(queries.unflatten(1, (site.heads, -1)), site.rotation, positions).flatten(1)
    return turned, torch.stack([turn(keys, site.rotation, positions), values], dim=1)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys_values: Tensor, bias: Tensor | None, kernel: PackedAttention) -> Tensor:
        ctx.save_for_backward(queries, keys_values)
        ctx.kernel, ctx.bias = kernel, None if bias is None else bias.detach().numpy()
        mixed = _output_like(queries, kernel.offsets[0])
        _run(ctx, {"x": queries, "memory": keys_values}, {"y": mixed})
        return mixed.to(queries.dtype)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys_values = saved = ctx.saved_tensors
        dx, memory_gradient = map(_output_like, saved, ctx.kernel.offsets)
        inputs = {"x": queries, "memory": keys_values, "dy": outer}
        bias_gradient = _run(ctx, inputs, {"dx": dx, "memory_gradient": memory_gradient})
        return dx, memory_gradient, None if bias_gradient is None else torch.from_numpy(bias_gradient), None


def _output_like(x: Tensor, offsets: Integers) -> Tensor:
    output = torch.empty(x.shape)
    output[offsets[-1] :] = 0  # Filler rows, which the kernel leaves alone.
    return output


def _run(ctx: Any, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Any:
    widened = {name: torch.empty(len(x) + LANES, x.shape[1])[: len(x)].copy_(x.detach()) for name, x in inputs.items()}
    arrays = {name: tensor.numpy() for name, tensor in (widened | outputs).items()}
    return ctx.kernel.run(arrays, ctx.bias, torch.get_num_threads())
