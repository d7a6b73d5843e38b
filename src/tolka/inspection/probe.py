"""Forward passes that are watched from outside: the model and its operations are wrapped, and know nothing of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.attention import attention_weights
from tolka.backends.torch.attention.heads import Heads
from tolka.backends.torch.attention.scores import position_terms
from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.operations import TorchOperations
from tolka.data.pairs import Sequences, TokenPairs
from tolka.inspection.measures import Activations, Attention, Head, Measures
from tolka.model.parts import Floats, Integers, Site
from tolka.model.transformer import Layer, Transformer

_OFFSETS = 4  # How far to each side a positional head is looked for.
_CHOICES = 5


class Trace(NamedTuple):
    """Of one sentence."""

    weights: dict[Site, Floats]  # [heads, queries, keys]
    probabilities: Floats  # [target]
    choices: Integers  # [target, choices]: the likeliest tokens at each step,
    chances: Floats  # and their probabilities.


class Probe:
    """It uses no dropout and draws no random numbers."""

    def __init__(self, model: Transformer, weights: Mapping[str, Tensor | Floats], start_token: int) -> None:
        self._model, self._start_token = model, start_token
        self._weights = {name: _tensor(value) for name, value in weights.items()}
        self._device = self._weights[model.output.weight.name].device

    @torch.no_grad()
    def trace(self, pair: TokenPairs) -> Trace:
        weights: dict[Site, Floats] = {}
        ops = _Noting(self._weights, lambda heads, found: weights.update({heads.site: found[0].cpu().numpy()}))
        source, target = self._batch(pair.source), self._batch(pair.target, shifted=True)
        hidden = self._model.decode(ops, target, self._model.encode(ops, source))
        chances = ops.linear(self._model.output, hidden).softmax(dim=1)
        best, written = chances.topk(_CHOICES), chances.gather(1, self._ids(pair.target)[:, None])[:, 0]
        return Trace(weights, *(each.cpu().numpy() for each in (written, best.indices, best.values)))

    @torch.no_grad()
    def measure(self, pairs: TokenPairs, with_loss: bool = True, wrong_sources: bool = True) -> Measures:
        source, target = self._batch(pairs.source), self._batch(pairs.target, shifted=True)
        sites: dict[Site, Tensor] = {}

        def note(heads: Heads, weights: Tensor) -> None:
            queries = source if heads.site.kind == "encoder" else target
            sites[heads.site] = _head_figures(heads, weights, queries.grid.real)

        model, ops = _Tapped(self._model), _Noting(self._weights, note)
        memories = model.encode(ops, source)
        hidden = model.decode(ops, target, memories)
        loss, wrong = self._loss(hidden, pairs.target) if with_loss else 0.0, None
        if with_loss and wrong_sources and len(pairs) > 1:
            others = pairs.target.select(np.roll(np.arange(len(pairs)), 1))
            plain = TorchOperations(self._weights)
            wrong = self._loss(self._model.decode(plain, self._batch(others, shifted=True), memories), others)
        attention = [
            Attention(site.name, site.kind, [Head.of(*head) for head in figures.tolist()])
            for site, figures in sites.items()
        ]
        layers = [Activations(name, *map(_rounded, figures.tolist())) for name, figures in model.outputs.items()]
        faults = [each.layer for each in layers if not np.isfinite(each.peak)] + ["output"] * (not np.isfinite(loss))
        return Measures(len(pairs.source.tokens), attention, layers, loss, wrong, next(iter(faults), None))

    def _loss(self, hidden: Tensor, targets: Sequences) -> float:
        logits = TorchOperations(self._weights).linear(self._model.output, hidden)
        return _rounded(functional.cross_entropy(logits, self._ids(targets)).item())

    def _ids(self, sequences: Sequences) -> Tensor:
        return torch.as_tensor(sequences.tokens.astype(np.int64), device=self._device)

    def _batch(self, sequences: Sequences, shifted: bool = False) -> PackedBatch:
        tokens = sequences.after(self._start_token) if shifted else sequences.tokens
        return PackedBatch.build(tokens, sequences.offsets, device=self._device)


@contextmanager
def with_threads(count: int) -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def fitting(pairs: TokenPairs, tokens: int) -> TokenPairs:
    """The first pairs, up to about this many tokens a side; at least two."""
    count = np.searchsorted(np.maximum(pairs.source.offsets, pairs.target.offsets), tokens)
    return pairs.select(np.arange(min(len(pairs), max(2, int(count)))))


class _Noting(TorchOperations):
    def __init__(self, weights: Mapping[str, Tensor], note: Callable[[Heads, Tensor], None]) -> None:
        super().__init__(weights)
        self._note = note

    def _mix(self, heads: Heads) -> Tensor:
        self._note(heads, weights := attention_weights(heads))
        return weights @ heads.values


class _Tapped(Transformer):
    """For one pass. It notes what enters each stack, and what leaves each layer."""

    def __init__(self, model: Transformer) -> None:
        super().__init__(**vars(model))
        self.outputs: dict[str, Tensor] = {}

    def run_stack(self, ops: Any, layers: Sequence[Layer[Any]], x: Any) -> Any:
        stack = "decoder" if self.outputs else "encoder"
        tapped: list[Layer[Any]] = [
            (*first, partial(self._run, f"{stack}.{depth}", last)) for depth, (*first, last) in enumerate(layers)
        ]
        return super().run_stack(ops, tapped, self._note(f"{stack}.embedding", x))

    def _run(self, name: str, sublayer: Callable[[Tensor, Tensor], Tensor], x: Tensor, skip: Tensor) -> Tensor:
        return self._note(name, sublayer(x, skip))

    def _note(self, name: str, x: Tensor) -> Tensor:
        wide = x.double()  # The variance of a layer that is blowing up passes float32's range first.
        self.outputs[name] = torch.stack([wide.mean(), wide.var(correction=0), wide.abs().max()])
        return x


def _head_figures(heads: Heads, weights: Tensor, real_queries: Tensor) -> Tensor:
    """[heads, 4]: the arguments of `Head.of`. Only queries that have a choice of keys count."""
    masks_only = replace(heads, site=replace(heads.site, bias=None, relative_keys=None))
    visible = (position_terms(masks_only) == 0).sum(dim=-1)
    counted = ((visible > 1) & real_queries[:, None]).to(weights.dtype)  # [sentences, 1, queries]
    count = counted.sum().clamp_min(1)
    # Linear attention with RoPE has negative weights, whose sum is not 1.
    shares = functional.normalize(weights.abs(), p=1, dim=-1) * counted[..., None]
    entropy = (shares * shares.clamp_min(1e-30).log()).sum(dim=(0, 2, 3)).abs()
    uniform = (counted * visible.clamp_min(1).log()).sum().clamp_min(1e-30)
    on_one_token = shares.sum(dim=2).amax(dim=2).sum(dim=0) / count
    offset = at_offset = torch.zeros_like(entropy)
    if heads.site.kind != "cross":
        summed = shares.sum(dim=0)
        diagonals = [summed.diagonal(each, 1, 2).sum(dim=1) for each in range(-_OFFSETS, _OFFSETS + 1)]
        at_offset, index = torch.stack(diagonals).max(dim=0)
        offset = index - _OFFSETS
    return torch.stack([entropy / uniform, offset, at_offset / count, on_one_token], dim=1)


def _tensor(value: Tensor | Floats) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(np.require(value, requirements="W"))


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
