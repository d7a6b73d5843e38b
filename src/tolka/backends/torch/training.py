"""The operations of a training pass: low-rank branches, and embeddings whose gradient touches only the rows in use."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.batch_norm import BatchMoments
from tolka.backends.torch.dropout import Dropout
from tolka.backends.torch.unpadded import UnpaddedOperations
from tolka.model.parts import Linear, Norm, Parameter


class Branch(NamedTuple):
    """LoRA (Hu et al. 2021): the matrix W acts as W + scale * up @ down."""

    down: Tensor  # [rank, inputs]
    up: Tensor  # [outputs, rank]
    scale: float


class TrainingOperations(UnpaddedOperations):
    def __init__(
        self,
        weights: Mapping[str, Tensor],
        dropout: Dropout,
        attention_dropout: float,
        moments: BatchMoments | None,
        branches: Mapping[str, Branch],
        table_gradients: Mapping[str, Tensor],
    ) -> None:
        """The backward pass adds to `table_gradients`. Each is for a whole table, or for its last rows."""
        super().__init__(weights, dropout, attention_dropout, moments)
        self._branches, self._table_gradients = branches, table_gradients

    def norm(self, layer: Norm, x: Tensor) -> Tensor:
        if layer.centred:
            return super().norm(layer, x)
        normed: Tensor = _RmsNorm.apply(x.float(), self._weights[layer.gain.name], layer.epsilon)
        return normed

    def tensors(self) -> list[Tensor]:
        return [*super().tensors(), *(factor for down, up, _ in self._branches.values() for factor in (down, up))]

    def _look_up(self, table: Parameter, tokens: Tensor) -> Tensor:
        """Autograd would build a gradient of the table's size for each look-up."""
        rows = self._weights[table.name].detach().index_select(0, tokens)
        total = self._table_gradients.get(table.name)
        if total is None:
            return rows

        def add(gradient: Tensor) -> None:
            if first := table.shape[0] - len(total):  # Selecting by a mask would make a GPU report its count.
                total.index_add_(0, (tokens - first).clamp_min(0), gradient * (tokens >= first)[:, None])
            else:
                total.index_add_(0, tokens, gradient)

        rows.requires_grad_().register_hook(add)
        return rows

    def _project(self, layer: Linear, x: Tensor) -> Tensor:
        if layer.weight.name not in self._branches:
            return super()._project(layer, x)
        down, up, scale = self._branches[layer.weight.name]
        if torch.is_autocast_enabled(x.device.type):  # Once for both products.
            x = x.to(torch.get_autocast_dtype(x.device.type))
        return torch.addmm(super()._project(layer, x), functional.linear(x, down) * scale, up.T)


class _RmsNorm(torch.autograd.Function):
    """On a CPU, PyTorch's own is a dozen passes over the activations. Layer norm's backward pass is one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
        scale: Tensor = (x.norm(dim=1, keepdim=True).square() / len(gain) + epsilon).rsqrt()
        ctx.save_for_backward(x, gain, scale)
        return (x * scale).mul_(gain)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, scale = ctx.saved_tensors
        x_gradient, gain_gradient, _ = torch.ops.aten.native_layer_norm_backward(
            outer, x, gain.shape, torch.zeros_like(scale), scale, gain, None, [True, ctx.needs_input_grad[1], False]
        )
        centring = scale * (outer @ gain)[:, None] / len(gain)  # Layer norm has subtracted this.
        return x_gradient.add_(centring), gain_gradient, None
