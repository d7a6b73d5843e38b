"""Telling what went wrong in an update: memory, or the layer where numbers stopped being finite."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from tolka.model.parts import Parameter, Site, parameters_of


def is_out_of_memory(error: Exception) -> bool:
    """On a CPU, PyTorch raises a plain RuntimeError."""
    causes = ("DefaultCPUAllocator", "bad_alloc")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(cause in str(error) for cause in causes)


def backward_fault(trained: Mapping[Parameter, Tensor]) -> str:
    """A bad gradient spreads to all earlier layers, so it arose in the last one that has it."""
    norms = {each.name: value.grad.norm() for each, value in trained.items() if value.grad is not None}
    return _layer_of(max(reversed(norms), key=lambda name: float(norms[name].nan_to_num(nan=torch.inf))))


class Watcher:
    """Wraps a back end's operations. `fault` is the first layer whose result was not finite."""

    def __init__(self, operations: object) -> None:
        self._operations = operations
        self.fault: str | None = None

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        def watched(part: object, *arguments: Any, **options: Any) -> Any:
            result = getattr(self._operations, operation)(part, *arguments, **options)
            if self.fault is None and isinstance(result, Tensor) and not result.isfinite().all():
                layers = (_layer_of(each.name) for each in parameters_of(part))  # If none, the next part is blamed.
                self.fault = part.name if isinstance(part, Site) else next(layers, None)
            return result

        return watched


def _layer_of(parameter: str) -> str:
    """Such as `embedding`, `encoder.norm` or `decoder.2.feed_forward`."""
    return ".".join(parameter.split(".")[:-1][:3])
