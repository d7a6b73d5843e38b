"""The settings that a run takes where the user names none."""

from dataclasses import dataclass

from tolka.config.model import ModelConfig

_FINE_TUNING: dict[str, object] = {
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
    characters: int  # Of both sides of the text, which counts once even if it serves both directions.
    minutes: float | None
    steps: int | None
    threads: int
    preset: str | None  # As the user named it.
    start: ModelConfig | None  # Of the model that the run starts from. Its shape replaces the preset's.


def choose_defaults(facts: Facts) -> tuple[str, dict[str, object]]:
    """A preset, and settings by dotted name that apply over it and under the user's own."""
    if facts.start:
        return "tiny", dict(_FINE_TUNING)
    # `small` needs both the data to fill it and the time to get through that data several times.
    large = facts.pairs >= 100_000 and (facts.minutes is None or facts.minutes * facts.threads >= 240)
    return facts.preset or ("small" if large else "tiny"), {}
