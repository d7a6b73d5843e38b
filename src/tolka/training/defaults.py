"""The settings that a run takes where the user names none. Most follow from how often it will see each pair."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tolka.backends.cpu.simd.processor import PATH
from tolka.config.model import ModelConfig
from tolka.config.resolve import resolve_settings

_GENTLE = {"train.learning_rate": 0.002, "train.weight_decay": 0.1, "train.warmup_steps": 50}
_ADAM_FINE_TUNING: dict[str, object] = {
    "train.optimizer": "adam",
    "train.learning_rate": 3e-4,
    "train.warmup_steps": 50,
    "train.weight_decay": 0.0,
    "train.dropout": 0.1,
    "train.dropout_ramp_epochs": 0,
}

# Tokens a second for `tiny` on one thread. Not measured, so that a command always has the same settings.
_SPEED = {"avx512-vnni": 15_000, "avx-vnni": 12_000, "avx2": 7_000, "arm-dot": 5_000, "portable": 2_000}[PATH]
_OPEN_EPOCHS, _OPEN_TOKENS = 40, 1e9  # What a run with no set end is taken to last, at most.


@dataclass(frozen=True)
class Facts:
    pairs: int  # Left to train on after the audit, in all directions.
    characters: int  # Of both sides of those pairs.
    minutes: float | None
    steps: int | None
    batch_tokens: int  # The user's or the preset's, which a run of so many steps keeps.
    threads: int
    preset: str | None  # As the user named it.
    start: ModelConfig | None  # Of the model that the run starts from. Its shape replaces the preset's.
    carries_all: bool  # Of that model.
    reversible: bool  # There is one direction, between two different languages.


class _Shape(NamedTuple):
    preset: str
    changes: dict[str, object]
    cost: float  # Of a token, beside `tiny`.


_TINY, _SMALL = _Shape("tiny", {}, 1.0), _Shape("small", {}, 4.0)
_SHALLOW = _Shape("tiny", {"model.decoder.layers": 2}, 0.8)
_WIDER = _Shape("tiny", {"model.width": 192, "model.feed_forward": 384, "train.learning_rate": 0.006}, 1.8)


def choose_defaults(facts: Facts) -> tuple[str, dict[str, object]]:
    """A preset, and settings by dotted name that apply over it and under the user's own."""
    if facts.start:
        return "tiny", _fine_tuning(facts, facts.start)
    if facts.preset not in (None, "tiny", "small"):  # The paper's recipes stay as published.
        return facts.preset, {}
    shape = _choose_shape(facts)
    return shape.preset, shape.changes | _recipe(facts, shape)


def _fine_tuning(facts: Facts, start: ModelConfig) -> dict[str, object]:
    """Narrow models are tolka's own, whose weights have grown to suit Muon and its far higher rate."""
    if start.width > 256:
        return dict(_ADAM_FINE_TUNING)
    recipe = _recipe(facts, _Shape("tiny", {}, (start.width / 128) ** 2)) | {"train.reversed_share": 0.0}
    return recipe | _GENTLE if facts.carries_all else recipe


def _choose_shape(facts: Facts) -> _Shape:
    if facts.preset:
        return _TINY if facts.preset == "tiny" else _SMALL
    tokens = _planned_tokens(facts, _TINY)
    # `small` needs both the data to fill it and the time to get through that data several times.
    if facts.pairs >= 100_000 and (facts.minutes is None or tokens >= 200e6):
        return _SMALL
    if facts.minutes is None:
        return _TINY
    return _SHALLOW if tokens < 8e6 else _TINY if tokens < 40e6 else _WIDER


def _recipe(facts: Facts, shape: _Shape) -> dict[str, object]:
    tokens = _planned_tokens(facts, shape)
    epochs, rate = (
        tokens / _corpus_tokens(facts),
        resolve_settings(shape.preset, shape.changes).train.learning_rate or 0,
    )
    batch = facts.batch_tokens
    if facts.steps is None:
        batch = round(max(1000, 256 * facts.threads, 1500 * (tokens * shape.cost / 3e6) ** 0.3) / 100) * 100
    # Weight decay makes the weights an average of the last 1 / (rate * decay) updates.
    remembered = tokens / batch * min(0.5, 0.7 / math.sqrt(epochs))
    return {
        "train.batch_tokens": batch,
        "train.pass_tokens": max(4096, 512 * facts.threads),
        "train.weight_decay": round(min(1 / (rate * remembered), 1.0 if epochs > 20 else 0.2), 3),
        "train.dropout": round(min(max(0.06 * math.log(epochs / 2), 0.0), 0.3), 2),
        "train.dropout_ramp_epochs": min(round(0.3 * epochs), 20),
        "train.reversed_share": 0.6 if facts.reversible and epochs >= 15 else 0.0,
        "train.consistency": 2.0 if epochs >= 60 else 0.0,
    }


def _planned_tokens(facts: Facts, shape: _Shape) -> float:
    if facts.steps is not None:
        return facts.steps * facts.batch_tokens
    if facts.minutes is not None:
        return 60 * facts.minutes * facts.threads * _SPEED / shape.cost
    return min(_OPEN_EPOCHS * _corpus_tokens(facts), _OPEN_TOKENS)


def _corpus_tokens(facts: Facts) -> float:
    """On one side, roughly: the vocabulary is not learned yet."""
    return max(1, 3 * facts.pairs + facts.characters / 12)
