"""Dropout from masks drawn in advance: on a CPU, drawing a fresh mask costs more than the layer that it follows."""

import torch
from torch import Tensor

_SPARE = 2**20  # How many different masks a pool holds.


class Dropout:
    def __init__(self, rate: float = 0.0) -> None:
        self.rate = rate
        self._pool = torch.empty(0)
        self._pool_rate = rate

    def mask(self, like: Tensor) -> Tensor:
        """0 with probability `rate`, else 1 / (1 - rate): a stretch of the pool from a random start."""
        size = like.numel()
        if len(self._pool) < size + _SPARE or self._pool_rate != self.rate:
            kept = torch.rand(2 * size + _SPARE, device=like.device) >= self.rate
            self._pool, self._pool_rate = kept / (1 - self.rate), self.rate
        start = int(torch.randint(_SPARE, ()))
        return self._pool[start : start + size].view(like.shape)

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.mask(x) if self.rate else x

    def add_to(self, residual: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(residual, x, self.mask(x)) if self.rate else residual + x
