"""Linear attention (Katharopoulos et al. 2020): with positive features in place of a softmax, keys are summed first."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.attention.heads import Heads

_CHUNK = 64
_EPSILON = 1e-6

Sums = Callable[[Tensor, Tensor, Tensor], Tensor]  # For each query, the sum of (q.k) v over the keys that it sees.


def linear_attention(heads: Heads, sums: tuple[Sums, Sums] | None = None) -> Tensor:
    """RoPE turns the features in the numerator only, as in its paper, so that the denominator stays positive."""
    numerator, denominator = sums or [_causal_sums if heads.site.kind == "causal" else _sums] * 2
    queries, keys = functional.elu(heads.queries) + 1, (functional.elu(heads.keys) + 1) * heads.real[..., None]
    turned = replace(heads, queries=queries, keys=keys).turned()
    totals = denominator(queries, keys, torch.ones_like(keys[..., :1]))
    return numerator(turned.queries, turned.keys, heads.values) / (totals + _EPSILON)


def _sums(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return queries @ (keys.mT @ values)


def _causal_sums(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Pair by pair within a chunk, and by a running sum over the chunks before it."""
    length = queries.shape[2]
    if length <= _CHUNK:
        return (queries @ keys.mT).tril() @ values
    q, k, v = (
        functional.pad(x, (0, 0, 0, -length % _CHUNK)).unflatten(2, (-1, _CHUNK)) for x in (queries, keys, values)
    )
    before = functional.pad((k.mT @ v).cumsum(dim=2)[:, :, :-1], (0, 0, 0, 0, 1, 0))
    return torch.flatten((q @ k.mT).tril() @ v + q @ before, 2, 3)[:, :, :length]


class RunningSum:
    """The cache of stepwise decoding: the sum of k v^T for each hypothesis, in float32."""

    def __init__(self) -> None:
        self._state: Tensor | None = None

    def step(self, parents: Tensor, continued: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        state = keys.mT.float() @ values.float()
        if self._state is not None:
            state[continued] += self._state[parents[continued]]
        self._state = state
        return queries.float() @ state
