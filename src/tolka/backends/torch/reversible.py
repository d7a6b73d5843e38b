"""Reversible stacks that keep no activations: the backward pass recovers each sublayer's input from its output."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tolka.backends.torch.dropout import seeded
from tolka.backends.torch.operations import TorchOperations
from tolka.model.transformer import Layer, Transformer


class Reversing(Transformer):
    """For one pass, whose encoder's output it holds."""

    def __init__(self, model: Transformer) -> None:
        super().__init__(**vars(model))
        self._encoded: list[tuple[Tensor, Tensor]] = []  # And a copy, at which a sublayer's gradient stops.

    def memories(self, ops: Any, encoded: Any, source: Any) -> Any:
        """Made when a layer asks: keeping every layer's would make memory grow with depth."""
        self._encoded.append((encoded, copy := encoded.detach().requires_grad_(encoded.requires_grad)))
        return _OnDemand(lambda depth: self.decoder_layers[depth][1].remember(ops, copy, source))

    def run_reversibly(self, ops: Any, sublayers: Layer[Any], x: Any) -> Any:
        assert isinstance(ops, TorchOperations)
        inputs = [pair for pair in (*((each, each) for each in ops.tensors()), *self._encoded) if pair[0].requires_grad]
        steps = list(map(repeatable, sublayers))
        with torch.no_grad():
            streams = super().run_reversibly(ops, steps, x)
        return _Backward.apply(steps, streams, [used for _, used in inputs], x, *(given for given, _ in inputs))


def repeatable(sublayer: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """With the same dropout each time that it runs."""
    seed = int(torch.randint(2**62, ()))

    def run(x: Tensor, skip: Tensor) -> Tensor:
        with seeded(seed, x.device):
            return sublayer(x, skip)

    return run


class _OnDemand:
    def __init__(self, make: Callable[[int], object]) -> None:
        self._make = make

    def __getitem__(self, index: int) -> object:
        return self._make(index)


class _Backward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, steps: Any, streams: Sequence[Tensor], used: Sequence[Tensor], x: Tensor, *given: Tensor
    ) -> tuple[Tensor, ...]:
        device = x.device.type
        ctx.steps, ctx.used, ctx.streams = steps, used, streams  # Not saved as tensors are, which may be compressed.
        ctx.precision = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device), False
        return tuple(stream.detach() for stream in streams)

    @staticmethod
    def backward(ctx: Any, older_gradient: Tensor, newer_gradient: Tensor) -> tuple[Tensor | None, ...]:
        (older, newer), totals = ctx.streams, dict[int, Tensor]()
        for sublayer in reversed(ctx.steps):
            x = older.detach().requires_grad_()
            with torch.enable_grad(), torch.autocast(*ctx.precision):
                branch = sublayer(x, torch.zeros_like(x))
            x_gradient, *gradients = torch.autograd.grad(branch, (x, *ctx.used), newer_gradient, allow_unused=True)
            for index, gradient in enumerate(gradients):
                if gradient is not None:
                    totals[index] = totals[index] + gradient if index in totals else gradient
            older, newer = newer - branch.detach(), older
            older_gradient, newer_gradient = newer_gradient, older_gradient + x_gradient
        return None, None, None, older_gradient + newer_gradient, *map(totals.get, range(len(ctx.used)))
