"""The output folder while the work goes on: who may write to it, what is done, and how much time is left."""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec

from tolka.errors import TolkaError
from tolka.files import remove_partials, require_empty_folder
from tolka.store.folder import write_json
from tolka.store.locate import read_optional_json
from tolka.training.record import RESUME, require_same

REPORT = "compression.json"
_STATE, _LOCK = "tolka-compress.json", "lock"


class Workspace:
    def __init__(self, folder: Path, state: dict[str, Any], minutes: float | None, started: float) -> None:
        self.folder, self._state = folder, state
        self._started: float = started - state["seconds"]  # As if the work had never paused.
        self._budget = math.inf if minutes is None else 60 * minutes
        self.reserve = 0.0  # Seconds kept back for the end.

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def seconds_left(self) -> float:
        return self._budget - self.seconds - self.reserve

    def advance_to(self, seconds: float) -> None:
        self._started -= max(0.0, seconds - self.seconds)

    def once[Value](self, name: str, kind: type[Value], make: Callable[[], Value]) -> Value:
        """What `make` gave, in this call or before an interruption."""
        if name not in self._state["done"]:
            self._state["done"][name] = msgspec.to_builtins(make())
            self.save()
        return msgspec.convert(self._state["done"][name], kind)

    def holds_work(self) -> bool:
        """Whether anything here would take long to make again."""
        return any(path.stat().st_size for path in self.folder.glob("taught.*")) or any(self.folder.glob("*/"))

    def save(self) -> None:
        write_json(self.folder / _STATE, {**self._state, "seconds": self.seconds})


@contextmanager
def claim_workspace(
    output: Path, request: Mapping[str, object], resume: bool, minutes: float | None, started: float
) -> Iterator[Workspace]:
    """It is removed once `output` has its report, or if the work ends with nothing done."""
    folder = output / RESUME
    if not (folder / _STATE).is_file() and set(output.rglob("*")) not in ({folder}, {folder, folder / _LOCK}):
        require_empty_folder(output)
    created = [path for path in (output, *output.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise TolkaError(f"{output} is in use by a run that is still going; choose another output") from None
    with lock:
        if state := read_optional_json(folder / _STATE):
            if not resume:
                raise TolkaError(
                    f"{output} holds an unfinished run; continue it with --resume, or choose another output"
                )
            require_same(output, state["request"], request)
        remove_partials(output)
        workspace = Workspace(folder, state or {"request": request, "seconds": 0.0, "done": {}}, minutes, started)
        try:
            workspace.save()
            yield workspace
        finally:
            if (output / REPORT).exists() or not (workspace.holds_work() or set(output.iterdir()) != {folder}):
                shutil.rmtree(folder, ignore_errors=True)
                with suppress(OSError):  # It holds the result.
                    for path in created:
                        path.rmdir()
            else:
                workspace.save()
