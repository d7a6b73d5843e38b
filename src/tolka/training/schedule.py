"""How far a run has got, and the learning rate and dropout that follow from it."""

import math
import time
from dataclasses import dataclass

from tolka.config.training import Settings, TrainConfig

_DECAY = 0.7  # The last share of a run, over which the linear schedule falls to 0.
_COOLDOWN = 0.3  # Steps of decay once an open-ended run stops improving, as a share of its steps until then.


@dataclass
class Budget:
    """A run ends at its deadline or after its steps, whichever it has and reaches first."""

    started: float
    deadline: float | None
    steps: int | None
    first_step_at: float = 0.0
    first_step: int = 0  # With `first_progress`, where a resumed run goes on from.
    first_progress: float = 0.0
    reserve: float = 0.0  # Seconds kept back for the last step, validation and saving.
    cooldown_from: int = 0

    @property
    def open_ended(self) -> bool:
        return self.deadline is None and self.steps is None

    def progress(self, step: int) -> float:
        """From 0 to 1 once `step` steps are done. It stays 0 while the run is open-ended."""
        by_steps = 0.0 if self.steps is None else step / self.steps
        if self.deadline is None:
            return by_steps
        available = self.deadline - self.reserve - self.first_step_at
        used = (time.monotonic() - self.first_step_at) / available if available > 0 else 1.0
        return 1.0 if used >= 1 else max(by_steps, self.first_progress + (1 - self.first_progress) * used)

    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline - self.reserve

    def seconds_left(self, step: int) -> float | None:
        now = time.monotonic()
        estimates = [] if self.deadline is None else [max(0.0, self.deadline - now)]
        if self.steps is not None and step > self.first_step:
            estimates.append((now - self.first_step_at) * (self.steps - step) / (step - self.first_step))
        return min(estimates, default=None)

    def resume(self, step: int, progress: float, seconds: float) -> None:
        """Count what was done before this command, as if the run had never paused."""
        self.first_step, self.first_progress = step, progress
        self.started -= seconds
        if self.deadline is not None:
            self.deadline -= seconds

    def cool_down(self, step: int) -> None:
        """Give an open-ended run its end."""
        self.cooldown_from, self.steps = step, step + math.ceil(_COOLDOWN * step)


def learning_rate(settings: Settings, budget: Budget, step: int) -> float:
    """The rate of the update that follows `step` finished ones."""
    train, progress, peak = settings.train, budget.progress(step), settings.peak_rate
    warmed = (step + 1) / train.warmup_steps
    if train.schedule == "inverse_sqrt":
        # The 2017 paper's width^-0.5 * min(step^-0.5, step * warmup^-1.5), hastened only to fit a deadline.
        warmed = warmed if budget.deadline is None else max(warmed, progress / train.warmup_share)
        return float(peak * min(warmed, warmed**-0.5))
    decay = 1 - budget.cooldown_from / budget.steps if budget.steps and budget.cooldown_from else _DECAY
    return float(peak * min(max(warmed, progress / train.warmup_share), 1, (1 - progress) / decay))


def dropout_rate(train: TrainConfig, epochs: float) -> float:
    """Dropout slows learning, and only pays once the data comes round again, so it rises with each epoch."""
    if not train.dropout_ramp_epochs:
        return train.dropout
    return train.dropout * min(1.0, math.floor(epochs) / train.dropout_ramp_epochs)
