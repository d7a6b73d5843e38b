"""The model's operations in PyTorch."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.batch import Grid, PackedBatch
from tolka.backends.torch.dropout import Dropout
from tolka.config.model import Activation
from tolka.model.parts import Embedding, LearnedPositions, Linear, Norm, Parameter, Site

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "swish": functional.silu,
}


class KeysValues(NamedTuple):
    rows: Tensor  # [rows, 2 * heads * head_width]
    grid: Grid  # Which of them each sentence attends to.


class TorchOperations:
    """Under autocast the matrix products take its precision; the residual stream, norms and softmax stay float32."""

    def __init__(
        self, weights: Mapping[str, Tensor], dropout: Dropout | None = None, attention_dropout: float = 0.0
    ) -> None:
        self._weights = weights
        self._dropout = dropout or Dropout()
        self._attention_dropout = attention_dropout

    def embed(self, embedding: Embedding, batch: PackedBatch) -> Tensor:
        x = self._look_up(embedding.table, batch.tokens) * embedding.scale
        if isinstance(embedding.added, LearnedPositions):
            x = x + self._weights[embedding.added.table.name].index_select(0, batch.positions + embedding.added.offset)
        elif embedding.added is not None:
            x = x + torch.as_tensor(embedding.added, device=x.device).index_select(0, batch.positions)
        return self._dropout(x)

    def linear(
        self,
        layer: Linear,
        x: Tensor,
        activation: Activation | None = None,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        y = self._project(layer, x if layer.scale == 1 else x * layer.scale)
        if activation:
            y = _ACTIVATIONS[activation](y)
        if gate is not None:
            y = y * gate
        return y if residual is None else self._dropout.add_to(residual, y)

    def norm(self, layer: Norm, x: Tensor) -> Tensor:
        gain = self._weights[layer.gain.name]
        if layer.centred:
            return functional.layer_norm(x, gain.shape, gain, self._optional(layer.bias), layer.epsilon)
        return functional.rms_norm(x, list(gain.shape), gain, layer.epsilon)

    def split(self, x: Tensor, features: int) -> tuple[Tensor, Tensor]:
        first, rest = x.split([features, x.shape[1] - features], dim=1)
        return first, rest

    def remember(self, site: Site, keys_values: Tensor, batch: PackedBatch) -> KeysValues:
        return KeysValues(keys_values, batch.grid)

    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        heads = (site.heads, site.head_width)
        # On a CPU the backward pass is over ten times slower in 16 bits than in float32.
        dtype = torch.float32 if queries.is_cpu and queries.element_size() == 2 else queries.dtype
        padded = batch.grid.pad(queries.to(dtype)).unflatten(2, heads).transpose(1, 2)
        keys_values = memory.grid.pad(memory.rows.to(dtype)).unflatten(2, (2, *heads))
        keys, values = (half.transpose(1, 2) for half in keys_values.unbind(2))
        mask = self._mask(site, batch, memory.grid)
        with torch.autocast(queries.device.type, enabled=False):
            mixed = functional.scaled_dot_product_attention(
                padded, keys, values, mask, self._attention_dropout, scale=site.scale
            )
        return batch.unpad(mixed.transpose(1, 2).flatten(2))

    def _look_up(self, table: Parameter, tokens: Tensor) -> Tensor:
        return self._weights[table.name].index_select(0, tokens)

    def _project(self, layer: Linear, x: Tensor) -> Tensor:
        return functional.linear(x, self._weights[layer.weight.name], self._optional(layer.bias))

    def _mask(self, site: Site, batch: PackedBatch, keys: Grid) -> Tensor:
        """What each query may see, with the position bias if there is one. Every query sees at least key 0."""
        visible = keys.real[:, None, None, :]
        if site.kind != "causal" and site.bias is None:
            return visible
        key_positions = torch.arange(visible.shape[-1], device=visible.device)
        ahead = key_positions - batch.grid_positions[:, :, None]  # [sentences or 1, queries, keys]
        if site.kind == "causal":
            visible = visible & (ahead <= 0)[:, None]
        if site.bias is None:
            return visible
        buckets = torch.as_tensor(site.bias.buckets, device=ahead.device)[ahead + len(site.bias.buckets) // 2]
        bias = functional.embedding(buckets, self._weights[site.bias.table.name])
        return bias.permute(0, 3, 1, 2).contiguous().where(visible, -torch.inf)

    def _optional(self, parameter: Parameter | None) -> Tensor | None:
        return self._weights[parameter.name] if parameter else None
