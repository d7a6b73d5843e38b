"""Attention, feed-forward, and the residual connection around them."""

from dataclasses import dataclass

from tolka.config.model import Activation
from tolka.model.operations import Batch, Memory, Operations, Tensor
from tolka.model.parts import Linear, Norm, Site


@dataclass(frozen=True)
class Residual:
    """Pre-norm: x + out(f(norm(x))). Post-norm: norm(x + out(f(x))). The sublayer computes f in between."""

    norm: Norm
    out: Linear
    norm_first: bool

    def enter(self, ops: Operations[Tensor, Batch, Memory], x: Tensor) -> Tensor:
        return ops.norm(self.norm, x) if self.norm_first else x

    def leave(self, ops: Operations[Tensor, Batch, Memory], x: Tensor, branch: Tensor) -> Tensor:
        x = ops.linear(self.out, branch, residual=x)
        return x if self.norm_first else ops.norm(self.norm, x)


@dataclass(frozen=True)
class SelfAttention:
    site: Site
    query_key_value: Linear
    residual: Residual

    def __call__(self, ops: Operations[Tensor, Batch, Memory], x: Tensor, batch: Batch) -> Tensor:
        projected = ops.linear(self.query_key_value, self.residual.enter(ops, x))
        queries, keys_values = ops.split(projected, self.site.width)
        memory = ops.remember(self.site, keys_values, batch)
        return self.residual.leave(ops, x, ops.attend(self.site, queries, batch, memory))


@dataclass(frozen=True)
class CrossAttention:
    site: Site
    query: Linear
    key_value: Linear
    residual: Residual

    def remember(self, ops: Operations[Tensor, Batch, Memory], encoded: Tensor, source: Batch) -> Memory:
        return ops.remember(self.site, ops.linear(self.key_value, encoded), source)

    def __call__(self, ops: Operations[Tensor, Batch, Memory], x: Tensor, batch: Batch, memory: Memory) -> Tensor:
        queries = ops.linear(self.query, self.residual.enter(ops, x))
        return self.residual.leave(ops, x, ops.attend(self.site, queries, batch, memory))


@dataclass(frozen=True)
class FeedForward:
    hidden: Linear
    gate: Linear | None
    activation: Activation
    residual: Residual

    def __call__(self, ops: Operations[Tensor, Batch, Memory], x: Tensor) -> Tensor:
        inner = self.residual.enter(ops, x)
        gate = ops.linear(self.gate, inner) if self.gate else None
        return self.residual.leave(ops, x, ops.linear(self.hidden, inner, self.activation, gate))
