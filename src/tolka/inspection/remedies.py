"""Which of a run's settings to change, and to what. Several findings share a cause, and so their advice."""

from collections.abc import Mapping
from dataclasses import dataclass

from tolka.config.model import ModelConfig
from tolka.inspection.history import Run

_ENOUGH_WARM_UP, _USUAL_WARM_UP = 50, 200
_USUAL_DROPOUT = 0.3


@dataclass(frozen=True)
class Remedy:
    advice: str
    settings: Mapping[str, object]

    def __bool__(self) -> bool:
        return bool(self.advice)


def joined(*remedies: Remedy | None) -> Remedy:
    given = [each for each in remedies if each]
    settings = {name: value for each in given for name, value in each.settings.items()}
    return Remedy(" ".join(each.advice for each in given), settings)


def for_sharp_start(model: ModelConfig) -> Remedy:
    """For a new model whose scores or gradients are huge from the first step."""
    scaling = Remedy("Divide attention scores by the root of the head's width.", {"model.scale_attention": True})
    smaller = Remedy(
        f"Start the weights smaller: they are {model.init_scale:g} times as large as usual.", {"model.init_scale": 1}
    )
    return joined(None if model.scale_attention else scaling, smaller if model.init_scale > 1 else None)


def for_instability(run: Run) -> Remedy:
    """What departs from the settings that are known to be steady; or else a lower rate."""
    model, train, rate, usual = run.settings.model, run.settings.train, run.settings.peak_rate, _usual_rate(run)
    if not run.fine_tuning and (start := for_sharp_start(model)):
        return start
    warm_up = slower = None
    if train.warmup_steps < _ENOUGH_WARM_UP or (train.schedule == "linear" and train.warmup_share < 0.02):
        steps: dict[str, object] = {"train.warmup_steps": max(train.warmup_steps, _USUAL_WARM_UP)}
        share = {"train.warmup_share": 0.1} if train.warmup_share < 0.1 else {}
        warm_up = Remedy("Warm the rate up: it reaches its peak almost at once.", steps | share)
    if rate > 1.5 * usual:
        advice = f"Lower the rate: {rate:.2g} is {rate / usual:.0f} times what suits this width and optimiser."
        slower = Remedy(advice, {"train.learning_rate": usual})
    elif not warm_up:
        slower = Remedy("Halve the rate.", {"train.learning_rate": _rounded(rate / 2)})
    pre_norm = Remedy("Normalise before each block, which is far less fragile.", {"model.residual": "pre"})
    return joined(warm_up, slower, pre_norm if model.residual == "post" and not run.fine_tuning else None)


def for_small_epsilon(model: ModelConfig) -> Remedy | None:
    remedy = Remedy(f"An epsilon of {model.norm_epsilon:g} lets a norm divide by 0.", {"model.norm_epsilon": 1e-5})
    return remedy if model.norm_epsilon < 1e-12 else None


def for_overflow(run: Run) -> Remedy:
    model, train = run.settings.model, run.settings.train
    wider = Remedy(
        "float16 ends at 65,504. bfloat16 and float32 have the range, and auto takes the fastest format that has.",
        {"train.precision": "auto"},
    )
    adam = Remedy(f"An epsilon of {train.adam_epsilon:g} lets Adam divide by 0.", {"train.adam_epsilon": 1e-9})
    arithmetic = joined(
        wider if train.precision == "float16" else None,
        for_small_epsilon(model),
        adam if train.adam_epsilon < 1e-15 else None,
    )
    unusual = run.settings.peak_rate > 3 * _usual_rate(run) or (model.init_scale > 1 and not run.fine_tuning)
    return joined(arithmetic, for_instability(run) if unusual else None) or for_instability(run)


def for_overfitting(run: Run) -> Remedy:
    train = run.settings.train
    dropout = _USUAL_DROPOUT if train.dropout < _USUAL_DROPOUT else min(round(train.dropout + 0.1, 2), 0.6)
    settings = {"train.dropout": dropout, "train.dropout_ramp_epochs": 0}
    advice = f"More data helps most. Failing that, raise dropout from {train.dropout:g}, and apply it from the start."
    return joined(Remedy(advice, settings), _smoothing(run))


def for_unsteadiness(run: Run) -> Remedy:
    repeats = run.validations[-1].epochs > 3 and run.settings.train.dropout < 0.1
    dropout = Remedy("Add dropout, since the data repeats.", {"train.dropout": 0.1}) if repeats else None
    return joined(for_instability(run), dropout, _smoothing(run))


def for_underfitting(run: Run) -> Remedy:
    train, rate, usual, steps = run.settings.train, run.settings.peak_rate, _usual_rate(run), run.validations[-1].step
    if rate > 3 * usual:
        return for_instability(run)
    reached = max((each.learning_rate or 0 for each in run.samples), default=rate)
    faster = Remedy(f"Raise the rate: {rate:.2g} is far below what suits this model.", {"train.learning_rate": usual})
    sooner = Remedy("Shorten the warm-up, which outlasts the run.", {"train.warmup_steps": max(1, steps // 10)})
    lighter = Remedy(f"Lower dropout from {train.dropout:g}.", {"train.dropout": 0.1})
    return joined(
        faster if is_slow(run) else None,
        sooner if reached < rate / 3 and steps > _USUAL_WARM_UP else None,
        lighter if train.dropout > _USUAL_DROPOUT else None,
    ) or Remedy("Train for longer, in place of your --steps or --minutes.", {"train.steps": max(4 * steps, 400)})


def is_slow(run: Run) -> bool:
    return run.settings.peak_rate < _usual_rate(run) / 5


def _smoothing(run: Run) -> Remedy | None:
    remedy = Remedy("Smooth the labels, against over-confidence.", {"train.label_smoothing": 0.1})
    return remedy if run.settings.train.label_smoothing < 0.05 else None


def _usual_rate(run: Run) -> float:
    """Through the presets' rates: Muon's 0.007 at width 128, and Adam's 0.0007 at 512."""
    width = max(run.settings.model.width, 128)
    rate = 0.007 * (128 / width) ** 0.8 if run.settings.train.optimizer == "muon" else 0.0007 * 512 / width
    return _rounded(rate / 3 if run.fine_tuning else rate)


def _rounded(rate: float) -> float:
    return float(f"{rate:.1g}")
