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
        for self_attention, feed_forward in self.encoder_layers:
            x = self_attention(ops, x, source)
            x = feed_forward(ops, x)
        x = _normed(ops, self.encoder_norm, x)
        return [cross_attention.remember(ops, x, source) for _, cross_attention, _ in self.decoder_layers]

    def decode(self, ops: Operations[Tensor, Batch, Memory], target: Batch, memories: Sequence[Memory]) -> Tensor:
        """The input of the `output` layer, which back ends fuse with the loss or with the choice of tokens."""
        x = _normed(ops, self.target_norm, ops.embed(self.target_embedding, target))
        for (self_attention, cross_attention, feed_forward), memory in zip(self.decoder_layers, memories, strict=True):
            x = self_attention(ops, x, target)
            x = cross_attention(ops, x, target, memory)
            x = feed_forward(ops, x)
        return _normed(ops, self.decoder_norm, x)

    def parameters(self) -> list[Parameter]:
        return list(dict.fromkeys(parameters_of(self)))


def _normed(ops: Operations[Tensor, Batch, Memory], norm: Norm | None, x: Tensor) -> Tensor:
    return ops.norm(norm, x) if norm else x
