"""The model's operations in PyTorch."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tolka.backends.torch.attention import METHODS
from tolka.backends.torch.attention.heads import Heads, keys_and_values
from tolka.backends.torch.batch import Grid, PackedBatch, resident
from tolka.backends.torch.batch_norm import BatchMoments, running_moments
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
    rows: Tensor  # [rows, 2 * key_value_heads * head_width]; under LSH, the values alone.
    grid: Grid  # Which of them each sentence attends to.
    detached: Tensor | None = None


class TorchOperations:
    """Under autocast the matrix products take its precision; the residual stream, norms and softmax stay float32."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        dropout: Dropout | None = None,
        attention_dropout: float = 0.0,
        moments: BatchMoments | None = None,
    ) -> None:
        """Without `moments`, batch norm uses its running statistics."""
        self._weights, self._moments = weights, moments
        self._dropout = dropout or Dropout()
        self._attention_dropout = attention_dropout

    def embed(self, embedding: Embedding, batch: PackedBatch) -> Tensor:
        x = self._look_up(embedding.table, batch.tokens) * embedding.scale
        if isinstance(embedding.added, LearnedPositions):
            x = x + self._weights[embedding.added.table.name].index_select(0, batch.positions + embedding.added.offset)
        elif embedding.added is not None:
            x = x + resident(embedding.added, x.device).index_select(0, batch.positions)
        return self._dropout(x)

    def linear(
        self,
        layer: Linear,
        x: Tensor,
        activation: Activation | None = None,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        y = self._activate(self._project(layer, x if layer.scale == 1 else x * layer.scale), activation, gate)
        return y if residual is None else self._dropout.add_to(_wide(residual), y)

    def norm(self, layer: Norm, x: Tensor) -> Tensor:
        gain, x = self._weights[layer.gain.name], _wide(x)
        if layer.statistics:
            mean, variance = (
                self._moments.of(layer, x, self._weights)
                if self._moments
                else running_moments(layer.statistics, self._weights)
            )
            y = (x - mean) * (gain * (variance + layer.epsilon).rsqrt())
            return y + self._weights[layer.bias.name] if layer.bias else y
        if layer.centred:
            return functional.layer_norm(x, gain.shape, gain, self._optional(layer.bias), layer.epsilon)
        return functional.rms_norm(x, list(gain.shape), gain, layer.epsilon)

    def split(self, x: Tensor, features: int) -> tuple[Tensor, Tensor]:
        first, rest = x.split([features, x.shape[1] - features], dim=1)
        return first, rest

    def remember(
        self, site: Site, keys_values: Tensor, batch: PackedBatch, detached: Tensor | None = None
    ) -> KeysValues:
        return KeysValues(keys_values, batch.grid, detached)

    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        with torch.autocast(queries.device.type, enabled=False):
            mixed = self._mix(self.heads(site, queries, batch, memory))
        return batch.unpad(mixed.transpose(1, 2).flatten(2))

    def combine(self, x: Tensor, scale: float, y: Tensor | None = None) -> Tensor:
        return _wide(x) * scale if y is None else y.add(x, alpha=scale)

    def detach(self, x: Tensor) -> Tensor | None:
        return x.detach() if x.requires_grad else None

    def in_chunks(self, rows: int, function: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
        """Each chunk runs again in the backward pass, or that would keep the hidden units of all."""
        parts = zip(x.split(rows), y.split(rows), strict=True)
        if not torch.is_grad_enabled():  # `checkpoint` reads the generator, which capturing a CUDA graph forbids.
            return torch.cat([function(*part) for part in parts])
        return torch.cat([checkpoint(function, *part, use_reentrant=False) for part in parts])

    def heads(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Heads:
        # In 16 bits, position terms lose their digits, and a CPU's backward pass is over ten times slower.
        dtype = _wide(queries[:0]).dtype
        padded = batch.grid.pad(queries.to(dtype)).unflatten(2, (site.heads, site.head_width)).transpose(1, 2)

        def split(rows: Tensor) -> tuple[Tensor, Tensor]:
            *keys, values = keys_and_values(site, memory.grid.pad(rows.to(dtype))).transpose(1, 3).unbind(2)
            return keys[0] if keys else padded, values

        return Heads(
            site,
            self._weights,
            self._project,
            self._attention_dropout,
            padded,
            *split(memory.rows),
            query_positions=batch.grid_positions[:, None],
            key_positions=torch.arange(memory.grid.rows.shape[1], device=queries.device)[None, None],
            real=memory.grid.real[:, None],
            whole=batch.whole,
            earlier=None if memory.detached is None else split(memory.detached),
        )

    def tensors(self) -> list[Tensor]:
        """All that the operations read, beside their inputs."""
        return list(self._weights.values())

    def _activate(self, y: Tensor, activation: Activation | None, gate: Tensor | None) -> Tensor:
        y = _ACTIVATIONS[activation](y) if activation else y
        return y if gate is None else y * gate

    def _mix(self, heads: Heads) -> Tensor:
        return METHODS[heads.site.method](heads)

    def _look_up(self, table: Parameter, tokens: Tensor) -> Tensor:
        return self._weights[table.name].index_select(0, tokens)

    def _project(self, layer: Linear, x: Tensor) -> Tensor:
        return functional.linear(x, self._weights[layer.weight.name], self._optional(layer.bias))

    def _optional(self, parameter: Parameter | None) -> Tensor | None:
        return self._weights[parameter.name] if parameter else None


def _wide(x: Tensor) -> Tensor:
    """At least float32. The residual stream is narrower only straight after the embeddings' projection."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
