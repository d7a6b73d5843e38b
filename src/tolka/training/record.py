"""What a run leaves in its folder: the best model, the settings and the log."""

import json
from dataclasses import dataclass
from pathlib import Path

from tolka.config.training import Settings
from tolka.files import write_atomically
from tolka.store.folder import write_folder, write_json
from tolka.store.stored import StoredModel


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    steps: int
    epochs: float
    best_step: int  # Of the model that was kept.
    dev_bleu: float  # That model's, with greedy search.
    seconds: float
    interrupted: bool


class RunRecord:
    """Writes nothing before the first model, so that a run that dies early can be started again as it was."""

    def __init__(self, folder: Path, settings: Settings, seed: int) -> None:
        self.folder, self._settings, self._seed = folder, settings, seed
        self._log: list[str] = []

    def keep(self, model: StoredModel) -> None:
        write_folder(self.folder, model)

    def log(self, step: int, best_step: int, **figures: object) -> None:
        self._log.append(json.dumps({"step": step, **figures}) + "\n")
        write_atomically(self.folder / "log.jsonl", "".join(self._log).encode())
        summary = {"steps": step, "best_step": best_step, "seed": self._seed, "settings": self._settings}
        write_json(self.folder / "training.json", summary)
