"""What a training run leaves in its folder for a report, and reading it while the run goes on."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from tolka.config.training import Settings
from tolka.errors import TolkaError
from tolka.inspection.measures import Measures

LOG, SUMMARY, DIAGNOSTICS = "log.jsonl", "training.json", "diagnostics.jsonl"


class Start(msgspec.Struct, frozen=True, tag="start"):
    """The first line of the diagnostics."""

    settings: Settings
    precision: str  # What `train.precision=auto` came to.
    fine_tuning: bool
    pairs: int
    longest_source: int  # In tokens.
    longer_in_dev: float  # The share of the dev sources that are longer.
    frequency_loss: float  # The loss of a model that knows only how common each target token is.
    length_correlation: float | None  # Between the sources' and the targets' lengths, unless those hardly vary.


class Sample(msgspec.Struct, frozen=True, omit_defaults=True, tag="sample"):
    """Each later line."""

    step: int
    batches: int  # Drawn, which includes those that were skipped.
    learning_rate: float | None = None
    loss: float | None = None  # These two are means since the previous sample.
    gradient_norm: float | None = None
    gradient_norms: dict[str, float] = {}  # Of this step, by layer; in every second sample.
    fault: str | None = None  # The layer where this step's numbers stopped being finite.
    measures: Measures | None = None


class Validation(msgspec.Struct, frozen=True):
    """A line of the log."""

    step: int
    epochs: float
    dev_bleu: float
    dev_cross_entropy: float
    loss: float | None = None
    learning_rate: float | None = None
    gradient_norm: float | None = None
    averaged: int = 1


class Run(msgspec.Struct):
    settings: Settings
    finished: bool
    start: Start | None  # Runs of earlier versions have only their log.
    samples: list[Sample]
    validations: list[Validation]

    @property
    def fine_tuning(self) -> bool:
        """Only then is the starting model validated."""
        return self.start.fine_tuning if self.start else any(each.step == 0 for each in self.validations)

    @property
    def probes(self) -> list[tuple[int, Measures]]:
        return [(each.step, each.measures) for each in self.samples if each.measures]


class _Summary(msgspec.Struct):
    settings: Settings
    result: dict[str, object] | None = None


def read_run(folder: Path) -> Run | None:
    """None if no run has left its traces there."""
    start, samples = read_diagnostics(folder)
    try:  # Other trainers leave files of these two names, in their own formats.
        summary = msgspec.json.decode((folder / SUMMARY).read_bytes(), type=_Summary)
    except (OSError, msgspec.DecodeError):
        if start is None:
            return None
        summary = _Summary(start.settings)
    return Run(summary.settings, summary.result is not None, start, samples, read_validations(folder))


def read_diagnostics(folder: Path) -> tuple[Start | None, list[Sample]]:
    lines = list(_read_lines(folder / DIAGNOSTICS, msgspec.json.Decoder(Start | Sample)))
    start = next((each for each in lines if isinstance(each, Start)), None)
    return start, [each for each in lines if isinstance(each, Sample)]


def read_validations(folder: Path) -> list[Validation]:
    return list(_read_lines(folder / LOG, msgspec.json.Decoder(Validation)))


def _read_lines[Line](path: Path, decoder: msgspec.json.Decoder[Line]) -> Iterator[Line]:
    """A last line without its end is still being written."""
    *lines, _ = (path.read_bytes() if path.is_file() else b"").split(b"\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield decoder.decode(line)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise TolkaError(f"line {number} of {path} is damaged ({error}); remove that line, or the file") from error
