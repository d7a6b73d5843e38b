"""T5."""

import re
from typing import Any

import msgspec

from tolka.config.manifest import Manifest
from tolka.errors import TolkaError
from tolka.model.assembly import assemble
from tolka.store.locate import Files
from tolka.store.stored import StoredModel
from tolka.store.tensors import FileWeights, TensorFile
from tolka.text.tokenizer import Tokenizer

_SELF, _CROSS = "{stack}.block.{depth}.layer.0", "{stack}.block.{depth}.layer.1"
_FEED_FORWARD = "{stack}.block.{depth}.layer.{last}"

# Our parameter's name, after its stack and depth, to the tensors that are stacked into it.
_TENSORS = {
    "embedding.weight": ["shared.weight"],
    "output.weight": ["lm_head.weight"],
    "position_bias": ["{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"],
    "norm.gain": ["{stack}.final_layer_norm.weight"],
    "self_attention.query_key_value.weight": [f"{_SELF}.SelfAttention.{block}.weight" for block in "qkv"],
    "self_attention.out.weight": [f"{_SELF}.SelfAttention.o.weight"],
    "self_attention.norm.gain": [f"{_SELF}.layer_norm.weight"],
    "cross_attention.query.weight": [f"{_CROSS}.EncDecAttention.q.weight"],
    "cross_attention.key_value.weight": [f"{_CROSS}.EncDecAttention.{block}.weight" for block in "kv"],
    "cross_attention.out.weight": [f"{_CROSS}.EncDecAttention.o.weight"],
    "cross_attention.norm.gain": [f"{_CROSS}.layer_norm.weight"],
    "feed_forward.hidden.weight": [f"{_FEED_FORWARD}.DenseReluDense.wi.weight"],
    "feed_forward.out.weight": [f"{_FEED_FORWARD}.DenseReluDense.wo.weight"],
    "feed_forward.norm.gain": [f"{_FEED_FORWARD}.layer_norm.weight"],
}
# Copies of the embedding, and a table that the first releases stored but no T5 uses.
_IGNORED = [
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
]


class _Task(msgspec.Struct):
    prefix: str = ""


class _Config(msgspec.Struct):
    vocab_size: int
    d_model: int
    d_ff: int
    d_kv: int
    num_heads: int
    num_layers: int
    num_decoder_layers: int | None = None
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None
    decoder_start_token_id: int = 0
    eos_token_id: int = 1
    n_positions: int = 512
    task_specific_params: dict[str, _Task] | None = None


def read(config: dict[str, Any], files: Files) -> StoredModel:
    theirs = msgspec.convert(config, _Config)
    if theirs.feed_forward_proj != "relu":
        raise TolkaError(f"T5 models with feed_forward_proj={theirs.feed_forward_proj!r} are not supported")
    tokenizer = Tokenizer(files("spiece.model").read_bytes())
    file = TensorFile(files("model.safetensors"))
    manifest = _manifest(theirs, tied="lm_head.weight" not in file.names)
    sources = {parameter: _tensor_names(parameter.name) for parameter in assemble(manifest.model).parameters()}
    return StoredModel(manifest, tokenizer, FileWeights(file, sources, _IGNORED))


def _manifest(theirs: _Config, tied: bool) -> Manifest:
    scale_output = theirs.tie_word_embeddings if theirs.scale_decoder_outputs is None else theirs.scale_decoder_outputs
    model = {
        "vocabulary_size": theirs.vocab_size,
        "width": theirs.d_model,
        "feed_forward": theirs.d_ff,
        "heads": theirs.num_heads,
        "head_width": theirs.d_kv,
        "encoder": {"layers": theirs.num_layers},
        "decoder": {"layers": theirs.num_decoder_layers or theirs.num_layers},
        "positions": "t5",
        "relative_buckets": theirs.relative_attention_num_buckets,
        "relative_distance": theirs.relative_attention_max_distance,
        "max_length": theirs.n_positions,
        "norm": "rms",
        "norm_epsilon": theirs.layer_norm_epsilon,
        "residual": "pre",
        "bias": False,
        "tie_embeddings": tied,
        "scale_embeddings": False,
        "scale_attention": False,
        "scale_output": scale_output,
    }
    directions = [
        {"source": pair[1], "target": pair[2], "prefix": task.prefix}
        for name, task in (theirs.task_specific_params or {}).items()
        if (pair := re.fullmatch(r"translation_(\w+?)_to_(\w+)", name))
    ]
    tokens = {"start": theirs.decoder_start_token_id, "end": theirs.eos_token_id}
    return msgspec.convert({"model": model, "tokens": tokens, "directions": directions}, Manifest)


def _tensor_names(parameter: str) -> list[str]:
    place = re.match(r"(?:(encoder|decoder)\.(?:(\d+)\.)?)?", parameter)
    assert place
    stack, depth = place.groups()
    last = 1 if stack == "encoder" else 2
    return [name.format(stack=stack, depth=depth, last=last) for name in _TENSORS[parameter[place.end() :]]]
