"""Training on a CPU without padding. PyTorch's attention is slow on many short sentences: near half of a step."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tolka.backends.cpu.layout import HEAD_MULTIPLE, aligned_zeros
from tolka.backends.cpu.training_attention import PROBLEM, attend_packed, scratch_size, span_for
from tolka.backends.torch.batch import Grid, PackedBatch
from tolka.backends.torch.operations import KeysValues, TorchOperations
from tolka.model.parts import Integers, Site

_ELEMENTS = {torch.float32: np.float32(0), torch.bfloat16: np.uint16(0)}
_LONGEST = 256  # Beyond this, PyTorch's blocked kernel is the quicker.
_HELPERS = ThreadPoolExecutor(thread_name_prefix="tolka-attention")


class UnpaddedOperations(TorchOperations):
    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        longest = max(batch.grid.rows.shape[1], memory.grid.rows.shape[1])
        plain = site.bias is None and not self._attention_dropout and site.head_width % HEAD_MULTIPLE == 0
        if not (plain and queries.is_cpu and queries.dtype in _ELEMENTS and longest <= _LONGEST):
            return super().attend(site, queries, batch, memory)
        layout = (site, _offsets(batch.grid), _offsets(memory.grid), span_for(longest))
        mixed: Tensor = _Attention.apply(queries, memory.rows, layout)
        return mixed


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys_values: Tensor, layout: tuple[Any, ...]) -> Tensor:
        ctx.save_for_backward(queries, keys_values)
        ctx.layout = layout
        mixed = _output_like(queries, layout[1])
        _run({"queries": queries, "keys_values": keys_values, "mixed": mixed}, *layout)
        return mixed

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys_values = ctx.saved_tensors
        gradients = {
            "query_gradient": _output_like(queries, ctx.layout[1]),
            "key_value_gradient": _output_like(keys_values, ctx.layout[2]),
        }
        _run({"queries": queries, "keys_values": keys_values, "mixed": outer.contiguous(), **gradients}, *ctx.layout)
        return *gradients.values(), None


def _offsets(grid: Grid) -> Integers:
    return np.concatenate([[0], grid.real.numpy().sum(axis=1).cumsum()])


def _output_like(x: Tensor, offsets: Integers) -> Tensor:
    output = x.new_empty(x.shape)
    output[offsets[-1] :] = 0  # Filler rows, which the kernel leaves alone.
    return output


def _run(tensors: dict[str, Tensor], site: Site, query_offsets: Integers, key_offsets: Integers, span: int) -> None:
    problems = np.zeros(1, PROBLEM)
    fields = {
        **{name: tensor.data_ptr() for name, tensor in tensors.items()},
        **{"query_pitch": tensors["queries"].stride(0), "key_pitch": tensors["keys_values"].stride(0)},
        **{"heads": site.heads, "width": site.head_width, "scale": site.scale, "causal": site.kind == "causal"},
        "span": span,
    }
    for name, value in fields.items():
        problems[name] = value
    element, tasks = _ELEMENTS[tensors["queries"].dtype], torch.get_num_threads()

    def work(task: int) -> None:
        scratch = aligned_zeros(scratch_size(span, site.head_width), np.float32)
        attend_packed(problems, element, query_offsets, key_offsets, scratch, task, tasks)

    helping = [_HELPERS.submit(work, task) for task in range(1, tasks)]
    try:
        work(0)
    finally:
        for helper in helping:
            helper.result()
