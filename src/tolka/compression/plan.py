"""The arguments that define a compression, checked before any work is done."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import xxhash

from tolka.compression.pruning import count_to_remove
from tolka.config.resolve import checked_values, overridden, resolve_settings
from tolka.config.teacher import TeacherConfig
from tolka.config.training import Settings
from tolka.errors import TolkaError, require_choice, require_count, require_torch
from tolka.model.combinations import check_combination
from tolka.store.stored import StoredModel
from tolka.training.request import GivenCorpus
from tolka.training.teacher import check_teaching

KINDS = ("sequence", "word", "layers", "none")
_LAYERS_WEIGHT = 1.0
_WORD_SHARE_AFTER_PRUNING = 0.8  # There the aim is to get the teacher back.


@dataclass(frozen=True)
class Plan:
    model: StoredModel
    train: Sequence[Path]
    source_text: Path | None
    dev: Sequence[Path]
    source: str | None
    target: str | None
    student: str | None
    distil: Sequence[str]
    prune_heads: float
    prune_units: float
    minutes: float | None
    steps: int | None
    overrides: Mapping[str, object]
    seed: int

    @property
    def prunes(self) -> bool:
        return bool(self.prune_heads or self.prune_units)

    @property
    def reshapes(self) -> bool:
        return self.prunes or self.student is not None

    def settings(self, retraining: bool) -> dict[str, object]:
        """For `tolka.train`. The user's settings of the shape and the vocabulary are the student's."""
        own = {
            name: value
            for name, value in self.overrides.items()
            if not name.startswith(("model.", "vocabulary.", "train.reversed_share") if retraining else "finetune.")
        }
        if not {"word", "layers"} & {*self.distil}:
            return own
        word = TeacherConfig().word if self.student is not None else _WORD_SHARE_AFTER_PRUNING
        assert self.model.folder
        return {
            "teacher.model": str(self.model.folder.resolve()),
            "teacher.word": word * ("word" in self.distil),
            "teacher.layers": _LAYERS_WEIGHT * ("layers" in self.distil),
            **own,
        }

    def describe(self) -> dict[str, object]:
        """What a resumed run must ask for again."""
        files = {"train": self.train, "dev": self.dev, "source_text": [self.source_text] if self.source_text else []}
        others = ("source", "target", "student", "prune_heads", "prune_units", "minutes", "steps", "seed")
        version = xxhash.xxh32_hexdigest(str(self.model.identity).encode())
        return {
            "model": f"{self.model.folder and self.model.folder.name}, version {version}",
            **{name: GivenCorpus(tuple(paths), ("", "")).describe().lstrip(": ") for name, paths in files.items()},
            **{name: getattr(self, name) for name in others},
            "distil": sorted(self.distil),
            "settings": checked_values(Settings, self.overrides),
        }

    def __post_init__(self) -> None:
        self._check_numbers()
        for kind in self.distil:
            require_choice("kind of distillation", kind, KINDS)
        if "none" in self.distil and len(self.distil) > 1:
            raise TolkaError("--distil none cannot be combined with another kind")
        if not self.reshapes:
            given = {"--distil": self.distil, "--set": self.overrides, "--steps": self.steps}
            for option in (option for option, value in given.items() if value):
                raise TolkaError(f"{option} has no effect without --student, --prune-heads or --prune-units")
            return
        if not self.train and not self.source_text:
            raise TolkaError("a student and pruning need text to learn from: give --train or --source-text")
        if not self.model.manifest.routes:
            raise TolkaError("the model does not name its languages; fine-tune it first, with tolka train --init")
        require_torch("distilling or pruning")
        self._check_settings()

    def _check_numbers(self) -> None:
        for option, share in {"--prune-heads": self.prune_heads, "--prune-units": self.prune_units}.items():
            if not 0 <= share < 1:
                raise TolkaError(f"{option} must be a fraction from 0 to below 1, not {share}")
        require_count("seed", self.seed, 0, 2**32 - 1)
        if self.minutes is not None and self.steps is not None:
            raise TolkaError("give minutes or steps, not both")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise TolkaError(f"minutes must be above 0, not {self.minutes}")
        if self.steps is not None:
            require_count("steps", self.steps, 0 if self.student is None else 1, 2**31 - 1)

    def _check_settings(self) -> None:
        named = checked_values(Settings, self.overrides)
        for name in named:
            if name.startswith(("model.", "vocabulary.")) and self.student is None:
                raise TolkaError(f"{name} is a setting of the student: give --student")
            if name.startswith("finetune.") and not self.prunes:
                raise TolkaError(f"{name} is a setting of the retraining: give --prune-heads or --prune-units")
            if name.startswith("teacher.") and (name == "teacher.model" or not {"word", "layers"} & {*self.distil}):
                raise TolkaError(f"{name} cannot be set here: the teacher is --model, and --distil turns its terms on")
        shape = self.model.manifest.model
        if self.student is not None:
            settings = resolve_settings(self.student, self.settings(retraining=False))
            check_combination(shape := settings.model)
            check_teaching(settings, directions=1)
        if self.prunes:
            check_teaching(overridden(Settings(shape), self.settings(retraining=True)), directions=1)
            count_to_remove(shape, True, self.prune_heads)
            count_to_remove(shape, False, self.prune_units)
