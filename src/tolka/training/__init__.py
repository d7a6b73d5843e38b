"""From parallel text to a model folder."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tolka.config.manifest import Language, Route
from tolka.config.model import ModelConfig
from tolka.config.resolve import read_overrides, resolve_settings
from tolka.data.corpus import Corpus
from tolka.errors import TolkaError, require_count, require_torch
from tolka.files import PathLike, require_empty_folder
from tolka.hardware import physical_memory, resolve_threads
from tolka.text.languages import check_language_code
from tolka.training.preparation import choose_preset, prepare
from tolka.training.record import TrainingResult
from tolka.training.schedule import Budget

__all__ = ["TrainingResult", "train"]


def train(
    train: Sequence[PathLike],
    dev: Sequence[PathLike],
    source: str,
    target: str,
    output: PathLike,
    *,
    preset: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 1,
    threads: int | None = None,
    started: float | None = None,
) -> TrainingResult:
    """Learn a vocabulary and a model, and keep in `output` the model that does best on `dev`.

    Args:
        train, dev: each a source file and its aligned target file.
        source, target: the language codes of those files.
        output: a folder that is empty or does not exist yet.
        preset: `tiny`, `small`, `base` or `big`; by default chosen from the corpus and the budget.
        minutes: wall time for the whole call. With neither this nor `steps`, a preset's own number of steps holds,
            or else training goes on until the dev score stops improving.
        config: a TOML file of settings, applied over the preset.
        settings: values by dotted name, such as `{"model.width": 256}`, applied last.
        started: the `time.monotonic()` from which `minutes` count, if earlier than this call.
    """
    started = time.monotonic() if started is None else started
    require_torch("training")
    _check_arguments(source, target, minutes, steps, seed)
    threads = resolve_threads(threads)
    overrides = read_overrides(None if config is None else Path(config), settings or {})
    if steps is not None:
        overrides["train.steps"] = steps
    _check_memory(resolve_settings(preset or "tiny", overrides).model)  # A bad setting fails before any data is read.
    require_empty_folder(Path(output))
    training_corpus, dev_corpus = Corpus(train), Corpus(dev)
    resolved = resolve_settings(preset or choose_preset(len(training_corpus), minutes, threads), overrides)
    prepared = prepare(training_corpus, dev_corpus, Route((Language(source),), (Language(target),)), resolved, threads)
    Path(output).mkdir(parents=True, exist_ok=True)  # Fails now, not after the first stretch of training.

    # Read when PyTorch loads. By default its idle threads spin so long that any other busy process stalls training.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    from tolka.training.loop import run

    deadline = None if minutes is None else started + 60 * minutes
    return run(prepared, Budget(started, deadline, resolved.train.steps), Path(output), seed, threads)


def _check_memory(model: ModelConfig) -> None:
    """By a low estimate: the layers' matrices in float32, with a gradient and one optimiser state each."""
    parameters = 0
    for name, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        attention = model.stack_heads(name) * model.head_width if model.head_width else model.width
        parameters += stack.layers * model.width * (4 * attention + 2 * model.stack_feed_forward(name))
    if (needed := 12 * parameters) > physical_memory():
        raise TolkaError(
            f"a model of this shape needs over {needed / 1e9:,.0f} GB to train, more than this machine has"
        )


def _check_arguments(source: str, target: str, minutes: float | None, steps: int | None, seed: int) -> None:
    check_language_code(source)
    check_language_code(target)
    require_count("seed", seed, 0, 2**32 - 1)
    if minutes is not None and steps is not None:
        raise TolkaError("give minutes or steps, not both")
    if minutes is not None and not 0 < minutes < math.inf:
        raise TolkaError(f"minutes must be above 0, not {minutes}")
    if steps is not None:
        require_count("steps", steps, 1, 2**31 - 1)
