"""From settings to a Transformer: which parts it has, and their parameters' names and shapes."""

from typing import Literal

from tolka.config.model import ModelConfig
from tolka.model.layers import CrossAttention, FeedForward, Residual, SelfAttention
from tolka.model.parts import Embedding, Linear, Norm, Parameter, ScoreBias, Site
from tolka.model.positions import SCHEMES
from tolka.model.transformer import Transformer


def assemble(config: ModelConfig) -> Transformer:
    table_shape = (config.vocabulary_size, config.width)
    table = Parameter("embedding.weight", table_shape, "table")
    source_table = table
    if config.source_vocabulary_size:
        source_table = Parameter("source_embedding.weight", (config.source_vocabulary_size, config.width), "table")
    encoder, decoder = _Stack(config, "encoder"), _Stack(config, "decoder")
    return Transformer(
        config=config,
        source_embedding=encoder.embedding(source_table),
        source_norm=encoder.embedding_norm(),
        encoder_layers=tuple(
            (encoder.self_attention(depth), encoder.feed_forward(depth)) for depth in range(config.encoder.layers)
        ),
        encoder_norm=encoder.final_norm(),
        target_embedding=decoder.embedding(table),
        target_norm=decoder.embedding_norm(),
        decoder_layers=tuple(
            (decoder.self_attention(depth), decoder.cross_attention(depth), decoder.feed_forward(depth))
            for depth in range(config.decoder.layers)
        ),
        decoder_norm=decoder.final_norm(),
        output=Linear(
            table if config.tie_embeddings else Parameter("output.weight", table_shape, "table"),
            Parameter("output.bias", table_shape[:1], "bias") if config.output_bias else None,
            scale=config.width**-0.5 if config.scale_output else 1.0,
        ),
    )


class _Stack:
    """Makes the parts of the encoder or of the decoder."""

    def __init__(self, config: ModelConfig, name: Literal["encoder", "decoder"]) -> None:
        self.config = config
        self.name = name
        self.positions = SCHEMES[config.positions](config, name)

    def embedding(self, table: Parameter) -> Embedding:
        return Embedding(table, self.config.width**0.5 if self.config.scale_embeddings else 1.0, self.positions.added)

    def self_attention(self, depth: int) -> SelfAttention:
        name = f"{self.name}.{depth}.self_attention"
        site = self._site(name, "encoder" if self.name == "encoder" else "causal", self.positions.score_bias)
        projection = self._projection(f"{name}.query_key_value", site.width, blocks=3)
        return SelfAttention(site, projection, self._residual(name, site.width))

    def cross_attention(self, depth: int) -> CrossAttention:
        name = f"{self.name}.{depth}.cross_attention"
        site = self._site(name, "cross", None)
        query = self._projection(f"{name}.query", site.width)
        key_value = self._projection(f"{name}.key_value", site.width, blocks=2)
        return CrossAttention(site, query, key_value, self._residual(name, site.width))

    def feed_forward(self, depth: int) -> FeedForward:
        name, units = f"{self.name}.{depth}.feed_forward", self.config.stack_feed_forward(self.name)
        hidden = self._projection(f"{name}.hidden", units)
        gate = self._projection(f"{name}.gate", units) if self.config.gated else None
        return FeedForward(hidden, gate, self.config.activation, self._residual(name, units))

    def embedding_norm(self) -> Norm | None:
        return self._norm(f"{self.name}.embedding_norm") if self.config.embedding_norm else None

    def final_norm(self) -> Norm | None:
        return self._norm(f"{self.name}.norm") if self.config.residual == "pre" else None

    def _site(self, name: str, kind: Literal["encoder", "causal", "cross"], bias: ScoreBias | None) -> Site:
        heads = self.config.stack_heads(self.name)
        head_width = self.config.stack_head_width(self.name)
        scale = head_width**-0.5 if self.config.scale_attention else 1.0
        return Site(name, kind, heads, head_width, scale, bias)

    def _projection(self, name: str, outputs: int, blocks: int = 1) -> Linear:
        return Linear.named(name, self.config.width, outputs, self.config.bias, blocks)

    def _residual(self, name: str, branch_width: int) -> Residual:
        out = Linear.named(f"{name}.out", branch_width, self.config.width, self.config.bias)
        return Residual(self._norm(f"{name}.norm"), out, norm_first=self.config.residual == "pre")

    def _norm(self, name: str) -> Norm:
        shape, centred = (self.config.width,), self.config.norm == "layer"
        bias = Parameter(f"{name}.bias", shape, "bias") if centred and self.config.bias else None
        return Norm(Parameter(f"{name}.gain", shape, "gain"), bias, centred, self.config.norm_epsilon)
