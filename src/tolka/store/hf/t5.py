"""T5 and flan-T5."""

from tolka.store.hf.family import Family, Key

_SELF, _CROSS = "{stack}.block.{depth}.layer.0", "{stack}.block.{depth}.layer.1"
_FEED_FORWARD = "{stack}.block.{depth}.layer.{sublayers}"

T5 = Family(
    architecture="T5ForConditionalGeneration",
    keys=(
        Key("d_model", "width"),
        Key("d_ff", "feed_forward"),
        Key("num_heads", "heads"),
        Key("d_kv", "head_width"),
        Key("num_layers", "encoder.layers"),
        Key("num_layers", "decoder.layers"),
        Key("num_decoder_layers", "decoder.layers", None),
        Key("relative_attention_num_buckets", "relative_buckets", 32),
        Key("relative_attention_max_distance", "relative_distance", 128),
        Key("n_positions", "max_length", 512),
        Key("layer_norm_epsilon", "norm_epsilon", 1e-6),
        # transformers 4 scales the decoder's output if the config asks for tying. Version 5 has a key for it.
        Key("tie_word_embeddings", "scale_output", True),
        Key("scale_decoder_outputs", "scale_output", None),
    ),
    fixed={
        "positions": "t5",
        "norm": "rms",
        "residual": "pre",
        "embedding_norm": False,
        "bias": False,
        "output_bias": False,
        "scale_embeddings": False,
        "scale_attention": False,
    },
    activation_key=Key("feed_forward_proj", "activation", "relu"),
    activations={
        "relu": ("relu", False),
        "gelu": ("gelu", False),
        "gelu_new": ("gelu_tanh", False),
        "silu": ("swish", False),
        "gated-relu": ("relu", True),
        "gated-gelu": ("gelu_tanh", True),
        "gated-silu": ("swish", True),
    },
    tensors={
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
        "gated feed_forward.hidden.weight": [f"{_FEED_FORWARD}.DenseReluDense.wi_0.weight"],
        "feed_forward.gate.weight": [f"{_FEED_FORWARD}.DenseReluDense.wi_1.weight"],
        "feed_forward.out.weight": [f"{_FEED_FORWARD}.DenseReluDense.wo.weight"],
        "feed_forward.norm.gain": [f"{_FEED_FORWARD}.layer_norm.weight"],
    },
    prefix="",
    # The first releases stored this table, but no T5 uses it.
    ignored=("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",),
    token_defaults={"decoder_start_token_id": 0, "eos_token_id": 1},
)
