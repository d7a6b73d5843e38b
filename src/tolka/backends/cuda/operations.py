"""The model's operations on a GPU. What the kernels do not cover falls to PyTorch's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tolka.backends.cuda.kernels.add_norm import AddNorm, Scaling
from tolka.backends.cuda.kernels.attention import Sentences, packed_attention
from tolka.backends.cuda.kernels.linear import Product
from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.dropout import Dropout
from tolka.backends.torch.operations import KeysValues, TorchOperations
from tolka.backends.torch.training import TrainingOperations
from tolka.backends.torch.unpadded import packed_heads
from tolka.config.model import Activation
from tolka.model.parts import Linear, Norm, Site, parts_of
from tolka.model.transformer import Transformer

LONGEST_SHORT = 256  # Tokens. Past this, PyTorch's FlashAttention, with its larger tiles, takes over.
_WIDEST_HEAD = 128


class NarrowWeights(dict[str, Tensor]):
    """Copies of the layers' matrices and biases in the type of the products."""

    def __init__(self, model: Transformer, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        layers = (layer for layer in parts_of(model, Linear) if layer is not model.output)
        names = {each.name: None for layer in layers for each in (layer.weight, layer.bias) if each}
        self._wide = [weights[name].detach() for name in names]
        super().__init__(zip(names, (each.to(dtype) for each in self._wide), strict=True))

    def refresh(self) -> None:
        """After the weights have changed."""
        torch._foreach_copy_(list(self.values()), self._wide)


class FusedDropout(Dropout):
    def __call__(self, x: Tensor) -> Tensor:
        return self.add_to(None, x) if self.rate else x

    def add_to(self, residual: Tensor | None, x: Tensor) -> Tensor:
        total: Tensor = AddNorm.apply(residual, x, None, None, self.rate, Scaling())[0]
        return total


@dataclass
class _Sum:
    """A residual sum that waits for the norm after it, so that one kernel does both."""

    skip: Tensor
    branch: Tensor | None  # None once `skip` has become the sum.


class CudaOperations(TrainingOperations):
    """Norms' outputs have the type of `narrow`. So a post-norm stream has too, while a pre-norm one stays float32."""

    def __init__(self, model: Transformer, narrow: Mapping[str, Tensor], *arguments: Any, eager: bool = False) -> None:
        """`arguments` are those of `TrainingOperations`. With `eager`, every result is a tensor, as wrappers need."""
        super().__init__(*arguments)
        self._narrow, self._dtype, config = narrow, next(iter(narrow.values())).dtype, model.config
        # These put something else between a sum and its norm.
        apart = config.reversible, config.feed_forward_chunk, config.encoder.segment, config.decoder.segment
        self._defers = not (eager or any(apart) or config.norm == "batch")

    def linear(
        self, layer: Linear, x: Tensor, activation: Activation | None = None, gate: Any = None, residual: Any = None
    ) -> Any:
        if layer.weight.name in self._branches or layer.weight.name not in self._narrow:
            y = super().linear(layer, x, activation, gate)
        else:
            narrow = self._narrow[layer.weight.name], self._narrow[layer.bias.name] if layer.bias else None
            wide, rectified = (self._weights[layer.weight.name], self._optional(layer.bias)), activation == "relu"
            y = Product.apply(x.to(self._dtype), *wide, narrow, rectified)
            y = self._activate(y, None if rectified else activation, gate)
        if residual is None:
            return y
        if self._defers:
            return _Sum(residual.skip if isinstance(residual, _Sum) else residual, y)
        return self._dropout.add_to(residual, y)

    def norm(self, layer: Norm, x: Any) -> Tensor:
        if layer.statistics:
            return super().norm(layer, x)
        summed = x if isinstance(x, _Sum) else _Sum(x, None)
        rate, scaling = (
            0.0 if summed.branch is None else self._dropout.rate,
            Scaling(layer.centred, layer.epsilon, self._dtype),
        )
        results = AddNorm.apply(
            summed.skip, summed.branch, self._weights[layer.gain.name], self._optional(layer.bias), rate, scaling
        )
        summed.skip, summed.branch = summed.skip if results[0] is None else results[0], None
        normed: Tensor = results[1]
        return normed

    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        longest, dropout = (batch.grid.rows.shape[1], memory.grid.rows.shape[1]), self._attention_dropout
        offsets, short = (batch.grid.offsets, memory.grid.offsets), max(longest) <= LONGEST_SHORT
        plain = site.method == "dot" and not (site.bias or site.reach or site.relative_keys)
        if not plain or site.head_width > _WIDEST_HEAD or not (short or _has_flash(site, queries)):
            return TorchOperations.attend(self, site, queries, batch, memory)
        whole = queries._base if queries._base is memory.rows._base else None
        if short and whole is not None and not site.rotation and site.key_value_heads == site.heads:
            return packed_attention(whole, None, Sentences(site, *offsets, dropout))
        queries, keys_values = packed_heads(site, queries, batch, memory)
        if short:
            inputs = queries.contiguous(), keys_values.flatten(1).contiguous()
            return packed_attention(*inputs, Sentences(site, *offsets, dropout))
        # The public `varlen_attn` calls this too, but does not pass on dropout.
        mixed: Tensor = torch.ops.aten._flash_attention_forward(
            *(queries.unflatten(1, (site.heads, -1)), *keys_values.unbind(1), *offsets, *longest),
            *(dropout, site.kind == "causal", False),
            scale=site.scale,
        )[0]
        return mixed.flatten(1)


def _has_flash(site: Site, queries: Tensor) -> bool:
    fits = queries.is_cuda and queries.element_size() == 2 and site.head_width % 8 == 0
    return fits and torch.cuda.get_device_capability(queries.device) >= (8, 0)
