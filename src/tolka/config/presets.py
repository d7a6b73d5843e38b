"""Named starting points, written as `--set` would take them."""

_COMPACT = {"model.residual": "pre", "model.sinusoid_layout": "m2m100", "model.position_offset": 2, "model.heads": 4}

# "Attention Is All You Need", sections 5 and 6.1. The model's own defaults are the paper's.
_PAPER = {
    "train.batch_tokens": 25_000,
    "train.optimizer": "adam",
    "train.learning_rate": None,
    "train.schedule": "inverse_sqrt",
    "train.warmup_steps": 4000,
    "train.weight_decay": 0.0,
    "train.clip_norm": None,
    "train.dropout_ramp_epochs": 0,
    "train.attention_dropout": 0.1,
    "decoding.length_penalty": "gnmt",
    "decoding.length_exponent": 0.6,
    "decoding.max_length_ratio": 1.0,
    "decoding.max_length_extra": 50,
}

PRESETS: dict[str, dict[str, object]] = {
    "tiny": {
        **_COMPACT,
        "model.encoder.layers": 4,
        "model.decoder.layers": 4,
        "model.width": 128,
        "model.feed_forward": 256,
    },
    "small": {
        **_COMPACT,
        "model.encoder.layers": 6,
        "model.decoder.layers": 3,
        "model.width": 256,
        "model.feed_forward": 1024,
        "train.batch_tokens": 4000,
        "train.learning_rate": 0.004,
    },
    "base": {
        **_PAPER,
        "train.dropout": 0.1,
        "train.steps": 100_000,
        "train.average_last": 5,
        "train.average_spacing": 0.014,  # Ten minutes of the paper's 12 hours.
    },
    "big": {
        **_PAPER,
        "model.width": 1024,
        "model.feed_forward": 4096,
        "model.heads": 16,
        "train.dropout": 0.3,
        "train.steps": 300_000,
        "train.average_last": 20,
        "train.average_spacing": 0.002,  # Ten minutes of the paper's 3.5 days.
    },
}
