"""Progress lines, which read the same in a terminal and in a log file."""

import logging
import time
from dataclasses import dataclass
from datetime import timedelta

from tolka.training.learner import Update
from tolka.training.schedule import Budget

_SECONDS_BETWEEN_LINES = 10

logger = logging.getLogger(__name__)


@dataclass
class Meter:
    """The means of the updates since it was made."""

    updates: int = 0
    tokens: int = 0
    seconds: float = 0.0
    summed_loss: float = 0.0
    summed_norms: float = 0.0

    def add(self, update: Update, seconds: float) -> None:
        self.updates += 1
        self.tokens += update.tokens
        self.seconds += seconds
        self.summed_loss += update.loss
        self.summed_norms += update.gradient_norm

    @property
    def gradient_norm(self) -> float | None:
        return self.summed_norms / self.updates if self.updates else None

    @property
    def loss(self) -> float | None:
        return self.summed_loss / self.tokens if self.tokens else None

    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens / self.seconds if self.tokens else None


class Progress:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._meter = Meter()
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES / 2

    def update(self, step: int, epochs: float, update: Update, seconds: float) -> None:
        self._meter.add(update, seconds)
        now = time.monotonic()
        if now >= self._due and self._meter.loss is not None:
            speed = f"{self._meter.tokens_per_second:,.0f} tokens/s"
            self.say(step, f"epoch {epochs:.1f}, loss {self._meter.loss:.2f}, {speed}")
            self._meter = Meter()
            self._due = now + max(_SECONDS_BETWEEN_LINES, (now - self._budget.started) / 50)

    def say(self, step: int, news: str) -> None:
        left = self._budget.seconds_left(step)
        if left is not None:
            news += f" ({timedelta(seconds=round(left))} left)"
        elif self._budget.open_ended:
            news += " (until dev stops improving)"
        logger.info("step %s: %s", f"{step:,}", news)
