"""From parallel text to a model folder."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tolka.config.model import ModelConfig
from tolka.config.resolve import read_overrides
from tolka.errors import TolkaError, require_count, require_torch
from tolka.files import PathLike
from tolka.hardware import limit_spinning, physical_memory
from tolka.training.job import Job
from tolka.training.placement import launched_placement
from tolka.training.record import TrainingResult, require_tensorboard
from tolka.training.request import Corpora, Request, read_corpora

__all__ = ["TrainingResult", "train"]

_MOST_DEVICES = 256


def train(
    train: Corpora,
    dev: Corpora | None = None,
    source: str | None = None,
    target: str | None = None,
    output: PathLike | None = None,
    *,
    weights: Sequence[float] | None = None,
    both_directions: bool = False,
    init: PathLike | None = None,
    resume: bool = False,
    preset: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 1,
    threads: int | None = None,
    device: str = "auto",
    devices: int | None = None,
    started: float | None = None,
) -> TrainingResult:
    """Train a model, and keep in `output` the one that does best on `dev`.

    Args:
        train, dev: each a corpus or a list of them. A corpus is one file, or a source file and its aligned target
            file. Its languages may come first, as in `["en:de", "corpus.tsv"]`. A direction with no dev set gets one
            from its first corpus.
        source, target: the language codes of the corpora that name none.
        output: a folder that is empty or does not exist yet.
        weights: for each training corpus, how often its pairs are drawn relative to the others'.
        both_directions: learn each corpus in reverse too.
        init: a model to start from: a tolka folder, a Hugging Face folder or a hub name.
        resume: go on with the run in `output`, which the other arguments must describe as they did at its start.
        preset: `tiny`, `small`, `base` or `big`; by default chosen from the corpus and the budget.
        minutes: wall time for the whole call. With neither this nor `steps`, a preset's own number of steps holds,
            or else training goes on until the dev score stops improving.
        config: a TOML file of settings, applied over the preset, which it may name itself.
        settings: values by dotted name, such as `{"model.width": 256}`, applied last.
        threads: for each rank; by default the ranks of a machine divide its processors.
        device: `cpu`, `cuda`, `cuda:N`, or `auto`, which is a GPU where there is one.
        devices: how many ranks to start on this machine, each with its own GPU or its share of the processors.
            Under torchrun, leave it out and make the same call on every rank.
        started: the `time.monotonic()` from which `minutes` count, if earlier than this call.
    """
    started = time.monotonic() if started is None else started
    require_torch("training")
    if output is None:
        raise TolkaError("name a folder for the model with output=")
    overrides = read_overrides(None if config is None else Path(config), settings or {})
    named = overrides.pop("preset", None)
    preset = str(named) if preset is None and named is not None else preset
    if steps is not None:
        overrides["train.steps"] = steps
    corpora, dev_corpora = read_corpora(train, dev, source, target)
    weights = [1.0] * len(corpora) if weights is None else weights
    init = None if init is None else os.fspath(init)
    request = Request(corpora, dev_corpora, weights, both_directions, init, preset, minutes, steps, overrides, seed)
    _check_memory(request.stated.model)  # A bad setting fails before any data is read.
    require_tensorboard(request.stated)

    limit_spinning()
    placement = launched_placement()
    job = Job(request, Path(output), resume or bool(placement and placement.restartable), threads, device, started)
    if devices is None:
        return job.run_as(placement) if placement else job.run_alone()
    if placement:
        raise TolkaError("torchrun has started the ranks already: leave out --devices (devices=)")
    require_count("devices", devices, 1, _MOST_DEVICES)
    if devices == 1:
        return job.run_alone()
    from tolka.training.launch import launch

    return launch(job, devices)


def _check_memory(model: ModelConfig) -> None:
    """By a low estimate: the layers' matrices in float32, with a gradient and one optimiser state each."""
    parameters = 0
    for name, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        attention = model.stack_heads(name) * model.stack_head_width(name)
        parameters += stack.distinct_layers * model.width * (4 * attention + 2 * model.stack_feed_forward(name))
    if (needed := 12 * parameters) > physical_memory():
        raise TolkaError(
            f"a model of this shape needs over {needed / 1e9:,.0f} GB to train, more than this machine has"
        )
