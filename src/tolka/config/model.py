"""The shape and parts of a Transformer. The defaults are the 2017 paper's base model."""

from operator import attrgetter
from typing import Annotated, Literal

import msgspec

from tolka.config.base import Config, Count, Index, Positive

Activation = Literal["relu", "gelu", "gelu_tanh", "swish"]
Stack = Literal["encoder", "decoder"]
STACKS: tuple[Stack, ...] = ("encoder", "decoder")
Sublayer = Literal["self_attention", "cross_attention", "feed_forward"]
ATTENTIONS: tuple[tuple[Stack, Sublayer], ...] = (
    ("encoder", "self_attention"),
    ("decoder", "self_attention"),
    ("decoder", "cross_attention"),
)
KeptHeads = tuple[tuple[Index, ...], ...]
Length = Annotated[int, msgspec.Meta(ge=1, le=16384)]

# For each setting that can depart from them, the values of the models that other tools share: 2017, BART and T5.
_COMMON: dict[str, tuple[object, ...]] = {
    "positions": ("sinusoidal", "learned", "t5"),
    "norm": ("layer", "rms"),
    "residual": ("post", "pre"),
    **dict.fromkeys(("encoder.attention", "decoder.attention", "cross_attention"), ("dot",)),
    **{f"{stack}.{name}": (None,) for stack in STACKS for name in ("local_window", "segment", "groups")},
    **dict.fromkeys(("key_value_heads", "embedding_width"), (None,)),
    **{f"{stack}.{name}": (None,) for stack in STACKS for name in ("kept_heads", "kept_units")},
    "kept_cross_heads": (None,),
    "reversible": (False,),
}


class StackConfig(Config, frozen=True):
    layers: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 6
    heads: Count | None = None  # These two default to the model's.
    feed_forward: Count | None = None
    groups: Count | None = None  # Of consecutive layers that share their weights.
    attention: str = "dot"  # A name in `model.attention.KINDS`.
    window: Length = 32
    global_tokens: Annotated[int, msgspec.Meta(ge=0, le=256)] = 1
    local_window: Length | None = None
    segment: Length | None = None
    memory: Index | None = None  # Defaults to one segment.
    # What pruning has left of each distinct layer: its self-attention's heads, by their first numbers, and its units.
    kept_heads: KeptHeads | None = None
    kept_units: tuple[Count, ...] | None = None

    @property
    def distinct_layers(self) -> int:
        return self.groups or self.layers

    def group(self, depth: int) -> int:
        return depth * self.distinct_layers // self.layers


class ModelConfig(Config, frozen=True):
    vocabulary_size: Count = 37000
    source_vocabulary_size: Count | None = None  # Set if the source has embeddings of its own.
    width: Count = 512
    feed_forward: Count = 2048
    heads: Count = 8
    head_width: Count | None = None
    key_value_heads: Count | None = None
    embedding_width: Count | None = None
    encoder: StackConfig = StackConfig()
    decoder: StackConfig = StackConfig()
    cross_attention: str = "dot"
    kept_cross_heads: KeptHeads | None = None
    lsh_chunk: Length = 64
    lsh_rounds: Annotated[int, msgspec.Meta(ge=1, le=16)] = 2
    lsh_buckets: Annotated[int, msgspec.Meta(ge=2, le=1024, multiple_of=2)] = 32
    positions: str = "sinusoidal"  # A name in `model.positions.SCHEMES`.
    sinusoid_layout: Literal["interleaved", "halves", "m2m100"] = "interleaved"
    position_offset: Index = 0
    relative_buckets: Annotated[int, msgspec.Meta(ge=4, le=4096)] = 32
    relative_distance: Count = 128
    max_length: Annotated[int, msgspec.Meta(ge=16, le=16384)] = 512
    norm: Literal["layer", "rms", "batch"] = "layer"
    norm_epsilon: Positive = 1e-5
    embedding_norm: bool = False
    residual: Literal["post", "pre", "deepnorm"] = "post"
    reversible: bool = False
    activation: Activation = "relu"
    gated: bool = False
    feed_forward_chunk: Count | None = None
    bias: bool = True
    output_bias: bool = False
    tie_embeddings: bool = True
    scale_embeddings: bool = True
    scale_attention: bool = True
    scale_output: bool = False
    init_scale: Positive = 1.0

    @property
    def table_width(self) -> int:
        return self.embedding_width or self.width

    def stack(self, name: str) -> StackConfig:
        return self.encoder if name == "encoder" else self.decoder

    def stack_heads(self, stack: str) -> int:
        return self.stack(stack).heads or self.heads

    def stack_head_width(self, stack: str) -> int:
        return self.head_width or self.width // self.stack_heads(stack)

    def stack_feed_forward(self, stack: str) -> int:
        return self.stack(stack).feed_forward or self.feed_forward

    def layer_heads(self, stack: str, sublayer: Sublayer) -> KeptHeads:
        """For each distinct layer, the heads that it has."""
        kept = self.kept_cross_heads if sublayer == "cross_attention" else self.stack(stack).kept_heads
        return kept or (tuple(range(self.stack_heads(stack))),) * self.stack(stack).distinct_layers

    def layer_units(self, stack: str) -> tuple[int, ...]:
        return self.stack(stack).kept_units or (self.stack_feed_forward(stack),) * self.stack(stack).distinct_layers

    def variants(self) -> dict[str, object]:
        """The settings in which this model departs from the common ones, by dotted name."""
        neutral: dict[str, object] = {f"{name}.groups": self.stack(name).layers for name in STACKS}
        if self.stack_heads("encoder") == self.stack_heads("decoder"):
            neutral["key_value_heads"] = self.stack_heads("encoder")
        values = {name: attrgetter(name)(self) for name in _COMMON}
        return {name: each for name, each in values.items() if each not in _COMMON[name] and each != neutral.get(name)}

    def __post_init__(self) -> None:
        for heads in map(self.stack_heads, STACKS):
            if self.head_width is None and self.width % heads:
                raise ValueError(f"model.width ({self.width}) must be a multiple of model.heads ({heads})")
            if heads % (self.key_value_heads or 1):
                raise ValueError(
                    f"model.heads ({heads}) must be a multiple of model.key_value_heads ({self.key_value_heads})"
                )
        for name in STACKS:
            if (groups := self.stack(name).groups or 1) > (layers := self.stack(name).layers):
                raise ValueError(f"model.{name}.groups ({groups}) cannot be more than model.{name}.layers ({layers})")
            self._check_pruned(name)
        sized = "embedding_width" if self.embedding_width and self.positions == "sinusoidal" else "width"
        if self.positions in ("sinusoidal", "xl") and ((size := getattr(self, sized)) % 2 or size < 4):
            raise ValueError(f"model.positions={self.positions} needs an even model.{sized} of 4 or more, not {size}")
        if self.reversible and self.residual != "pre":
            raise ValueError(
                f"model.reversible=true cannot be combined with model.residual={self.residual}: "
                "a norm after the sum cannot be undone"
            )
        if self.positions == "t5" and self.relative_distance <= self.relative_buckets // 2:
            raise ValueError("model.relative_distance must be more than half of model.relative_buckets")

    def _check_pruned(self, stack: str) -> None:
        own, count = self.stack(stack), self.stack_heads(stack)
        heads = {f"{stack}.kept_heads": own.kept_heads}
        heads |= {"kept_cross_heads": self.kept_cross_heads} if stack == "decoder" else {}
        for name, kept in {**heads, f"{stack}.kept_units": own.kept_units}.items():
            if kept is not None and len(kept) != own.distinct_layers:
                raise ValueError(f"model.{name} needs an entry for each of {own.distinct_layers} layers")
        for name, layers in heads.items():
            if layers and not (any(layers) and all(list(each) == sorted({*each} & {*range(count)}) for each in layers)):
                raise ValueError(f"model.{name} must name some heads, each layer's in order and below {count}")
