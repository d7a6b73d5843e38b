"""Which back end runs a model."""

from collections.abc import Sequence

from tolka.backends.cpu.engine import CpuEngine
from tolka.backends.cpu.recorder import unsupported
from tolka.backends.engine import Engine
from tolka.config.model import ModelConfig
from tolka.errors import TolkaError, require_choice, require_torch
from tolka.store.stored import StoredModel

BACKENDS = ("auto", "cpu", "torch")


def choose_backend(
    models: Sequence[ModelConfig], backend: str = "auto", precision: str | None = None
) -> tuple[str, str]:
    """The back end and the precision for a model, or for all members of an ensemble."""
    lacking = next(filter(None, map(unsupported, models)), None)
    if lacking and (backend == "cpu" or precision == "int8"):
        raise TolkaError(f"the fast engine lacks {lacking}, so this model runs only on the torch back end, in float32")
    if lacking or backend == "torch":
        require_choice("precision", precision or "float32", ["float32"])
        return "torch", "float32"
    return "cpu", precision or "int8"


def make_engine(model: StoredModel, backend: str, precision: str, threads: int) -> Engine:
    if backend == "cpu":
        return CpuEngine(model.transformer, model.weights, precision, threads, model.identity)
    require_torch(unsupported(model.manifest.model) or "the torch back end")
    from tolka.backends.torch.decoder import TorchEngine

    return TorchEngine(model.transformer, model.weights, threads)
