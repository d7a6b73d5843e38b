"""Activation compression: what the backward pass needs is kept in 8 bits a number."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.weak import WeakIdKeyDictionary

_GROUP = 64  # Neighbours that share a step size, so that an outlier coarsens only a few.
_LEVELS = 126.9  # A little below 127, so that rounding up never passes it.


class _Compressed(NamedTuple):
    """Level n stands for the middle of the nth step from 0. So 0 and signs survive, and with them ReLU's gradient."""

    levels: Tensor  # [groups, group size], int8
    steps: Tensor  # [groups, 1]
    shape: torch.Size
    dtype: torch.dtype


def compressed_activations() -> saved_tensors_hooks:
    """A context for a forward pass."""
    stored = WeakIdKeyDictionary()

    def pack(x: Tensor) -> Tensor | _Compressed:
        if not _is_activation(x):
            return x.detach()
        if x not in stored:
            stored[x] = _compress(x.detach())
        compressed: _Compressed = stored[x]
        return compressed

    return saved_tensors_hooks(pack, _expand)


def _is_activation(x: Tensor) -> bool:
    """Not a weight or its cast, a dropout mask (a view of the pool), an index or a norm's statistics."""
    origin = (x if x._base is None else x._base).grad_fn
    if origin is not None and origin.name() == "ToCopyBackward0":
        origin = origin.next_functions[0][0]
    computed = origin is not None and origin.name() != "torch::autograd::AccumulateGrad"
    return computed and x.dim() > 1 and x.shape[-1] > 4


def _compress(x: Tensor) -> _Compressed:
    groups = x.float().reshape(-1, x.shape[-1] if x.shape[-1] % _GROUP else _GROUP)
    sizes = groups.abs()
    steps = (sizes.amax(dim=1, keepdim=True) / _LEVELS).clamp_min_(torch.finfo(torch.float32).tiny)
    return _Compressed(sizes.div_(steps).ceil_().copysign_(groups).to(torch.int8), steps, x.shape, x.dtype)


def _expand(packed: Tensor | _Compressed) -> Tensor:
    if isinstance(packed, Tensor):
        return packed
    levels = packed.levels.float()
    return levels.sub_(levels.sign(), alpha=0.5).mul_(packed.steps).to(packed.dtype).view(packed.shape)
