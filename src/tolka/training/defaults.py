"""The settings that a run takes where the user names none. Most follow from how often it will see each pair."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tolka.backends.cpu.simd.processor import PATH
from tolka.backends.cpu_training.tape import unsupported
from tolka.config.model import ModelConfig
from tolka.config.resolve import resolve_settings
from tolka.config.training import Settings

# Tokens a second for `tiny` on one thread. Not measured, so that a command always has the same settings.
_SPEED = {"avx512-vnni": 15_000, "avx-vnni": 12_000, "avx2": 7_000, "arm-dot": 5_000, "portable": 2_000}[PATH]
_TINY_PRODUCTS = 1_310_720  # Multiplications for a token in its layers.
# A GPU's small updates all take about as long, so its batches are larger and its speed holds up to this cost.
_GPU_BATCH, _GPU_SPEED, _GPU_FREE_COST, _GPU_PASS = 4096, 200_000, 12, 32_768
_AUTOGRAD_COST = 2.5  # Of a model that the INT8 engine lacks.
_OPEN_EPOCHS, _OPEN_TOKENS = 40, 1e9  # What a run with no set end is taken to last, at most.

_SHALLOW = {"model.decoder.layers": 2}
_WIDER = {"model.width": 192, "model.feed_forward": 384, "train.learning_rate": 0.006}
_GENTLE = {"train.learning_rate": 0.002, "train.weight_decay": 0.1, "train.warmup_steps": 50}
_ADAM_FINE_TUNING = {
    "train.optimizer": "adam",
    "train.learning_rate": 3e-4,
    "train.warmup_steps": 50,
    "train.weight_decay": 0.0,
    "train.dropout": 0.1,
    "train.dropout_ramp_epochs": 0,
}


@dataclass(frozen=True)
class Facts:
    pairs: int  # Left to train on after the audit, in all directions.
    characters: int  # Of both sides of those pairs.
    minutes: float | None
    threads: int
    preset: str | None  # As the user named it.
    overrides: Mapping[str, object]  # The user's settings, the steps among them.
    start: ModelConfig | None  # Of the model that the run starts from. Its shape replaces the preset's.
    reversible: bool  # There is one direction, between two different languages.
    on_gpu: bool = False
    teacher: ModelConfig | None = None  # It reads each batch too, which costs a third of learning from it.


def choose_defaults(facts: Facts) -> tuple[str, dict[str, object]]:
    """A preset, and settings by dotted name that apply over it and under the user's own."""
    preset, changes = ("tiny", {}) if facts.start else _choose_shape(facts)
    settings = resolve_settings(preset, {**changes, **facts.overrides})
    changes = {
        **changes,
        "train.pass_tokens": max(settings.train.pass_tokens, _GPU_PASS if facts.on_gpu else 512 * facts.threads),
    }
    if preset in ("base", "big"):  # The paper's recipes stay as published.
        return preset, changes
    # Narrow models are tolka's own, whose weights have grown to suit Muon and its far higher rate.
    if facts.start and facts.start.width > 256:
        return preset, {**changes, **_ADAM_FINE_TUNING}
    gentle: Mapping[str, object] = _GENTLE if facts.start and settings.finetune.carry == "all" else {}
    if not facts.start and settings.model.residual == "post":
        # Branches as large as the stream make a deep stack's tokens all alike, and a lower rate does not rescue that.
        depth = max(settings.model.encoder.layers, settings.model.decoder.layers)
        gentle = {"model.init_scale": round(min(1.0, math.sqrt(1.5 / depth)), 2), "train.warmup_share": 0.4}
    return preset, {**changes, **_recipe(facts, settings), **gentle}


def _choose_shape(facts: Facts) -> tuple[str, Mapping[str, object]]:
    if facts.preset:
        return facts.preset, {}
    tokens = math.inf if facts.minutes is None else _tokens_in_time(facts, facts.minutes, cost=1.0)
    # `small` needs both the data to fill it and the time to get through that data several times.
    if facts.pairs >= 100_000 and tokens >= 200e6:
        return "small", {}
    if facts.minutes is None or any(name.startswith("model.") for name in facts.overrides):
        return "tiny", {}
    return "tiny", _SHALLOW if tokens < 8e6 else _WIDER if tokens >= 40e6 else {}


def _recipe(facts: Facts, settings: Settings) -> dict[str, object]:
    train, model = settings.train, facts.start or settings.model
    cost = _cost(model) + (_cost(facts.teacher) / 3 if facts.teacher else 0)
    cost *= _AUTOGRAD_COST if (facts.teacher or unsupported(model)) and not facts.on_gpu else 1
    corpus = max(1, 3 * facts.pairs + facts.characters / 12)  # Tokens a side, roughly: there is no vocabulary yet.
    limits = [] if facts.minutes is None else [_tokens_in_time(facts, facts.minutes, cost)]
    limits += [train.steps * train.batch_tokens] if train.steps else []
    tokens = min(limits, default=min(_OPEN_EPOCHS * corpus, _OPEN_TOKENS))
    epochs, batch = tokens / corpus, train.batch_tokens
    if not train.steps and "train.batch_tokens" not in facts.overrides:
        wanted = max(1500 * (tokens * cost / 3e6) ** 0.3, _GPU_BATCH if facts.on_gpu else 256 * facts.threads)
        batch = round(max(1000, min(wanted, corpus / 20, tokens / 1000)) / 100) * 100
    # Weight decay makes the weights an average of the last 1 / (rate * decay) updates.
    remembered = tokens / batch * min(0.5, 0.7 / math.sqrt(epochs))
    decay = 1 / (train.learning_rate * remembered) if train.learning_rate else train.weight_decay
    return {
        "train.batch_tokens": batch,
        "train.weight_decay": round(min(decay, 1.0 if epochs > 20 else 0.2), 3),
        "train.dropout": round(min(max(0.06 * math.log(epochs / 2), 0.0), 0.3), 2),
        "train.dropout_ramp_epochs": min(round(0.3 * epochs), 20),
        "train.reversed_share": 0.6 if facts.reversible and not facts.start and epochs >= 15 else 0.0,
        "train.consistency": 2.0 if epochs >= 60 else 0.0,
    }


def _tokens_in_time(facts: Facts, minutes: float, cost: float) -> float:
    if facts.on_gpu:
        return 60 * minutes * _GPU_SPEED / max(1, cost / _GPU_FREE_COST)
    threads = min(facts.threads, 2 * (facts.threads / 2) ** 0.8)  # The optimisers gain little from more.
    return float(60 * minutes * threads * _SPEED / cost)


def _cost(model: ModelConfig) -> float:
    """Of a token, beside `tiny`. Wider layers run nearer to the processor's peak."""
    products = sum(
        stack.layers * model.width * (attention * model.width + 2 * model.stack_feed_forward(name))
        for name, stack, attention in (("encoder", model.encoder, 4), ("decoder", model.decoder, 8))
    )
    return float((products / _TINY_PRODUCTS) ** 0.725)
