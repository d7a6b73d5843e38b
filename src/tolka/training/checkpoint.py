"""All that a run needs to go on, in one safetensors file with JSON in its header."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from tolka.config.training import Settings
from tolka.errors import TolkaError
from tolka.files import atomic_path
from tolka.store.tensors import in_row_order
from tolka.training.progress import Meter
from tolka.training.validation import DevScore

CHECKPOINT_VERSION = 1
_VERSION_KEY, _STATE_KEY = "tolka_checkpoint", "state"

type Tensors = dict[str, np.ndarray]


class RunState(msgspec.Struct):
    """A field added later needs a default, so that older checkpoints still open."""

    settings: Settings
    seed: int
    fingerprint: str
    step: int = 0  # Updates made.
    batches: int = 0  # Drawn, which includes those that were skipped.
    epochs: float = 0.0
    rate: float = 0.0
    meter: Meter = msgspec.field(default_factory=Meter)
    window: Meter = msgspec.field(default_factory=Meter)  # Since the diagnostics' last sample.
    skipped: int = 0  # In a row.
    rollbacks: int = 0

    start: DevScore | None = None
    best: DevScore | None = None
    best_step: int = 0
    stale: int = 0
    validated_step: int = 0
    validated_progress: float = 0.0
    validated_epochs: float = 0.0
    validation_seconds: float = 0.0  # Of the latest.
    validating_seconds: float = 0.0  # Of all.

    # These are copied from their owners when a checkpoint is saved.
    progress: float = 0.0
    seconds: float = 0.0
    cooldown_from: int = 0
    dev_pairs: int | None = None
    average_due: list[float] = []
    average_count: int = 0
    log_bytes: int = 0


@dataclass(frozen=True)
class Checkpoint:
    state: RunState
    tensors: dict[str, Tensors]  # By group.


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = {_VERSION_KEY: str(CHECKPOINT_VERSION), _STATE_KEY: msgspec.json.encode(checkpoint.state).decode()}
    tensors = {
        f"{group}/{name}": tensor for group, members in checkpoint.tensors.items() for name, tensor in members.items()
    }
    try:
        with atomic_path(path) as partial:
            safetensors.numpy.save_file(in_row_order(tensors), partial, header)
    except SafetensorError as error:
        raise OSError(str(error)) from error


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, framework="numpy", backend="pread") as file:
            header = file.metadata() or {}
            if header[_VERSION_KEY] != str(CHECKPOINT_VERSION):
                raise TolkaError(
                    f"{path} is in format {header[_VERSION_KEY]}, but this tolka reads format {CHECKPOINT_VERSION};"
                    " upgrade tolka"
                )
            checkpoint = Checkpoint(msgspec.json.decode(header[_STATE_KEY], type=RunState), {})
            for key in file.keys():  # noqa: SIM118  (it is no dict)
                group, _, name = key.partition("/")
                checkpoint.tensors.setdefault(group, {})[name] = file.get_tensor(key)
    except (SafetensorError, KeyError, msgspec.DecodeError) as error:
        raise TolkaError(f"{path} is damaged or cut short ({error}); remove it to start the run again") from error
    return checkpoint
