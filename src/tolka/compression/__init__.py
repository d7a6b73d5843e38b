"""Making a model smaller and faster, with the cost in quality measured."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from tolka.compression.plan import Plan
from tolka.compression.report import CompressionResult, Measure, QualityError
from tolka.compression.stages import Stages
from tolka.compression.texts import Texts, plain_files
from tolka.compression.workspace import REPORT, claim_workspace
from tolka.config.resolve import read_overrides
from tolka.data.corpus import as_paths
from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.hardware import resolve_device, resolve_threads
from tolka.store.folder import write_json
from tolka.store.load import load_model
from tolka.store.locate import read_optional_json
from tolka.store.stored import StoredModel
from tolka.text.languages import choose_direction, fitting_directions
from tolka.training.record import require_same

__all__ = ["CompressionResult", "QualityError", "compress"]


def compress(
    model: PathLike,
    output: PathLike,
    *,
    train: PathLike | Sequence[PathLike] | None = None,
    source_text: PathLike | None = None,
    dev: PathLike | Sequence[PathLike] | None = None,
    source: str | None = None,
    target: str | None = None,
    student: str | None = None,
    distil: str | Sequence[str] | None = None,
    prune_heads: float = 0.0,
    prune_units: float = 0.0,
    minutes: float | None = None,
    steps: int | None = None,
    settings: Mapping[str, object] | None = None,
    floor: float | None = None,
    resume: bool = False,
    seed: int = 1,
    device: str = "auto",
    threads: int | None = None,
    started: float | None = None,
) -> CompressionResult:
    """Distil `model` and prune it if asked to, and write the result to `output` in INT8.

    Args:
        output: a folder that is empty or does not exist yet.
        train: a corpus to learn from. One file of plain lines counts as `source_text`.
        source_text: a file of sources without references, for the model to translate.
        dev: a corpus to measure on. By default some training text is held out, or else a built-in text is used.
        student: the preset of a new model that learns from this one.
        distil: how it learns: any of `sequence`, `word` and `layers`, or `none`.
        prune_heads, prune_units: the shares of attention heads and of feed-forward units to remove.
        minutes: wall time for the whole call.
        steps: updates of each training. With 0, a pruned model is not retrained.
        settings: training settings by dotted name, such as `{"model.decoder.layers": 1}` for the student.
        floor: the share of the quality that must be kept. Below it, `QualityError` is raised and the model stays.
        resume: go on with the run in `output`, which the other arguments must describe as they did at its start.
        device: where the teacher translates and models train. All figures come from the CPU.
        started: the `time.monotonic()` from which `minutes` count, if earlier than this call.
    """
    started, folder, stored = time.monotonic() if started is None else started, Path(output), load_model(model)
    if stored.folder and folder.resolve().is_relative_to(stored.folder.resolve()):
        raise TolkaError(f"{folder} is the input model's folder, or lies within it; choose another output")
    if floor is not None and not 0 <= floor <= 1:
        raise TolkaError(f"--floor must be a fraction from 0 to 1, not {floor}")
    source, target = _languages(stored, source, target, any_will_do=not (train or source_text or dev))
    paths = as_paths(train or []), Path(source_text) if source_text else None, as_paths(dev or [])
    kinds = _kinds(distil, student, bool(prune_heads or prune_units), plain=bool(plain_files(*paths[:2])))
    overrides = read_overrides(None, settings or {})
    plan = Plan(
        stored, *paths, source, target, student, kinds, prune_heads, prune_units, minutes, steps, overrides, seed
    )
    request, threads = msgspec.json.decode(msgspec.json.encode(plan.describe())), resolve_threads(threads)
    device = resolve_device(device) if plan.reshapes or device != "auto" else "cpu"  # Rounding needs no PyTorch.
    if resume and (report := read_optional_json(folder / REPORT)):
        require_same(folder, report.get("request", {}), request)
        result = msgspec.convert({**report, "folder": str(folder)}, CompressionResult)
    else:
        texts = Texts(*paths, source, target)
        with claim_workspace(folder, request, resume, minutes, started) as workspace:
            result = Stages(plan, texts, workspace, device, threads).run(folder)
            figures = {name: value for name, value in vars(result).items() if name != "folder"}
            write_json(folder / REPORT, {**figures, "request": request})
    measure: Measure = "bleu" if result.has_references else "chrf" if plan.reshapes else "tokens"
    if shortfall := result.shortfall(measure, floor):
        raise QualityError(shortfall, result)
    return result


def _languages(
    model: StoredModel, source: str | None, target: str | None, any_will_do: bool
) -> tuple[str | None, str | None]:
    """The model's own codes. The built-in text checks a model of many directions on one, from English if it can."""
    routes = model.manifest.routes
    fitting = fitting_directions(routes, source, target) if any_will_do and routes else []
    english = fitting_directions(routes, "en", target) if fitting and source is None else []
    others = (each for each in (*english, *fitting) if each.source.code != each.target.code)
    direction = next(others, None) or choose_direction(routes, source, target)
    return (direction.source.code, direction.target.code) if routes else (None, None)


def _kinds(distil: str | Sequence[str] | None, student: str | None, prunes: bool, plain: bool) -> list[str]:
    """`plain` text has no references."""
    kinds = (distil if isinstance(distil, str) else " ".join(distil or ())).replace(",", " ").split()
    if kinds and plain and "sequence" not in kinds:
        raise TolkaError("text without references needs the teacher's translations: add sequence to --distil")
    if kinds or not (student or prunes):
        return kinds
    return ["sequence"] if student else ["sequence", "word"] if plain else ["word"]
