"""How much each head and each unit matters: the loss's sensitivity to a mask on it (Michel et al. 2019)."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.operations import TorchOperations
from tolka.compression.pruning import Place, Scores, choose, count_to_remove, member_counts, pruned
from tolka.data.batches import split_batch
from tolka.data.directions import Codes
from tolka.data.pairs import TokenPairs
from tolka.model.parts import Linear
from tolka.store.stored import StoredModel
from tolka.text.languages import choose_direction
from tolka.translation.framing import Framing

_PASS_TOKENS = {"cpu": 1024, "cuda": 8192}
_SHARE_A_ROUND = 0.1

logger = logging.getLogger(__name__)


def prune_by_importance(
    model: StoredModel,
    pairs: TokenPairs,
    direction: Codes,
    head_share: float,
    unit_share: float,
    device: str,
    seconds: float = math.inf,
) -> StoredModel:
    """In rounds, each with a new ranking: of two heads that do the same work, either looks unimportant."""
    config, deadline = model.manifest.model, time.monotonic() + seconds
    start = Framing(model.manifest, choose_direction(model.manifest.routes, *direction)).start
    wanted = {True: count_to_remove(config, True, head_share), False: count_to_remove(config, False, unit_share)}
    first = {heads: sum(member_counts(config, heads).values()) for heads in wanted}
    rounds = math.ceil(round(max(head_share, unit_share) / _SHARE_A_ROUND, 6))
    for done in range(rounds):
        scores = importance(model, pairs, start, device, (deadline - time.monotonic()) / (rounds - done))
        for heads, count in wanted.items():
            counts = member_counts(model.manifest.model, heads)
            due = math.ceil(count * (done + 1) / rounds) - (first[heads] - sum(counts.values()))
            model = pruned(model, choose(model.manifest.model, {place: scores[place] for place in counts}, due))
        heads_left, units_left = (sum(member_counts(model.manifest.model, heads).values()) for heads in wanted)
        logger.info(
            "pruning: %d of %d heads and %d of %d units left", heads_left, first[True], units_left, first[False]
        )
    return model


def importance(model: StoredModel, pairs: TokenPairs, start: int, device: str, seconds: float = math.inf) -> Scores:
    """The sum of |d loss / d mask| over the pairs, or over as many as the time allows, for heads and units alike."""
    transformer, config, deadline = model.transformer, model.manifest.model, time.monotonic() + seconds
    on = torch.device(device)
    weights = {name: torch.tensor(value, device=device) for name, value in model.weights.items()}
    counts = member_counts(config, heads=True) | member_counts(config, heads=False)
    totals = {place: torch.zeros(count, device=device) for place, count in counts.items()}
    for part in split_batch(pairs, _PASS_TOKENS[on.type]):
        ops = _Masked(weights, counts, part, device)
        source = PackedBatch.build(part.source.tokens, part.source.offsets, device=on)
        target = PackedBatch.build(part.target.after(start), part.target.offsets, device=on)
        with torch.enable_grad():
            hidden = transformer.decode(ops, target, transformer.encode(ops, source))
            labels = torch.tensor(part.target.tokens, dtype=torch.int64, device=device)
            functional.cross_entropy(ops.linear(transformer.output, hidden), labels, reduction="sum").backward()
        for place, mask in ops.masks.values():
            if mask.grad is not None:
                totals[place] += mask.grad.abs().sum(dim=0)
        if time.monotonic() > deadline:
            break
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
