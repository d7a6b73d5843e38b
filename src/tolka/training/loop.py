"""The training loop: update, validate, keep the best."""

import logging
import math
import threading
import time
from pathlib import Path

import torch

from tolka.backends.torch.module import TransformerModule
from tolka.data.batches import training_batches
from tolka.errors import TolkaError
from tolka.model.assembly import assemble
from tolka.training.averaging import CheckpointAverage
from tolka.training.learner import Learner
from tolka.training.preparation import Prepared
from tolka.training.process import stop_requests, torch_setup
from tolka.training.progress import Meter, Progress
from tolka.training.record import RunRecord, TrainingResult
from tolka.training.schedule import Budget, dropout_rate, learning_rate
from tolka.training.validation import DevScore, Validator

_VALIDATIONS = 10  # In a run of known length.
_VALIDATION_SHARE = 0.02  # Of a timed run, for one rehearsed validation. Real ones are several times quicker.
_STEPS_BETWEEN_VALIDATIONS = (300, 2000)  # An open-ended run validates once an epoch, within these bounds.
_EXIT_SECONDS = 1.0
_SAVED_PARAMETERS_A_SECOND = 25e6

logger = logging.getLogger(__name__)


def run(prepared: Prepared, budget: Budget, folder: Path, seed: int, threads: int) -> TrainingResult:
    with torch_setup(seed, threads):
        trainer = _Trainer(prepared, budget, RunRecord(folder, prepared.settings, seed), seed, threads)
        with stop_requests() as stop:
            return trainer.train(stop)


class _Trainer:
    def __init__(self, prepared: Prepared, budget: Budget, record: RunRecord, seed: int, threads: int) -> None:
        self._settings, self._budget, self._record = prepared.settings, budget, record
        train = self._settings.train
        self._module = TransformerModule(assemble(prepared.manifest.model))
        self._learner = Learner(self._module, train, prepared.manifest.tokens.start)
        self._validator = Validator(prepared, self._learner, threads)
        self._batches = training_batches(prepared.train, train.batch_tokens, seed)
        self._average = CheckpointAverage(train.average_last, train.average_spacing)
        self._step, self._epochs, self._rate = 0, 0.0, 0.0
        self._best, self._best_step, self._stale = DevScore(-1, math.inf), 0, 0
        self._validated_step, self._validated_progress, self._validated_epochs = 0, 0.0, 0.0
        self._meter = Meter()
        parameters = sum(each.numel() for each in self._module.parameters())
        logger.info(
            "training %s parameters on %s pairs, with %s pieces, in %s on %d threads",
            f"{parameters:,}",
            f"{len(prepared.train):,}",
            f"{prepared.tokenizer.size:,}",
            str(self._learner.dtype).removeprefix("torch."),
            threads,
        )
        if budget.deadline is not None:
            validation = self._validator.fit_into(_VALIDATION_SHARE * (budget.deadline - budget.started))
            endings = 2 if train.average_last > 1 else 1
            budget.reserve = _EXIT_SECONDS + endings * (validation + parameters / _SAVED_PARAMETERS_A_SECOND)
        budget.first_step_at = time.monotonic()
        self._progress = Progress(budget)

    def train(self, stop: threading.Event) -> TrainingResult:
        if self._budget.out_of_time():
            needed = (self._budget.first_step_at - self._budget.started + self._budget.reserve) / 60
            raise TolkaError(f"no time is left to train: preparing and saving alone take {needed:.2f} minutes")
        finished = False
        while not finished:
            self._update(stop)
            progress = self._budget.progress(self._step)
            finished = progress >= 1 or stop.is_set()
            if self._average.is_due(progress):
                self._average.add(progress, self._module.weights())
            if finished or self._validation_is_due(progress):
                self._validate()
                self._validated_step, self._validated_epochs = self._step, self._epochs
                self._validated_progress = progress
                if self._budget.open_ended and self._stale >= self._settings.train.patience:
                    self._budget.cool_down(self._step)
        if self._average.count > 1 and not stop.is_set():
            self._module.load_state_dict({name: torch.tensor(mean) for name, mean in self._average.mean().items()})
            self._validate(averaged=self._average.count)
        seconds = time.monotonic() - self._budget.started
        return TrainingResult(
            self._record.folder, self._step, self._epochs, self._best_step, self._best.bleu, seconds, stop.is_set()
        )

    def _update(self, stop: threading.Event) -> None:
        started = time.monotonic()
        dropout = dropout_rate(self._settings.train, self._epochs)
        self._rate = learning_rate(self._settings, self._budget, self._step)
        self._epochs, batch = next(self._batches)
        loss, tokens = self._learner.update(
            batch, self._rate, dropout, hurry=lambda: stop.is_set() or self._budget.out_of_time()
        )
        self._step += 1
        seconds = time.monotonic() - started
        self._meter.add(loss, tokens, seconds)
        self._progress.update(self._step, self._epochs, loss, tokens, seconds)

    def _validation_is_due(self, progress: float) -> bool:
        steps, (fewest, most) = self._step - self._validated_step, _STEPS_BETWEEN_VALIDATIONS
        if self._settings.train.validate_every:
            return steps >= self._settings.train.validate_every
        if self._budget.open_ended:
            return steps >= most or (steps >= fewest and self._epochs - self._validated_epochs >= 1)
        if progress > 1 - 0.5 / _VALIDATIONS and steps < most:  # The final one is near.
            return False
        return steps >= most or (steps >= 50 and progress - self._validated_progress >= 1 / _VALIDATIONS)

    def _validate(self, averaged: int = 1) -> None:
        score = self._validator.score()
        improved = score.beats(self._best)
        self._stale = 0 if score.bleu > self._best.bleu + 0.1 else self._stale + 1
        if improved:
            self._best, self._best_step = score, self._step
            self._record.keep(self._validator.model())
        self._record.log(
            self._step,
            self._best_step,
            epochs=self._epochs,
            seconds=time.monotonic() - self._budget.started,
            learning_rate=self._rate,
            loss=self._meter.loss,
            tokens_per_second=self._meter.tokens_per_second,
            dev_bleu=score.bleu,
            dev_cross_entropy=score.cross_entropy,
            averaged=averaged,
            kept=improved,
        )
        self._meter = Meter()
        subject = f"mean of {averaged} checkpoints, " if averaged > 1 else ""
        news = f"{subject}dev BLEU {score.bleu:.2f}, cross-entropy {score.cross_entropy:.3f}"
        self._progress.say(self._step, news + (", saved" if improved else ""))
