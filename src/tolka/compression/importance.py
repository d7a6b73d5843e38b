"""How much each head and each unit matters: the loss's sensitivity to a mask on it (Michel et al. 2019)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.operations import TorchOperations
from tolka.compression.pruning import Place, Scores, member_counts
from tolka.data.batches import split_batch
from tolka.data.pairs import TokenPairs
from tolka.model.parts import Linear
from tolka.store.stored import StoredModel

_PASS_TOKENS = 1024


def importance(model: StoredModel, pairs: TokenPairs, start: int, device: str) -> Scores:
    """The sum over the pairs of |d loss / d mask|, for heads and units alike."""
    transformer, config = model.transformer, model.manifest.model
    weights = {name: torch.tensor(value, device=device) for name, value in model.weights.items()}
    counts = member_counts(config, heads=True) | member_counts(config, heads=False)
    totals = {place: torch.zeros(count, device=device) for place, count in counts.items()}
    for part in split_batch(pairs, _PASS_TOKENS):
        ops = _Masked(weights, counts, part, device)
        source = PackedBatch.build(part.source.tokens, part.source.offsets).to(device)
        target = PackedBatch.build(part.target.after(start), part.target.offsets).to(device)
        with torch.enable_grad():
            hidden = transformer.decode(ops, target, transformer.encode(ops, source))
            labels = torch.tensor(part.target.tokens, dtype=torch.int64, device=device)
            functional.cross_entropy(ops.linear(transformer.output, hidden), labels, reduction="sum").backward()
        for place, mask in ops.masks.values():
            if mask.grad is not None:
                totals[place] += mask.grad.abs().sum(dim=0)
    return {place: total.cpu().numpy() for place, total in totals.items()}


class _Masked(TorchOperations):
    """Each pair has a mask of ones on what enters each sublayer's output projection."""

    def __init__(self, weights: Mapping[str, Tensor], counts: Mapping[Place, int], pairs: TokenPairs, device: str):
        super().__init__(weights)
        self.masks = {
            f"{place.name}.out.weight": (place, torch.ones(len(pairs), count, device=device, requires_grad=True))
            for place, count in counts.items()
        }
        self._owners = {
            stack: torch.tensor(np.repeat(np.arange(len(pairs)), side.lengths()), device=device)
            for stack, side in (("encoder", pairs.source), ("decoder", pairs.target))
        }

    def linear(self, layer: Linear, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if layer.weight.name in self.masks:
            place, mask = self.masks[layer.weight.name]
            by_member = x.view(len(x), mask.shape[1], -1)
            x = (by_member * mask.index_select(0, self._owners[place.stack])[..., None]).flatten(1)
        return super().linear(layer, x, *arguments, **options)

    def in_chunks(self, rows: int, function: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
        return function(x, y)
