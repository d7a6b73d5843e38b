"""The shape and parts of a Transformer. The defaults are the 2017 paper's base model."""

from typing import Annotated, Literal

import msgspec

from tolka.config.base import Config, Count, Index, Positive

Activation = Literal["relu", "gelu", "gelu_tanh", "swish"]


class StackConfig(Config, frozen=True):
    layers: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 6
    heads: Count | None = None  # These two default to the model's.
    feed_forward: Count | None = None


class ModelConfig(Config, frozen=True):
    vocabulary_size: Count = 37000
    source_vocabulary_size: Count | None = None  # Set if the source has embeddings of its own.
    width: Count = 512
    feed_forward: Count = 2048
    heads: Count = 8
    head_width: Count | None = None
    encoder: StackConfig = StackConfig()
    decoder: StackConfig = StackConfig()
    positions: Literal["sinusoidal", "learned", "t5"] = "sinusoidal"
    sinusoid_layout: Literal["interleaved", "halves", "m2m100"] = "interleaved"
    position_offset: Index = 0
    relative_buckets: Annotated[int, msgspec.Meta(ge=4, le=4096)] = 32
    relative_distance: Count = 128
    max_length: Annotated[int, msgspec.Meta(ge=16, le=16384)] = 512
    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: Positive = 1e-5
    embedding_norm: bool = False
    residual: Literal["post", "pre"] = "post"
    activation: Activation = "relu"
    gated: bool = False
    bias: bool = True
    output_bias: bool = False
    tie_embeddings: bool = True
    scale_embeddings: bool = True
    scale_attention: bool = True
    scale_output: bool = False

    def stack_heads(self, stack: str) -> int:
        return (self.encoder if stack == "encoder" else self.decoder).heads or self.heads

    def stack_head_width(self, stack: str) -> int:
        return self.head_width or self.width // self.stack_heads(stack)

    def stack_feed_forward(self, stack: str) -> int:
        return (self.encoder if stack == "encoder" else self.decoder).feed_forward or self.feed_forward

    def __post_init__(self) -> None:
        for heads in map(self.stack_heads, ("encoder", "decoder")):
            if self.head_width is None and self.width % heads:
                raise ValueError(f"model.width ({self.width}) must be a multiple of model.heads ({heads})")
        if self.positions == "sinusoidal" and (self.width % 2 or self.width < 4):
            raise ValueError(f"model.positions=sinusoidal needs an even model.width of 4 or more, not {self.width}")
        if self.positions == "t5" and self.relative_distance <= self.relative_buckets // 2:
            raise ValueError("model.relative_distance must be more than half of model.relative_buckets")
