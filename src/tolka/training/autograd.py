"""Losses and gradients from PyTorch."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tolka.backends.torch.batch import PackedBatch, upload
from tolka.backends.torch.batch_norm import BatchMoments
from tolka.backends.torch.compression import compressed_activations
from tolka.backends.torch.dropout import Dropout, seeded
from tolka.backends.torch.module import full_pass
from tolka.backends.torch.training import TrainingOperations
from tolka.backends.torch.unpadded import UnpaddedOperations
from tolka.config.training import TrainConfig
from tolka.data.pairs import TokenPairs
from tolka.training.faults import Watcher
from tolka.training.loss import OutputGradients, output_loss
from tolka.training.trainable import Trainable


class Autograd:
    """Implements `Gradients`."""

    row_multiple = 64

    def __init__(self, trainable: Trainable, config: TrainConfig, start_token: int, dtype: torch.dtype) -> None:
        self._trainable, self._config, self._start_token, self._dtype = trainable, config, start_token, dtype
        self._model, self._dropout = trainable.transformer, Dropout()
        self._device = trainable.weights[self._model.output.weight.name].device
        # The loss and the look-ups add to these gradients in place.
        wide = (self._model.source_embedding.table, self._model.target_embedding.table, self._model.output.weight)
        names = {parameter.name for parameter in (*wide, self._model.output.bias) if parameter}
        self._by_token = {each.name: value for each, value in trainable.trained.items() if each.name in names}
        self._moments: list[BatchMoments] = []  # Of this update's passes.

    def clear(self) -> None:
        self._moments.clear()
        for parameter, value in self._trainable.trained.items():
            if parameter.name not in self._by_token:
                value.grad = None
            else:
                value.grad = torch.zeros_like(value) if value.grad is None else value.grad.zero_()

    def accumulate(
        self, part: TokenPairs, dropout: float, weight: float, seed: int, consistency: float = 0.0
    ) -> float | Tensor:
        copies, rows = 2 if consistency else 1, len(part.target.tokens)
        part = part.twice() if consistency else part
        targets = self._targets(part)
        self._moments.append(moments := self._moments_for(part))
        with (
            seeded(seed, self._device),
            compressed_activations() if self._config.compress_activations else nullcontext(),
        ):
            hidden = self._hidden(self._operations(dropout, moments), part)
        if consistency:  # The loss wants the two runs of a token side by side.
            order = torch.arange(2 * rows, device=self._device).view(2, rows).T.flatten()
            hidden, targets = hidden[order], targets[order]
        output, totals = self._model.output, self._totals()
        gradients = OutputGradients(
            factor=weight / copies,
            hidden=torch.zeros_like(hidden) if hidden.requires_grad else None,
            weight=totals.get(output.weight.name),
            bias=totals.get(output.bias.name) if output.bias else None,
            consistency=consistency,
        )
        loss = self._loss(hidden, self._trainable.weights, targets, self._config.label_smoothing, gradients)
        if hidden.requires_grad:
            hidden.backward(gradients.hidden)
        return loss / copies

    def update_statistics(self) -> None:
        """Batch norm's, once the update has proved sound."""
        for moments in self._moments:
            moments.update(self._trainable.weights)

    @torch.no_grad()
    def plain_loss(self, part: TokenPairs, weights: Mapping[str, Tensor]) -> float:
        """Summed, without dropout or smoothing."""
        hidden = self._hidden(UnpaddedOperations(weights), part)
        return float(self._loss(hidden, weights, self._targets(part), 0.0))

    @torch.no_grad()
    def first_fault(self, part: TokenPairs, dropout: float, seed: int) -> str | None:
        """Repeats a forward pass, and names the first layer whose result is not finite."""
        watcher = Watcher(self._operations(dropout, self._moments_for(part), plainly=True))
        with seeded(seed, self._device):
            self._hidden(watcher, part)
        return watcher.fault

    def _moments_for(self, pairs: TokenPairs) -> BatchMoments:
        return BatchMoments(len(pairs.source.tokens), len(pairs.target.tokens), self._trainable.frozen)

    def _targets(self, pairs: TokenPairs) -> Tensor:
        return upload(pairs.target.tokens.astype(np.int64), self._device)

    def _totals(self) -> dict[str, Tensor]:
        return {name: value.grad for name, value in self._by_token.items() if value.grad is not None}

    def _operations(self, dropout: float, moments: BatchMoments, plainly: bool = False) -> TrainingOperations:
        """`plainly` is for a wrapper, which needs every result as a tensor."""
        self._dropout.rate, attention_dropout = dropout, self._config.attention_dropout
        weights, branches = self._trainable.weights, self._trainable.branches
        return TrainingOperations(weights, self._dropout, attention_dropout, moments, branches, self._totals())

    def _hidden(self, ops: Any, pairs: TokenPairs) -> Tensor:
        inputs = pairs.target.after(self._start_token)
        source = PackedBatch.build(
            pairs.source.tokens, pairs.source.offsets, row_multiple=self.row_multiple, device=self._device
        )
        target = PackedBatch.build(inputs, pairs.target.offsets, row_multiple=self.row_multiple, device=self._device)
        # The cache would hold the casts of all weights, even under checkpointing, and each is used only once.
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32, cache_enabled=False):
            hidden = full_pass(self._model, ops, source, target, self._config.gradient_checkpointing)
        return hidden.float() * self._model.output.scale

    def _loss(
        self,
        hidden: Tensor,
        weights: Mapping[str, Tensor],
        targets: Tensor,
        smoothing: float,
        gradients: OutputGradients | None = None,
    ) -> float | Tensor:
        output = self._model.output
        bias = weights[output.bias.name] if output.bias else None
        return output_loss(hidden, weights[output.weight.name], bias, targets, smoothing, self._dtype, gradients)
