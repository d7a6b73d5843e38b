"""When to validate and to save, and how much of a timed run to keep back for its end."""

import math
import time

from tolka.config.training import TrainConfig
from tolka.training.checkpoint import RunState
from tolka.training.schedule import Budget

_VALIDATIONS = 10  # In a run of known length.
_VALIDATION_SHARE = 0.03  # Of a timed run, for all of them.
_SCORING_SHARE = 0.005  # Of a timed run, for scoring the dev pairs once.
_STEPS_BETWEEN_VALIDATIONS = (300, 2000)  # An open-ended run validates once an epoch, within these bounds.
_CHECKPOINT_SHARE = 0.02
_MARGIN = 1.5  # For a last validation that is slower than the one before.
_EXIT_SECONDS = 1.5
_SAVED_PARAMETERS_A_SECOND = 25e6


class Pacing:
    """Unless the run is timed, the clock decides nothing but when checkpoints are saved."""

    def __init__(
        self, config: TrainConfig, budget: Budget, state: RunState, parameters: int, alone: bool = True
    ) -> None:
        self._config, self._budget, self._state = config, budget, state
        self._duration = math.inf if budget.deadline is None else budget.deadline - budget.started
        self._endings = 2 if config.average_last > 1 else 1
        self._saving = parameters / _SAVED_PARAMETERS_A_SECOND
        self._checkpoint_at = math.inf
        self._unbroken = min(1.0, config.pass_tokens / config.batch_tokens) if alone else 1.0  # Of an update.
        self.allowance = _SCORING_SHARE * self._duration

    def begin(self) -> None:
        self._budget.first_step_at = time.monotonic()
        self.saved(self._budget.first_step_at)
        self.updated(0.0)

    def updated(self, seconds: float) -> None:
        """Time may run out just as a pass begins, and a pass cannot be cut short. Nor can an update of ranks."""
        if self._budget.deadline is not None:
            validation = _MARGIN * (self._state.validation_seconds or self.allowance) + self._saving
            self._budget.reserve = seconds * self._unbroken + self._endings * validation + _EXIT_SECONDS

    def validated(self, started: float) -> None:
        self._state.validation_seconds = time.monotonic() - started
        self._state.validating_seconds += self._state.validation_seconds

    def saved(self, started: float) -> None:
        now = time.monotonic()
        self._checkpoint_at = now + max(60 * self._config.checkpoint_minutes, (now - started) / _CHECKPOINT_SHARE)

    def checkpoint_is_due(self) -> bool:
        """Not if saving it, at up to 5 times the model's size, might run into the time kept back."""
        now, budget = time.monotonic(), self._budget
        spare = math.inf if budget.deadline is None else budget.deadline - budget.reserve - now
        return now >= self._checkpoint_at and spare > 5 * self._saving

    def validation_is_due(self, progress: float) -> bool:
        state, (fewest, most) = self._state, _STEPS_BETWEEN_VALIDATIONS
        steps, gap = state.step - state.validated_step, progress - state.validated_progress
        if not steps or progress >= 1:
            return steps > 0
        if self._config.validate_every:
            return steps >= self._config.validate_every
        if self._budget.open_ended:
            return steps >= most or (steps >= fewest and state.epochs - state.validated_epochs >= 1)
        if progress > 1 - 0.5 / _VALIDATIONS and steps < most:  # The final one is near.
            return False
        ready = steps >= 50 if self._budget.deadline is None else gap >= self._affordable_gap()
        return ready and (steps >= most or gap >= 1 / _VALIDATIONS)

    def _affordable_gap(self) -> float:
        """The progress between validations that spreads what is left of their share evenly."""
        state = self._state
        if not state.validation_seconds:  # The first one shows what they cost.
            return 0.0
        left = (_VALIDATION_SHARE * self._duration - state.validating_seconds) // state.validation_seconds
        return (1 - state.validated_progress) / (max(0.0, left - self._endings) + 1)
