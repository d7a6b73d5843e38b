"""From settings to a Transformer: which parts it has, and their parameters' names and shapes."""

from dataclasses import replace
from typing import Literal

import numpy as np

from tolka.config.model import ModelConfig, Stack, Sublayer
from tolka.model.attention import segmented, sites_of, sliding
from tolka.model.combinations import check_combination
from tolka.model.layers import AttentionBranch, CrossAttention, Emptied, FeedForward, Residual, SelfAttention
from tolka.model.parts import Embedding, Linear, Norm, Parameter, Site, Statistics
from tolka.model.positions import SCHEMES
from tolka.model.transformer import Transformer


def assemble(config: ModelConfig) -> Transformer:
    check_combination(config)
    width, table_width = config.width, config.table_width
    table_shape = (config.vocabulary_size, table_width)
    table = Parameter("embedding.weight", table_shape, "table")
    source_table = table
    if config.source_vocabulary_size:
        source_table = Parameter("source_embedding.weight", (config.source_vocabulary_size, table_width), "table")
    encoder, decoder = _Stack(config, "encoder"), _Stack(config, "decoder")
    return Transformer(
        config=config,
        source_embedding=encoder.embedding(source_table),
        source_norm=encoder.embedding_norm(),
        source_projection=encoder.table_projection("embedding", table_width, width),
        encoder_layers=tuple(
            (encoder.self_attention(depth), encoder.feed_forward(depth)) for depth in range(config.encoder.layers)
        ),
        encoder_norm=encoder.final_norm(),
        target_embedding=decoder.embedding(table),
        target_norm=decoder.embedding_norm(),
        target_projection=decoder.table_projection("embedding", table_width, width),
        decoder_layers=tuple(
            (decoder.self_attention(depth), decoder.cross_attention(depth), decoder.feed_forward(depth))
            for depth in range(config.decoder.layers)
        ),
        decoder_norm=decoder.final_norm(),
        output_projection=decoder.table_projection("output", width, table_width),
        output=Linear(
            table if config.tie_embeddings else Parameter("output.weight", table_shape, "table"),
            Parameter("output.bias", table_shape[:1], "bias") if config.output_bias else None,
            scale=table_width**-0.5 if config.scale_output else 1.0,
        ),
    )


def deepnorm(config: ModelConfig, stack: Stack) -> tuple[float, float]:
    """Wang et al. 2022: alpha weighs the skip connection, and beta the first weights of the branch."""
    n, m = config.encoder.layers, config.decoder.layers
    if stack == "encoder":
        return 0.81 * (n**4 * m) ** (1 / 16), 0.87 * (n**4 * m) ** (-1 / 16)
    return (3 * m) ** (1 / 4), (12 * m) ** (-1 / 4)


class _Stack:
    """Makes the parts of the encoder or of the decoder."""

    def __init__(self, config: ModelConfig, name: Stack) -> None:
        self.config, self.name, self.own = config, name, config.stack(name)
        self.positions = SCHEMES[config.positions](config, name)
        self.alpha, self.beta = deepnorm(config, name) if config.residual == "deepnorm" else (1.0, 1.0)

    def embedding(self, table: Parameter) -> Embedding:
        return Embedding(table, table.shape[1] ** 0.5 if self.config.scale_embeddings else 1.0, self.positions.added)

    def table_projection(self, purpose: str, inputs: int, outputs: int) -> Linear | None:
        name = f"{self.name}.{purpose}_projection"
        return self._linear(name, inputs, outputs, 1.0) if self.config.embedding_width else None

    def self_attention(self, depth: int) -> SelfAttention | Emptied:
        place, name = self._names(depth, "self_attention")
        if not (heads := self._heads(depth, "self_attention")):
            return self._emptied(place, name)
        plain = self._site(place, "encoder" if self.name == "encoder" else "causal", len(heads))
        sites = sites_of(self.own.attention, self.config, plain, name)
        if self.own.local_window:
            sites[".local"] = replace(plain, reach=sliding(self.config, self.own.local_window))
        branches = tuple(
            self._branch(replace(site, name=place + key), name + key, heads) for key, site in sites.items()
        )
        return SelfAttention(branches, self._residual(place, name, plain.width), self.own.segment is not None)

    def cross_attention(self, depth: int) -> CrossAttention | Emptied:
        place, name = self._names(depth, "cross_attention")
        if not (heads := self._heads(depth, "cross_attention")):
            return self._emptied(place, name)
        plain = self._site(place, "cross", len(heads))
        (site,) = sites_of(self.config.cross_attention, self.config, plain, name).values()
        width, key_width = self.config.width, site.key_value_heads * site.head_width
        query = self._linear(f"{name}.query", width, site.width, 1.0)
        key_value = self._linear(f"{name}.key_value", width, key_width, 1.0, self.beta)
        return CrossAttention(site, query, key_value, self._residual(place, name, site.width))

    def feed_forward(self, depth: int) -> FeedForward:
        (place, name), config = self._names(depth, "feed_forward"), self.config
        units = config.layer_units(self.name)[self.own.group(depth)]
        hidden = self._linear(f"{name}.hidden", config.width, units, self.beta)
        gate = self._linear(f"{name}.gate", config.width, units, self.beta) if config.gated else None
        residual = self._residual(place, name, units)
        return FeedForward(hidden, gate, config.activation, residual, config.feed_forward_chunk)

    def embedding_norm(self) -> Norm | None:
        name = f"{self.name}.embedding_norm"
        return self._norm(name, name, self.config.table_width) if self.config.embedding_norm else None

    def final_norm(self) -> Norm | None:
        name = f"{self.name}.norm"
        return self._norm(name, name, self.config.width) if self.config.residual == "pre" else None

    def _names(self, depth: int, sublayer: str) -> tuple[str, str]:
        """A sublayer's place, and the name of its parameters. ALBERT's sharing gives several places one name."""
        return f"{self.name}.{depth}.{sublayer}", f"{self.name}.{self.own.group(depth)}.{sublayer}"

    def _heads(self, depth: int, sublayer: Sublayer) -> tuple[int, ...]:
        return self.config.layer_heads(self.name, sublayer)[self.own.group(depth)]

    def _emptied(self, place: str, name: str) -> Emptied:
        if self.config.residual == "pre":
            return Emptied(None)
        return Emptied(self._norm(f"{place}.norm", f"{name}.norm", self.config.width), self.alpha)

    def _site(self, place: str, kind: Literal["encoder", "causal", "cross"], heads: int) -> Site:
        head_width = self.config.stack_head_width(self.name)
        scale = head_width**-0.5 if self.config.scale_attention else 1.0
        return Site(place, kind, heads, min(self.config.key_value_heads or heads, heads), head_width, scale)

    def _branch(self, site: Site, name: str, heads: tuple[int, ...]) -> AttentionBranch:
        hooks, bias = self.positions, self.positions.score_bias
        if bias and len(heads) < self.config.stack_heads(self.name):
            bias = replace(bias, columns=np.array(heads))
        relative_keys = hooks.relative_keys(name) if hooks.relative_keys else None
        site = replace(site, bias=bias, rotation=hooks.rotation, relative_keys=relative_keys)
        # Blocks are as wide as the keys, so grouped queries fill several. Under LSH the queries serve as keys.
        scales = [1.0] * (site.heads // site.key_value_heads + (site.hashing is None)) + [self.beta]
        block = site.key_value_heads * site.head_width
        projection = self._linear(f"{name}.query_key_value", self.config.width, block, *scales)
        return AttentionBranch(segmented(self.config, site), projection)

    def _residual(self, place: str, name: str, branch_width: int) -> Residual:
        width = self.config.width
        out = self._linear(f"{name}.out", branch_width, width, self.beta)
        return Residual(
            self._norm(f"{place}.norm", f"{name}.norm", width), out, self.config.residual == "pre", self.alpha
        )

    def _linear(self, name: str, inputs: int, outputs: int, *block_scales: float) -> Linear:
        scales = tuple(self.config.init_scale * scale for scale in block_scales)
        return Linear.named(name, inputs, outputs, self.config.bias, scales)

    def _norm(self, place: str, name: str, width: int) -> Norm:
        shape, centred, statistics = (width,), self.config.norm != "rms", None
        bias = Parameter(f"{name}.bias", shape, "bias") if centred and self.config.bias else None
        if self.config.norm == "batch":  # Layers that share their weights still differ in their inputs.
            mean, variance = (
                Parameter(f"{place}.mean", shape, "mean"),
                Parameter(f"{place}.variance", shape, "variance"),
            )
            statistics = Statistics(mean, variance, self.name)
        return Norm(Parameter(f"{name}.gain", shape, "gain"), bias, centred, self.config.norm_epsilon, statistics)
