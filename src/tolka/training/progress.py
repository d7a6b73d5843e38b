"""Progress lines, which read the same in a terminal and in a log file."""

import logging
import time
from datetime import timedelta

from tolka.training.schedule import Budget

_SECONDS_BETWEEN_LINES = 10

logger = logging.getLogger(__name__)


class Meter:
    """The loss and speed of the updates since it was made."""

    def __init__(self) -> None:
        self._loss, self._tokens, self._seconds = 0.0, 0, 0.0

    def add(self, loss: float, tokens: int, seconds: float) -> None:
        self._loss, self._tokens, self._seconds = self._loss + loss, self._tokens + tokens, self._seconds + seconds

    @property
    def loss(self) -> float | None:
        return self._loss / self._tokens if self._tokens else None

    @property
    def tokens_per_second(self) -> float | None:
        return self._tokens / self._seconds if self._tokens else None


class Progress:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._meter = Meter()
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES / 2

    def update(self, step: int, epochs: float, loss: float, tokens: int, seconds: float) -> None:
        self._meter.add(loss, tokens, seconds)
        now = time.monotonic()
        if now >= self._due and self._meter.loss is not None:
            speed = f"{self._meter.tokens_per_second:,.0f} tokens/s"
            self.say(step, f"epoch {epochs:.1f}, loss {self._meter.loss:.2f}, {speed}")
            self._meter = Meter()
            self._due = now + max(_SECONDS_BETWEEN_LINES, (now - self._budget.started) / 50)

    def say(self, step: int, news: str) -> None:
        left = self._budget.seconds_left(step)
        outlook = "until dev stops improving" if left is None else f"{timedelta(seconds=round(left))} left"
        logger.info("step %s: %s (%s)", f"{step:,}", news, outlook)
