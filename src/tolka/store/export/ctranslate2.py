"""Export to CTranslate2, through its own model specification.

As with its converter for transformers, a source must come with its marks: the end mark, and any for the language.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tolka.errors import TolkaError
from tolka.model.layers import CrossAttention, Emptied, FeedForward, SelfAttention
from tolka.model.parts import Embedding, Floats, LearnedPositions, Linear, Norm, Parameter, Weights
from tolka.store.stored import StoredModel
from tolka.text.tokenizer import Tokenizer

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}


def write_ctranslate2(model: StoredModel, folder: Path) -> None:
    if find_spec("ctranslate2") is None:
        raise TolkaError("this export needs CTranslate2: run pip install ctranslate2")
    from ctranslate2 import specs

    config, ours, tokens = model.manifest.model, model.transformer, model.manifest.tokens
    if config.stack_heads("encoder") != config.stack_heads("decoder"):
        raise TolkaError("CTranslate2 cannot express model.encoder.heads that differ from model.decoder.heads")
    for name, value in config.variants().items():
        if not name.endswith(".groups"):  # Shared layers are written out once for each depth.
            raise TolkaError(f"the export to CTranslate2 cannot express model.{name}={value}")
    theirs = specs.TransformerSpec.from_config(
        (config.encoder.layers, config.decoder.layers),
        config.stack_heads("encoder"),
        pre_norm=config.residual == "pre",
        activation=specs.Activation[_ACTIVATIONS[config.activation]],
        layernorm_embedding=config.embedding_norm,
        relative_attention_bias=config.positions == "t5",
        ffn_glu=config.gated,
        rms_norm=config.norm == "rms",
    )
    copier = _Copier(model.weights, config.relative_distance)
    copier.stack(
        theirs.encoder, theirs.encoder.embeddings[0], ours.source_embedding, ours.source_norm, ours.encoder_norm
    )
    copier.stack(theirs.decoder, theirs.decoder.embeddings, ours.target_embedding, ours.target_norm, ours.decoder_norm)
    for stack, layers in ((theirs.encoder, ours.encoder_layers), (theirs.decoder, ours.decoder_layers)):
        for layer, sublayers in zip(stack.layer, layers, strict=True):
            for sublayer in sublayers:
                copier.sublayer(layer, sublayer)
    copier.linear(theirs.decoder.projection, ours.output)
    if config.scale_output:
        theirs.decoder.scale_outputs = np.float32(ours.output.scale)
    targets = _pieces(model.target_tokenizer, config.vocabulary_size)
    theirs.register_source_vocabulary(_pieces(model.source_tokenizer, config.source_vocabulary_size or len(targets)))
    theirs.register_target_vocabulary(targets)
    if tokens.banned:  # Such as Marian's pad. A CTranslate2 model has no setting to keep them out of the output.
        bias = model.weights["output.bias"].copy() if config.output_bias else np.zeros(len(targets), np.float32)
        bias[list(tokens.banned)] = -1e4
        theirs.decoder.projection.bias = bias
    theirs.config.bos_token = theirs.config.decoder_start_token = targets[tokens.start]
    if any(language.start is not None for route in model.manifest.routes for language in route.targets):
        theirs.config.decoder_start_token = None  # The caller's target prefix starts the decoder.
    theirs.config.eos_token, theirs.config.layer_norm_epsilon = targets[tokens.end], config.norm_epsilon
    theirs.validate()
    theirs.optimize()
    theirs.save(str(folder))


def _pieces(tokenizer: Tokenizer, size: int) -> list[str]:
    return [tokenizer.piece(token) if token < tokenizer.size else f"<unused{token}>" for token in range(size)]


class _Copier:
    def __init__(self, weights: Weights, relative_distance: int) -> None:
        self._weights, self._relative_distance = weights, relative_distance

    def stack(self, theirs: Any, table: Any, embedding: Embedding, first: Norm | None, last: Norm | None) -> None:
        table.weight, theirs.scale_embeddings = self._weights[embedding.table.name], embedding.scale != 1
        if isinstance(embedding.added, LearnedPositions):
            theirs.position_encodings.encodings = self._weights[embedding.added.table.name][embedding.added.offset :]
        elif embedding.added is not None:
            theirs.position_encodings.encodings = embedding.added
        if first:
            self._norm(theirs.layernorm_embedding, first)
        if last:
            self._norm(theirs.layer_norm, last)

    def sublayer(self, layer: Any, ours: SelfAttention | CrossAttention | Emptied | FeedForward) -> None:
        assert not isinstance(ours, Emptied)
        if isinstance(ours, FeedForward):
            theirs = layer.ffn
            pairs = [(theirs.linear_0, ours.hidden), (theirs.linear_1, ours.residual.out)]
            pairs += [(theirs.linear_0_noact, ours.gate)] if ours.gate else []
        else:
            if isinstance(ours, CrossAttention):
                theirs, site, inputs = layer.attention, ours.site, [ours.query, ours.key_value]
            else:
                theirs, site, inputs = layer.self_attention, ours.branches[0].site, [ours.branches[0].query_key_value]
            pairs = list(zip(theirs.linear, [*inputs, ours.residual.out], strict=True))
            theirs.queries_scale = np.float32(site.scale)
            if site.bias:
                assert isinstance(site.bias.table, Parameter)
                theirs.relative_attention_bias = self._weights[site.bias.table.name]
                theirs.relative_attention_max_distance = np.int32(self._relative_distance)
        for their_linear, our_linear in pairs:
            self.linear(their_linear, our_linear)
        self._norm(theirs.layer_norm, ours.residual.norm)

    def linear(self, theirs: Any, ours: Linear) -> None:
        theirs.weight = self._weights[ours.weight.name]
        if ours.bias:
            theirs.bias = self._weights[ours.bias.name]

    def _norm(self, theirs: Any, ours: Norm) -> None:
        gain: Floats = self._weights[ours.gain.name]
        theirs.gamma = gain
        if ours.centred:
            theirs.beta = self._weights[ours.bias.name] if ours.bias else np.zeros_like(gain)
