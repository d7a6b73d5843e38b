"""Batch norm: each feature is normalised over the tokens of a batch."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from tolka.model.parts import Norm, Statistics

_MOMENTUM = 0.1


class BatchMoments:
    """What one training pass measures. It changes no weight before `update`, so layers may run a second time."""

    def __init__(self, source_tokens: int, target_tokens: int, frozen: Collection[str] = ()) -> None:
        self._frozen = frozen
        self._real_rows = {"encoder": source_tokens, "decoder": target_tokens}
        self._measured: dict[str, Tensor] = {}

    def of(self, norm: Norm, x: Tensor, weights: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The mean and variance to normalise by. In the decoder a batch's own would tell of later tokens."""
        statistics = norm.statistics
        assert statistics
        if norm.gain.name in self._frozen:
            return running_moments(statistics, weights)
        real = x[: self._real_rows[statistics.stack]]
        mean = real.mean(dim=0)
        variance = (real - mean).square().mean(dim=0)
        self._measured.setdefault(statistics.mean.name, mean.detach())
        self._measured.setdefault(statistics.variance.name, variance.detach() * len(real) / max(1, len(real) - 1))
        return (mean, variance) if statistics.stack == "encoder" else running_moments(statistics, weights)

    @torch.no_grad()
    def update(self, weights: Mapping[str, Tensor]) -> None:
        for name, value in self._measured.items():
            weights[name].lerp_(value.to(weights[name].dtype), _MOMENTUM)


def running_moments(statistics: Statistics, weights: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    return weights[statistics.mean.name], weights[statistics.variance.name]
