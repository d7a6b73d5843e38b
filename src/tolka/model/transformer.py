"""The encoder-decoder."""

from collections.abc import Sequence
from dataclasses import dataclass

from tolka.config.model import ModelConfig
from tolka.model.layers import CrossAttention, FeedForward, SelfAttention
from tolka.model.operations import Batch, Memory, Operations, Tensor
from tolka.model.parts import Embedding, Linear, Norm, Parameter, parameters_of


@dataclass(frozen=True)
class Transformer:
    config: ModelConfig
    source_embedding: Embedding
    source_norm: Norm | None
    encoder_layers: tuple[tuple[SelfAttention, FeedForward], ...]
    encoder_norm: Norm | None
    target_embedding: Embedding
    target_norm: Norm | None
    decoder_layers: tuple[tuple[SelfAttention, CrossAttention, FeedForward], ...]
    decoder_norm: Norm | None
    output: Linear

    def encode(self, ops: Operations[Tensor, Batch, Memory], source: Batch) -> list[Memory]:
        """The source's keys and values for each decoder layer."""
        x = _normed(ops, self.source_norm, ops.embed(self.source_embedding, source))
        for depth in range(len(self.encoder_layers)):
            x = self.encoder_layer(ops, depth, x, source)
        x = _normed(ops, self.encoder_norm, x)
        return [cross_attention.remember(ops, x, source) for _, cross_attention, _ in self.decoder_layers]

    def decode(self, ops: Operations[Tensor, Batch, Memory], target: Batch, memories: Sequence[Memory]) -> Tensor:
        """The input of the `output` layer, which back ends fuse with the loss or with the choice of tokens."""
        x = _normed(ops, self.target_norm, ops.embed(self.target_embedding, target))
        for depth in range(len(self.decoder_layers)):
            x = self.decoder_layer(ops, depth, x, target, memories[depth])
        return _normed(ops, self.decoder_norm, x)

    def encoder_layer(self, ops: Operations[Tensor, Batch, Memory], depth: int, x: Tensor, source: Batch) -> Tensor:
        self_attention, feed_forward = self.encoder_layers[depth]
        x = self_attention(ops, x, source)
        return feed_forward(ops, x)

    def decoder_layer(
        self, ops: Operations[Tensor, Batch, Memory], depth: int, x: Tensor, target: Batch, memory: Memory
    ) -> Tensor:
        self_attention, cross_attention, feed_forward = self.decoder_layers[depth]
        x = self_attention(ops, x, target)
        x = cross_attention(ops, x, target, memory)
        return feed_forward(ops, x)

    def parameters(self) -> list[Parameter]:
        return list(dict.fromkeys(parameters_of(self)))


def _normed(ops: Operations[Tensor, Batch, Memory], norm: Norm | None, x: Tensor) -> Tensor:
    return ops.norm(norm, x) if norm else x
