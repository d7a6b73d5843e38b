"""Attention, feed-forward, and the residual connection around them.

A sublayer reads `x` and adds its result to `skip`. Those are one tensor, except in a reversible stack.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tolka.config.model import Activation
from tolka.model.operations import Batch, Memory, Operations, Tensor
from tolka.model.parts import Linear, Norm, Site


@dataclass(frozen=True)
class Residual:
    """Pre-norm: x + out(f(norm(x))). Post-norm: norm(alpha x + out(f(x))). The sublayer computes f in between."""

    norm: Norm
    out: Linear
    norm_first: bool
    alpha: float = 1.0  # Above 1 in DeepNorm.

    def enter(self, ops: Operations[Tensor, Batch, Memory], x: Tensor) -> Tensor:
        return ops.norm(self.norm, x) if self.norm_first else x

    def join(self, ops: Operations[Tensor, Batch, Memory], skip: Tensor, branch: Tensor) -> Tensor:
        return ops.linear(self.out, branch, residual=skip if self.alpha == 1 else ops.combine(skip, self.alpha))

    def leave(self, ops: Operations[Tensor, Batch, Memory], joined: Tensor) -> Tensor:
        return joined if self.norm_first else ops.norm(self.norm, joined)


@dataclass(frozen=True)
class AttentionBranch:
    site: Site
    query_key_value: Linear

    def __call__(
        self, ops: Operations[Tensor, Batch, Memory], x: Tensor, detached: Tensor | None, batch: Batch
    ) -> Tensor:
        queries, keys_values = self._project(ops, x)
        earlier = None if detached is None else self._project(ops, detached)[1]
        return ops.attend(self.site, queries, batch, ops.remember(self.site, keys_values, batch, earlier))

    def _project(self, ops: Operations[Tensor, Batch, Memory], x: Tensor) -> tuple[Tensor, Tensor]:
        return ops.split(ops.linear(self.query_key_value, x), self.site.width)


@dataclass(frozen=True)
class SelfAttention:
    branches: tuple[AttentionBranch, ...]  # Their results are summed. Global tokens and a local window each add one.
    residual: Residual
    segmented: bool = False

    def __call__(self, ops: Operations[Tensor, Batch, Memory], x: Tensor, skip: Tensor, batch: Batch) -> Tensor:
        inner, detached = self.residual.enter(ops, x), ops.detach(x) if self.segmented else None
        detached = None if detached is None else self.residual.enter(ops, detached)
        mixed, *others = (branch(ops, inner, detached, batch) for branch in self.branches)
        for other in others:
            mixed = ops.combine(other, 1.0, mixed)
        return self.residual.leave(ops, self.residual.join(ops, skip, mixed))


@dataclass(frozen=True)
class CrossAttention:
    site: Site
    query: Linear
    key_value: Linear
    residual: Residual

    def remember(self, ops: Operations[Tensor, Batch, Memory], encoded: Tensor, source: Batch) -> Memory:
        return ops.remember(self.site, ops.linear(self.key_value, encoded), source)

    def __call__(
        self, ops: Operations[Tensor, Batch, Memory], x: Tensor, skip: Tensor, batch: Batch, memory: Memory
    ) -> Tensor:
        mixed = ops.attend(self.site, ops.linear(self.query, self.residual.enter(ops, x)), batch, memory)
        return self.residual.leave(ops, self.residual.join(ops, skip, mixed))


@dataclass(frozen=True)
class Emptied:
    """Attention that pruning has left without heads. Only a norm after its sum remains."""

    norm: Norm | None
    alpha: float = 1.0

    def remember(self, ops: Operations[Tensor, Batch, Memory], encoded: Tensor, source: Batch) -> Any:
        return None

    def __call__(
        self, ops: Operations[Tensor, Batch, Memory], x: Tensor, skip: Tensor, batch: Batch, memory: object = None
    ) -> Tensor:
        x = skip if self.alpha == 1 else ops.combine(skip, self.alpha)
        return ops.norm(self.norm, x) if self.norm else x


@dataclass(frozen=True)
class FeedForward:
    hidden: Linear
    gate: Linear | None
    activation: Activation
    residual: Residual
    chunk: int | None = None  # Tokens whose hidden units exist at one time.

    def __call__(self, ops: Operations[Tensor, Batch, Memory], x: Tensor, skip: Tensor) -> Tensor:
        inner, joined = self.residual.enter(ops, x), partial(self._joined, ops)
        x = ops.in_chunks(self.chunk, joined, inner, skip) if self.chunk else joined(inner, skip)
        return self.residual.leave(ops, x)

    def _joined(self, ops: Operations[Tensor, Batch, Memory], x: Tensor, skip: Tensor) -> Tensor:
        gate = ops.linear(self.gate, x) if self.gate else None
        return self.residual.join(ops, skip, ops.linear(self.hidden, x, self.activation, gate))
