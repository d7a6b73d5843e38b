"""A run's folder: who may write to it, and what the run leaves there."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import filelock
import msgspec

from tolka.config.resolve import flatten
from tolka.config.training import Settings
from tolka.errors import TolkaError
from tolka.files import remove_partials, require_empty_folder
from tolka.inspection.history import DIAGNOSTICS, LOG, SUMMARY
from tolka.store.folder import CONFIG, MODEL_FILES, write_json
from tolka.store.locate import read_json, read_optional_json

RESUME = "resume"
CHECKPOINT, DATA = f"{RESUME}/checkpoint.safetensors", f"{RESUME}/data"
_REQUEST, _LOCK = f"{RESUME}/tolka-run.json", f"{RESUME}/lock"
_EVENTS = "tensorboard"


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    steps: int
    epochs: float
    best_step: int  # Of the model that was kept.
    dev_bleu: float  # That model's, with greedy search.
    seconds: float  # With those before a resume.
    interrupted: bool
    start_bleu: float | None = None  # Of the model that fine-tuning began with.


@contextmanager
def claim_folder(folder: Path, request: Mapping[str, object], resume: bool) -> Iterator[None]:
    """Holds `folder` for the run that `request` defines. A run that ends with nothing trained leaves no trace."""
    request = msgspec.json.decode(msgspec.json.encode(request))
    if resume and finished_result(folder):
        require_same(folder, read_json(folder / SUMMARY)["request"], request)
        if not (folder / RESUME).exists():  # There is nothing to write, and the folder may be read-only by now.
            yield
            return
    elif not (folder / _REQUEST).is_file() and not _only_locked(folder):
        require_empty_folder(folder)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    (folder / RESUME).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise TolkaError(
            f"{folder} is in use by a run that is still going; stop it, or choose another output"
        ) from None
    with lock:
        _take_over(folder, request, resume)
        try:
            yield
        finally:
            if finished_result(folder):
                shutil.rmtree(folder / RESUME, ignore_errors=True)  # NFS keeps files that are still open.
            elif not _holds_work(folder):
                _remove_attempt(folder)
                shutil.rmtree(folder / RESUME, ignore_errors=True)
                with suppress(OSError):  # Someone else has put files there.
                    for path in created:
                        path.rmdir()


def finished_result(folder: Path) -> TrainingResult | None:
    """That of the run in `folder`, if it has reached its end."""
    with suppress(TolkaError, KeyError, TypeError):  # Another program's file of the same name.
        return TrainingResult(folder, **read_optional_json(folder / SUMMARY)["result"])
    return None


def require_same(folder: Path, before: Mapping[str, object], now: Mapping[str, object]) -> None:
    old, new = dict(flatten(before)), dict(flatten(now))
    changes = [
        f"{name} was {json.dumps(old.get(name))} and is now {json.dumps(new.get(name))}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    if changes:
        raise TolkaError(f"cannot resume the run in {folder}: {'; '.join(changes)}")


def require_tensorboard(settings: Settings) -> None:
    if settings.train.tensorboard and find_spec("tensorboard") is None:
        raise TolkaError("train.tensorboard needs TensorBoard: run pip install tensorboard")


def _only_locked(folder: Path) -> bool:
    """Whether a run has just begun to claim the folder, or was killed at that point."""
    return folder.is_dir() and all(
        path == folder / _LOCK or (path == folder / RESUME and path.is_dir()) or path.match(f"{RESUME}/.*.partial")
        for path in folder.rglob("*")
    )


def _holds_work(folder: Path) -> bool:
    return (folder / CHECKPOINT).exists() or (folder / CONFIG).exists()


def _take_over(folder: Path, request: Mapping[str, object], resume: bool) -> None:
    before = read_optional_json(folder / _REQUEST)
    if _holds_work(folder):
        if not resume:
            raise TolkaError(f"{folder} holds an unfinished run; continue it with --resume, or choose another output")
        if not finished_result(folder):
            require_same(folder, before, request)
    elif not resume or before != request:  # Otherwise its token data serves again.
        _remove_attempt(folder)
    remove_partials(folder)
    for path in (folder / RESUME).glob(".*"):  # safetensors has its own names for partial files.
        _remove(path)
    write_json(folder / _REQUEST, request)


def _remove_attempt(folder: Path) -> None:
    """By name, so that other files stay. So does the request, which marks what is left as a run's own."""
    state = set((folder / RESUME).iterdir()) - {folder / _REQUEST, folder / _LOCK}
    for path in [*state, *(folder / name for name in (*MODEL_FILES, LOG, SUMMARY, DIAGNOSTICS, _EVENTS))]:
        _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class RunRecord:
    """The log and the summary. The log is first cut back to `log_bytes`, its length at the checkpoint of `step`."""

    def __init__(self, folder: Path, settings: Settings, seed: int, step: int, log_bytes: int) -> None:
        self._folder, self._settings, self._seed = folder, settings, seed
        self._request = read_json(folder / _REQUEST)
        with (folder / LOG).open("ab") as log:
            self.log_bytes = log.truncate(min(log_bytes, log.tell()))
        self._events = None
        if settings.train.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._events = SummaryWriter(folder / _EVENTS, purge_step=step + 1 if step else 0)

    def log(self, step: int, **figures: object) -> None:
        line = msgspec.json.format(msgspec.json.encode({"step": step, **figures}), indent=0) + b"\n"
        with (self._folder / LOG).open("ab") as log:
            self.log_bytes += log.write(line)
        if self._events:
            for name, value in flatten(figures):
                if isinstance(value, float):
                    self._events.add_scalar(name, value, step)
            self._events.flush()

    def summarise(self, steps: int, best_step: int, result: TrainingResult | None = None) -> None:
        """With a `result`, this marks the run as finished."""
        summary: dict[str, Any] = {"steps": steps, "best_step": best_step, "seed": self._seed}
        if result:
            summary["result"] = {name: value for name, value in vars(result).items() if name != "folder"}
        write_json(self._folder / SUMMARY, {**summary, "request": self._request, "settings": self._settings})

    def close(self) -> None:
        if self._events:
            self._events.close()
