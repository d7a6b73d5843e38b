"""Marian, BART, mBART and M2M100 (which NLLB is too). They share fairseq's names, and differ only in settings."""

from tolka.store.hf.family import Family, Key

_LAYER = "model.{stack}.layers.{depth}"
_LINEARS = {
    "self_attention.query_key_value": [f"{_LAYER}.self_attn.{block}_proj" for block in "qkv"],
    "self_attention.out": [f"{_LAYER}.self_attn.out_proj"],
    "cross_attention.query": [f"{_LAYER}.encoder_attn.q_proj"],
    "cross_attention.key_value": [f"{_LAYER}.encoder_attn.{block}_proj" for block in "kv"],
    "cross_attention.out": [f"{_LAYER}.encoder_attn.out_proj"],
    "feed_forward.hidden": [f"{_LAYER}.fc1"],
    "feed_forward.out": [f"{_LAYER}.fc2"],
}
_NORMS = {
    "embedding_norm": "model.{stack}.layernorm_embedding",
    "self_attention.norm": f"{_LAYER}.self_attn_layer_norm",
    "cross_attention.norm": f"{_LAYER}.encoder_attn_layer_norm",
    "feed_forward.norm": f"{_LAYER}.final_layer_norm",
    "norm": "model.{stack}.layer_norm",
}
_TENSORS = {
    "positions": ["model.{stack}.embed_positions.weight"],
    "output.bias": ["final_logits_bias"],
    **{
        f"{ours}.{kind}": [f"{name}.{kind}" for name in names]
        for ours, names in _LINEARS.items()
        for kind in ("weight", "bias")
    },
    **{f"{ours}.gain": [f"{name}.weight"] for ours, name in _NORMS.items()},
    **{f"{ours}.bias": [f"{name}.bias"] for ours, name in _NORMS.items()},
}
# Stored sinusoids, which the formula gives again, and fairseq's format marks.
_IGNORED = ("embed_positions.weight", "embed_positions.weights", "embed_positions._float_tensor", "version")


def _family(architecture: str, activation: str, scaled: bool, tokens: dict[str, int | None], **fixed: object) -> Family:
    sizes = {"layers": "layers", "attention_heads": "heads", "ffn_dim": "feed_forward"}
    stacks = ("encoder", "decoder")
    return Family(
        architecture=architecture,
        keys=(
            Key("d_model", "width"),
            Key("encoder_attention_heads", "heads"),
            Key("encoder_ffn_dim", "feed_forward"),
            *(Key(f"{stack}_{theirs}", f"{stack}.{ours}") for stack in stacks for theirs, ours in sizes.items()),
            Key("max_position_embeddings", "max_length", 1024),
            Key("scale_embedding", "scale_embeddings", scaled),
        ),
        fixed={
            **fixed,
            "norm": "layer",
            "norm_epsilon": 1e-5,
            "bias": True,
            "scale_attention": True,
            "scale_output": False,
        },
        activation_key=Key("activation_function", "activation", activation),
        activations={
            "relu": ("relu", False),
            "gelu": ("gelu", False),
            "gelu_new": ("gelu_tanh", False),
            "gelu_pytorch_tanh": ("gelu_tanh", False),
            "swish": ("swish", False),
            "silu": ("swish", False),
        },
        tensors=_TENSORS,
        prefix="model.",
        ignored=tuple(f"model.{stack}.{name}" for stack in stacks for name in _IGNORED),
        token_defaults=tokens,
    )


_FAIRSEQ_TOKENS: dict[str, int | None] = {"decoder_start_token_id": 2, "eos_token_id": 2}
_LEARNED = {"positions": "learned", "position_offset": 2, "embedding_norm": True}
_SINUSOIDAL = {"positions": "sinusoidal", "embedding_norm": False}

MARIAN = _family(
    "MarianMTModel", "gelu", False, {"decoder_start_token_id": 58100, "eos_token_id": 0},
    **_SINUSOIDAL, sinusoid_layout="halves", position_offset=0, residual="post",
)  # fmt: skip
BART = _family("BartForConditionalGeneration", "gelu", False, _FAIRSEQ_TOKENS, **_LEARNED, residual="post")
MBART = _family("MBartForConditionalGeneration", "gelu", False, _FAIRSEQ_TOKENS, **_LEARNED, residual="pre")
M2M100 = _family(
    "M2M100ForConditionalGeneration", "relu", True, _FAIRSEQ_TOKENS,
    **_SINUSOIDAL, sinusoid_layout="m2m100", position_offset=2, residual="pre", output_bias=False,
)  # fmt: skip
