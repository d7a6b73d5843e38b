"""The arguments that define a run, checked before any data is read."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tolka.config.resolve import checked_values, resolve_settings
from tolka.config.training import Settings
from tolka.data.directions import Codes
from tolka.errors import TolkaError, require_count
from tolka.files import PathLike
from tolka.model.combinations import check_combination
from tolka.text.languages import check_language_code
from tolka.training.teacher import check_teaching

type Files = PathLike | Sequence[PathLike]
type Corpora = Files | Sequence[Files]

_LANGUAGE_PAIR = re.compile(r"([A-Za-z][\w-]+):([A-Za-z][\w-]+)")
_WEIGHTS = 1e-6, 1e6


class GivenCorpus(NamedTuple):
    paths: tuple[Path, ...]
    direction: Codes

    def describe(self) -> str:
        """The same after the files have moved, but not after they have been replaced."""
        try:
            files = [f"{path.name} ({path.stat().st_size:,} bytes)" for path in self.paths]
        except OSError as error:
            raise TolkaError(f"cannot read {error.filename}: {error.strerror}") from error
        return " ".join([":".join(self.direction), *files])


@dataclass(frozen=True)
class Request:
    train: Sequence[GivenCorpus]
    dev: Sequence[GivenCorpus]
    weights: Sequence[float]
    both_directions: bool
    init: str | None
    preset: str | None
    minutes: float | None
    steps: int | None
    overrides: Mapping[str, object]
    seed: int

    def __post_init__(self) -> None:
        self._check_corpora()
        require_count("seed", self.seed, 0, 2**32 - 1)
        if self.minutes is not None and self.steps is not None:
            raise TolkaError("give minutes or steps, not both")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise TolkaError(f"minutes must be above 0, not {self.minutes}")
        if self.steps is not None:
            require_count("steps", self.steps, 1, 2**31 - 1)
        if self.init is not None and self.preset is not None:
            raise TolkaError("give --init or --preset, not both: the shape is that of the model to start from")
        if self.stated.train.reversed_share and (self.init is not None or len(self.directions) > 1):
            raise TolkaError("train.reversed_share is for a new model of one direction; see --both-directions")
        check_teaching(self.stated, len(self.directions))
        for name in self.overrides:
            if name.startswith("finetune.") and self.init is None:
                raise TolkaError(f"{name} needs a model to start from: give --init (init=)")

    @cached_property
    def stated(self) -> Settings:
        """The user's settings, checked. The others are not yet those that the corpus calls for."""
        settings = resolve_settings(self.preset or "tiny", self.over_preset)
        check_combination(settings.model)
        return settings

    @cached_property
    def over_preset(self) -> dict[str, object]:
        """The user's settings, without those that change a starting model: they need not suit the preset's shape."""
        named = checked_values(Settings, self.overrides)
        return {name: value for name, value in named.items() if self.init is None or not name.startswith("model.")}

    @property
    def directions(self) -> list[Codes]:
        return list(dict.fromkeys(each for corpus in self.train for each in self.served(corpus.direction)))

    def served(self, direction: Codes) -> list[Codes]:
        """The directions that a corpus of this one is used for."""
        return [direction, direction[::-1]] if self.both_directions else [direction]

    def describe(self) -> dict[str, object]:
        """What a resumed run must ask for again."""
        corpora = {name: [corpus.describe() for corpus in getattr(self, name)] for name in ("train", "dev")}
        others = ("both_directions", "init", "preset", "minutes", "seed")
        return {
            **corpora,
            "weights": list(map(float, self.weights)),
            **{name: getattr(self, name) for name in others},
            "settings": checked_values(Settings, self.overrides),
        }

    def _check_corpora(self) -> None:
        if not self.train:
            raise TolkaError("there is no corpus to train on")
        if len(self.weights) != len(self.train):
            raise TolkaError(f"give one weight for each training corpus: {len(self.train)}, not {len(self.weights)}")
        for weight in self.weights:
            if not isinstance(weight, int | float) or not _WEIGHTS[0] <= weight <= _WEIGHTS[1]:
                raise TolkaError(f"a weight must be a number from {_WEIGHTS[0]:g} to {_WEIGHTS[1]:g}, not {weight!r}")
        for corpus in self.dev:
            if corpus.direction not in self.directions:
                trained = ", ".join(map(":".join, self.directions))
                raise TolkaError(f"the dev set {corpus.paths[0]} is {':'.join(corpus.direction)}, not one of {trained}")


def read_corpora(
    train: Corpora, dev: Corpora | None, source: str | None, target: str | None
) -> tuple[list[GivenCorpus], list[GivenCorpus]]:
    """Each corpus with its languages: those that lead its files, as in `en:de corpus.tsv`, or else these."""
    spellings: dict[str, str] = {}

    def code(text: str) -> str:
        check_language_code(text)
        return spellings.setdefault(text.lower().replace("_", "-"), text)

    def corpus(files: Files) -> GivenCorpus:
        names = [os.fspath(name) for name in ([files] if isinstance(files, str | os.PathLike) else files)]
        if len(names) > 1 and (pair := _LANGUAGE_PAIR.fullmatch(names[0])):
            return GivenCorpus(tuple(map(Path, names[1:])), (code(pair[1]), code(pair[2])))
        if source is None or target is None:
            raise TolkaError(
                f"name the languages of {' '.join(names)}: with --from and --to (source= and target=), "
                "or with a pair such as en:de before its files"
            )
        return GivenCorpus(tuple(map(Path, names)), (code(source), code(target)))

    return [corpus(files) for files in _listed(train)], [corpus(files) for files in _listed(dev or [])]


def _listed(corpora: Corpora) -> Sequence[Files]:
    """A flat list of paths is one corpus."""
    if isinstance(corpora, str | os.PathLike):
        return [corpora]
    paths = [each for each in corpora if isinstance(each, str | os.PathLike)]
    return [paths] if paths and len(paths) == len(corpora) else corpora
