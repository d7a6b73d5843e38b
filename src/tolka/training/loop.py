"""The training loop: update, validate, keep the best, and save the way back."""

import logging
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec

from tolka.errors import TolkaError
from tolka.model.parts import Weights
from tolka.store.folder import write_folder
from tolka.store.stored import StoredModel
from tolka.training.averaging import CheckpointAverage
from tolka.training.checkpoint import Checkpoint, RunState, Tensors, load_checkpoint, save_checkpoint
from tolka.training.diagnostics import Diagnostics
from tolka.training.learner import Learner
from tolka.training.pacing import Pacing
from tolka.training.prepared import Prepared
from tolka.training.process import current_device, stop_requests, torch_setup
from tolka.training.progress import Meter, Progress
from tolka.training.ranks import LeadingLearner
from tolka.training.record import (
    CHECKPOINT,
    RunRecord,
    TrainingResult,
    require_same,
)
from tolka.training.schedule import Budget, dropout_rate, learning_rate
from tolka.training.team import Team
from tolka.training.validation import DevScore, Validator
from tolka.training.warm_up import load_kernels

_SKIPS_BEFORE_ROLLBACK = 5
_ROLLBACKS = 3  # Each halves the learning rate.

logger = logging.getLogger(__name__)


def run(
    prepared: Prepared,
    budget: Budget,
    folder: Path,
    seed: int,
    threads: int,
    resume: bool,
    device: str,
    team: Team | None,
) -> TrainingResult:
    """`folder` must be held with `claim_folder`. Of a `team`, only the leader comes here."""
    if device == "cpu":
        load_kernels(prepared, threads)
    with torch_setup(seed, threads, prepared.settings.frugal), current_device(device):
        trainer = _Trainer(
            prepared, budget, folder, threads, _starting_point(prepared, folder, seed, resume), device, team
        )
        with closing(trainer.record), stop_requests(team.stop if team else None) as stop:
            return trainer.train(stop)


def _starting_point(prepared: Prepared, folder: Path, seed: int, resume: bool) -> Checkpoint:
    fresh = RunState(prepared.settings, seed, prepared.fingerprint)
    if not resume or not (folder / CHECKPOINT).exists():
        return Checkpoint(fresh, {})
    checkpoint = load_checkpoint(folder / CHECKPOINT)
    require_same(
        folder, *({**msgspec.to_builtins(each.settings), "seed": each.seed} for each in (checkpoint.state, fresh))
    )
    if checkpoint.state.fingerprint != fresh.fingerprint:
        raise TolkaError(f"cannot resume the run in {folder}: its training data has changed")
    return checkpoint


class _Trainer:
    def __init__(
        self,
        prepared: Prepared,
        budget: Budget,
        folder: Path,
        threads: int,
        checkpoint: Checkpoint,
        device: str,
        team: Team | None,
    ) -> None:
        self._prepared, self._settings, self._budget, self._folder = prepared, prepared.settings, budget, folder
        state, train = checkpoint.state, self._settings.train
        self._state = state
        self._learner = (
            LeadingLearner(prepared, device, team)
            if team
            else Learner(prepared.model, self._settings, prepared.first_new_rows, device)
        )
        self._batches = prepared.batches(state.seed, state.batches)
        self._average = CheckpointAverage(train.average_last, train.average_spacing)
        self._pacing = Pacing(train, budget, state, self._learner.parameter_count, alone=team is None)
        self._validator = Validator(prepared, self._learner, threads, self._pacing.allowance, state.dev_pairs, device)
        self._progress = Progress(budget)
        self._describe(f"{threads} threads" if device == "cpu" else device, team)
        # The learner at the best validation, or else at the start. It gives the best model again, and rollbacks.
        self._good = checkpoint.tensors.get("good") or self._without_optimizers()
        if checkpoint.tensors:
            self._restore(checkpoint.tensors)
        self.record = RunRecord(folder, self._settings, state.seed, state.step, state.log_bytes)
        self._diagnostics = Diagnostics(prepared, self._learner, folder, state)

    def train(self, stop: threading.Event) -> TrainingResult:
        self._begin()
        while True:
            self._update()
            progress = self._budget.progress(self._state.step)
            if self._average.is_due(progress):
                self._average.add(progress, self._learner.weights())
            if self._pacing.validation_is_due(progress):
                self._validate(progress)
            if progress >= 1:
                return self._finish()
            if stop.is_set():
                return self._interrupt()
            if self._pacing.checkpoint_is_due():
                self._save()

    def _describe(self, hardware: str, team: Team | None) -> None:
        total, trained = self._learner.parameter_count, self._learner.trained_count
        logger.info(
            "training %s parameters on %s pairs, with %s pieces, in %s on %s",
            f"{total:,}" if trained == total else f"{trained:,} of {total:,}",
            f"{len(self._prepared.train):,}",
            f"{self._prepared.model.target_tokenizer.size:,}",
            self._learner.precision,
            f"{team.size} ranks, the first on {hardware}" if team and team.size > 1 else hardware,
        )

    def _begin(self) -> None:
        state, budget, started = self._state, self._budget, time.monotonic()
        if self._prepared.model.weights and not state.batches:
            if score := self._score(self._learner.weights()):
                state.start = score
                self._report(score, kept=False)
                self._pacing.validated(started + self._validator.loading_kernels)
        elif budget.deadline is not None:  # Compiling the kernels must not be left for the last seconds.
            self._validator.load(self._model(self._learner.weights()))
            state.validating_seconds += time.monotonic() - started
        self._pacing.begin()
        if budget.out_of_time() and not state.batches:
            needed = (budget.first_step_at - budget.started + budget.reserve) / 60
            raise TolkaError(f"no time is left to train: preparing and saving alone take {needed:.2f} minutes")

    def _update(self) -> None:
        state, train, started = self._state, self._settings.train, time.monotonic()
        dropout = dropout_rate(train, state.epochs)
        state.rate = learning_rate(self._settings, self._budget, state.step) / 2**state.rollbacks
        state.epochs, batch = next(self._batches)
        state.batches += 1
        early = self._budget.progress(state.step) < train.reversed_share
        batch, consistency = (batch.half_reversed(), 0.0) if early else (batch, train.consistency if dropout else 0.0)
        update = self._learner.update(batch, state.rate, dropout, self._budget.out_of_time, consistency)
        seconds = time.monotonic() - started
        self._pacing.updated(seconds)
        if update.broken is None:
            state.step, state.skipped = state.step + 1, 0
            state.meter.add(update, seconds)
            self._progress.update(state.step, state.epochs, update, seconds)
            self._diagnostics.updated(update)
            return
        state.skipped += 1
        self._diagnostics.updated(update)
        fault = f"the gradient is not finite in {update.broken}"
        if state.skipped == 1:
            logger.warning("step %s: %s; skipping the batch", f"{state.step:,}", fault)
        if state.skipped == _SKIPS_BEFORE_ROLLBACK:
            self._roll_back(fault)

    def _roll_back(self, fault: str) -> None:
        """The batches and the schedule go on. The optimisers start anew: their momentum points at the trouble."""
        state, train = self._state, self._settings.train
        if state.rollbacks == _ROLLBACKS:
            raise self._give_up(f"{fault}, even at 1/{2**_ROLLBACKS} of the rate")
        logger.warning(
            "step %s: %s; going back to the weights of step %s, at half the learning rate",
            f"{state.step:,}",
            fault,
            f"{state.best_step:,}",
        )
        self._learner.restore(self._good)
        self._average = CheckpointAverage(train.average_last, train.average_spacing)
        state.rollbacks, state.skipped = state.rollbacks + 1, 0

    def _give_up(self, fault: str) -> TolkaError:
        narrow = self._learner.precision == "float16"
        message = f"training diverged: {fault}; {'set train.precision=auto, or ' * narrow}lower train.learning_rate"
        if self._state.best:
            return TolkaError(f"{message}. The model of step {self._state.best_step:,} is in {self._folder}")
        (self._folder / CHECKPOINT).unlink(missing_ok=True)  # It leads nowhere, and would block the corrected command.
        return TolkaError(message)

    def _validate(self, progress: float) -> None:
        state, started, weights = self._state, time.monotonic(), self._learner.weights()
        state.validated_step, state.validated_progress, state.validated_epochs = state.step, progress, state.epochs
        if (score := self._score(weights)) is None:
            self._diagnostics.examine()
            self._roll_back("the dev loss is not finite")
            return
        state.stale = 0 if state.best is None or score.bleu > state.best.bleu + 0.1 else state.stale + 1
        if self._consider(weights, score) and progress < 1:
            self._good = self._without_optimizers()
        if self._budget.open_ended and state.stale >= self._settings.train.patience:
            self._budget.cool_down(state.step)
        self._pacing.validated(started)

    def _finish(self) -> TrainingResult:
        self._diagnostics.examine()
        if self._average.count > 1 and (score := self._score(mean := self._average.mean())):
            self._consider(mean, score, self._average.count)
        result, start = self._result(interrupted=False), self._state.start
        if start and result.dev_bleu < start.bleu:
            logger.warning(
                "the new model is worse on dev than the one it started from: BLEU %.2f against %.2f",
                result.dev_bleu,
                start.bleu,
            )
        self.record.summarise(result.steps, result.best_step, result)
        return result

    def _interrupt(self) -> TrainingResult:
        """The checkpoint comes first, so a resumed run knows nothing of the validation that follows."""
        self._save()
        if self._state.step > self._state.validated_step and (score := self._score(weights := self._learner.weights())):
            self._consider(weights, score)
        logger.info("stopped at step %s; the same command with --resume goes on", f"{self._state.step:,}")
        return self._result(interrupted=True)

    def _result(self, interrupted: bool) -> TrainingResult:
        state, seconds = self._state, time.monotonic() - self._budget.started
        if state.best is None:
            raise self._give_up("no update gave a model with a finite loss")
        start_bleu = state.start.bleu if state.start else None
        return TrainingResult(
            self._folder, state.step, state.epochs, state.best_step, state.best.bleu, seconds, interrupted, start_bleu
        )

    def _model(self, weights: Weights) -> StoredModel:
        return replace(self._prepared.model, weights=weights, folder=None, identity=None)

    def _score(self, weights: Weights) -> DevScore | None:
        with self._learner.weighing(weights):
            return self._validator.score(self._model(weights))

    def _consider(self, weights: Weights, score: DevScore, averaged: int = 1) -> bool:
        """Keeps these weights if they are the best so far, and says whether they were."""
        state = self._state
        if kept := score.beats(state.best):
            write_folder(self._folder, self._model(weights))
            state.best, state.best_step = score, state.step
        self._report(score, kept, averaged)
        return kept

    def _report(self, score: DevScore, kept: bool, averaged: int = 1) -> None:
        state = self._state
        self.record.log(
            state.step,
            epochs=state.epochs,
            seconds=time.monotonic() - self._budget.started,
            learning_rate=state.rate,
            loss=state.meter.loss,
            gradient_norm=state.meter.gradient_norm,
            tokens_per_second=state.meter.tokens_per_second,
            dev_bleu=score.bleu,
            dev_bleu_by_direction=score.by_direction,
            dev_cross_entropy=score.cross_entropy,
            averaged=averaged,
            kept=kept,
        )
        self.record.summarise(state.step, state.best_step)
        state.meter = Meter()
        subject = f"mean of {averaged} checkpoints, " if averaged > 1 else "" if state.step else "starting model, "
        parts = ", ".join(f"{direction} {bleu:.2f}" for direction, bleu in score.by_direction.items())
        bleu = f"{score.bleu:.2f}" + (f" ({parts})" if len(score.by_direction) > 1 else "")
        news = f"{subject}dev BLEU {bleu}, cross-entropy {score.cross_entropy:.3f}"
        self._progress.say(state.step, news + (", saved" if kept else ""))

    def _without_optimizers(self) -> Tensors:
        return {name: value for name, value in self._learner.state().items() if not name.startswith("optimizer/")}

    def _save(self) -> None:
        budget, started = self._budget, time.monotonic()
        state = msgspec.structs.replace(
            self._state,
            progress=budget.progress(self._state.step),
            seconds=started - budget.started,
            cooldown_from=budget.cooldown_from,
            dev_pairs=self._validator.pairs,
            average_due=self._average.due,
            average_count=self._average.count,
            log_bytes=self.record.log_bytes,
        )
        tensors = {"learner": self._learner.state(), "good": self._good, "average": self._average.sums}
        try:
            save_checkpoint(self._folder / CHECKPOINT, Checkpoint(state, tensors))
        except OSError as error:  # The model is several times smaller, so the run may still end well.
            logger.warning("cannot save a checkpoint, so a resume would go further back: %s", error)
        self._pacing.saved(started)

    def _restore(self, tensors: dict[str, Tensors]) -> None:
        state, average = self._state, self._average
        logger.info("resuming at step %s", f"{state.step:,}")
        self._budget.resume(state.step, state.progress, state.seconds)
        if state.cooldown_from:
            self._budget.cool_down(state.cooldown_from)
        average.due, average.count, average.sums = state.average_due, state.average_count, tensors.get("average", {})
        if state.best:  # The folder may hold a model from after the checkpoint.
            self._learner.restore(self._good)
            write_folder(self._folder, self._model(self._learner.weights()))
        self._learner.restore(tensors["learner"])
