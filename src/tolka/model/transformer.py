"""The encoder-decoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from tolka.config.model import ModelConfig
from tolka.model.layers import CrossAttention, Emptied, FeedForward, SelfAttention
from tolka.model.operations import Batch, Memory, Operations, Tensor
from tolka.model.parts import Embedding, Floats, Linear, Norm, Parameter, parameters_of

type Layer[Tensor] = Sequence[Callable[[Tensor, Tensor], Tensor]]  # Its sublayers, as functions of x and skip.


@dataclass(frozen=True)
class Transformer:
    config: ModelConfig
    source_embedding: Embedding
    source_norm: Norm | None
    source_projection: Linear | None  # The three projections lead from and to ALBERT's narrow tables.
    encoder_layers: tuple[tuple[SelfAttention | Emptied, FeedForward], ...]
    encoder_norm: Norm | None
    target_embedding: Embedding
    target_norm: Norm | None
    target_projection: Linear | None
    decoder_layers: tuple[tuple[SelfAttention | Emptied, CrossAttention | Emptied, FeedForward], ...]
    decoder_norm: Norm | None
    output_projection: Linear | None
    output: Linear

    def encode(self, ops: Operations[Tensor, Batch, Memory], source: Batch) -> Sequence[Memory]:
        """The source's keys and values for each decoder layer."""
        x = _finish(ops, ops.embed(self.source_embedding, source), self.source_norm, self.source_projection)
        layers = [
            (partial(self_attention, ops, batch=source), partial(feed_forward, ops))
            for self_attention, feed_forward in self.encoder_layers
        ]
        return self.memories(ops, _finish(ops, self.run_stack(ops, layers, x), self.encoder_norm), source)

    def memories(self, ops: Operations[Tensor, Batch, Memory], encoded: Tensor, source: Batch) -> Sequence[Memory]:
        return [cross_attention.remember(ops, encoded, source) for _, cross_attention, _ in self.decoder_layers]

    def decode(self, ops: Operations[Tensor, Batch, Memory], target: Batch, memories: Sequence[Memory]) -> Tensor:
        """The input of the `output` layer, which back ends fuse with the loss or with the choice of tokens."""

        def read_source(depth: int, x: Tensor, skip: Tensor) -> Tensor:
            return self.decoder_layers[depth][1](ops, x, skip, target, memories[depth])

        x = _finish(ops, ops.embed(self.target_embedding, target), self.target_norm, self.target_projection)
        layers = [
            (partial(self_attention, ops, batch=target), partial(read_source, depth), partial(feed_forward, ops))
            for depth, (self_attention, _, feed_forward) in enumerate(self.decoder_layers)
        ]
        return _finish(ops, self.run_stack(ops, layers, x), self.decoder_norm, self.output_projection)

    def run_stack(self, ops: Operations[Tensor, Batch, Memory], layers: Sequence[Layer[Tensor]], x: Tensor) -> Tensor:
        if not self.config.reversible:
            return in_turn(list(chain(*layers)), x)
        # Reformer's two streams: each sublayer reads the newer and adds to the older, so a subtraction undoes it.
        older, newer = self.run_reversibly(ops, list(chain(*layers)), x)
        return ops.combine(older, 1.0, newer)

    def run_reversibly(
        self, ops: Operations[Tensor, Batch, Memory], sublayers: Layer[Tensor], x: Tensor
    ) -> tuple[Tensor, Tensor]:
        older = newer = x
        for sublayer in sublayers:
            older, newer = newer, sublayer(newer, older)
        return older, newer

    def by_layer_and_head(self, cross_heads: Floats) -> Floats:
        """From [the cross-attention heads of all layers, ...] to [layers, heads, ...]. Pruned heads get zeros."""
        decoder, kept = self.config.decoder, self.config.layer_heads("decoder", "cross_attention")
        places = [(depth, head) for depth in range(decoder.layers) for head in kept[decoder.group(depth)]]
        arranged = np.zeros((decoder.layers, self.config.stack_heads("decoder"), *cross_heads.shape[1:]), np.float32)
        arranged[*np.transpose(places)] = cross_heads
        return arranged

    def parameters(self) -> list[Parameter]:
        return list(dict.fromkeys(parameters_of(self)))


def in_turn(sublayers: Layer[Tensor], x: Tensor) -> Tensor:
    for sublayer in sublayers:
        x = sublayer(x, x)
    return x


def _finish(
    ops: Operations[Tensor, Batch, Memory], x: Tensor, norm: Norm | None, projection: Linear | None = None
) -> Tensor:
    x = ops.norm(norm, x) if norm else x
    return ops.linear(projection, x) if projection else x
