"""Dropout from masks drawn in advance: on a CPU, drawing a fresh mask costs more than the layer that it follows."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

_SPARE = 2**20  # How many different masks a pool holds.


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """All dropout within follows from `seed`, and the generators are put back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        for generator in torch.default_generator, *(torch.cuda.default_generators[gpu.index] for gpu in gpus):
            generator.manual_seed(seed)
        yield


class Dropout:
    def __init__(self, rate: float = 0.0) -> None:
        self.rate = rate
        self._pool = torch.empty(0)
        self._pool_rate = rate

    def mask(self, like: Tensor) -> Tensor:
        """0 with probability `rate`, else 1 / (1 - rate): a stretch of the pool from a random start."""
        size = like.numel()
        if len(self._pool) < size + _SPARE or self._pool_rate != self.rate:
            # A longer pool begins as the shorter one did, so a mask never depends on what was asked for earlier.
            kept = np.random.default_rng(0).random(size + size // 4 + _SPARE, np.float32) >= self.rate
            self._pool, self._pool_rate = torch.from_numpy(kept).to(like.device) / (1 - self.rate), self.rate
        start = int(torch.randint(_SPARE, ()))
        return self._pool[start : start + size].view(like.shape)

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.mask(x) if self.rate else x

    def add_to(self, residual: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(residual, x, self.mask(x)) if self.rate else residual + x
