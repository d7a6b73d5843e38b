"""Which back end runs a model, where, and in what precision."""

from collections.abc import Sequence
from typing import NamedTuple

from tolka.backends.cpu.engine import CpuEngine
from tolka.backends.cpu.recorder import unsupported
from tolka.backends.engine import Engine
from tolka.config.model import ModelConfig
from tolka.errors import TolkaError, require_choice, require_torch
from tolka.hardware import half_precision, resolve_device, triton_lacks
from tolka.store.stored import StoredModel

BACKENDS = ("auto", "cpu", "torch")
_PRECISIONS = {"cpu": ("int8", "float32"), "cuda": ("bfloat16", "float16", "float32"), "torch": ("float32",)}


class Choice(NamedTuple):
    backend: str
    precision: str
    device: str


def choose_device(device: str = "auto", backend: str = "auto", precision: str | None = None) -> str:
    """It needs no model, so a bad option fails before one is loaded."""
    require_choice("back end", backend, BACKENDS)
    require_choice("precision", precision or "float32", dict.fromkeys(_PRECISIONS["cpu"] + _PRECISIONS["cuda"]))
    only_cpu = "the back end cpu" if backend == "cpu" else "int8" if precision == "int8" else None
    device = resolve_device("cpu" if only_cpu and device == "auto" else device)
    if only_cpu and device != "cpu":
        raise TolkaError(f"{only_cpu} is for the CPU, not for the device {device}")
    if device == "cpu" and precision not in (None, *_PRECISIONS["cpu"]):
        raise TolkaError(f"{precision} is for GPUs; on the CPU choose from {', '.join(_PRECISIONS['cpu'])}")
    return device


def choose_backend(
    models: Sequence[ModelConfig], device: str, backend: str = "auto", precision: str | None = None
) -> Choice:
    """For a model, or for all members of an ensemble, on a device from `choose_device`."""
    lacking = _lacking(models, device)
    if lacking and (backend == "cpu" or precision not in (None, "float32")):
        raise TolkaError(f"the fast engine lacks {lacking}, so this model runs only on the torch back end, in float32")
    if lacking or backend == "torch":
        require_choice("precision", precision or "float32", _PRECISIONS["torch"])
        return Choice("torch", "float32", device)
    if device == "cpu":
        return Choice("cpu", precision or "int8", device)
    return Choice("cuda", precision or half_precision(device), device)


def make_engine(model: StoredModel, choice: Choice, threads: int) -> Engine:
    if choice.backend == "cpu":
        return CpuEngine(model.transformer, model.weights, choice.precision, threads, model.identity)
    if choice.backend == "cuda":
        from tolka.backends.cuda.engine import CudaEngine

        return CudaEngine(model.transformer, model.weights, choice.precision, choice.device)
    require_torch(unsupported(model.manifest.model) or "the torch back end")
    from tolka.backends.torch.decoder import TorchEngine

    return TorchEngine(model.transformer, model.weights, threads, choice.device)


def _lacking(models: Sequence[ModelConfig], device: str) -> str | None:
    if device == "cpu":
        return next(filter(None, map(unsupported, models)), None)
    if missing := triton_lacks():
        return missing
    from tolka.backends.cuda import step

    return next(filter(None, map(step.unsupported, models)), None)
