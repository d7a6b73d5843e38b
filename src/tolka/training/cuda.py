"""Losses and gradients on a GPU, with nothing read back, so that the host can run ahead of the device."""

from collections.abc import Callable, Mapping
from functools import cached_property

import torch
from torch import Tensor

from tolka.backends.cuda.kernels.linear import wide_product
from tolka.backends.cuda.kernels.output import ROUND, to_gradient
from tolka.backends.cuda.operations import CudaOperations, FusedDropout, NarrowWeights
from tolka.backends.torch.batch_norm import BatchMoments
from tolka.backends.torch.training import TrainingOperations
from tolka.training.autograd import Autograd
from tolka.training.loss import OutputGradients

_LOGITS_AT_ONCE = 2**29


class CudaAutograd(Autograd):
    """Implements `Gradients`."""

    row_multiple = 1

    def clear(self) -> None:
        super().clear()
        self._narrow.refresh()

    @cached_property
    def _narrow(self) -> NarrowWeights:
        return NarrowWeights(self._model, self._trainable.weights, self._dtype)

    def _operations(self, dropout: float, moments: BatchMoments, plainly: bool = False) -> TrainingOperations:
        config, trainable = self._config, self._trainable
        return CudaOperations(
            *(self._model, self._narrow, trainable.weights, FusedDropout(dropout), config.attention_dropout),
            *(moments, trainable.branches, self._totals()),
            eager=plainly or config.gradient_checkpointing,
        )

    def _loss(
        self,
        hidden: Tensor,
        weights: Mapping[str, Tensor],
        targets: Tensor,
        smoothing: float,
        gradients: OutputGradients | None = None,
    ) -> Tensor:
        """As `output_loss`, which also explains the centring."""
        output, gradients = self._model.output, gradients or OutputGradients(0.0, None, None, None)
        weight, bias = weights[output.weight.name].detach(), weights[output.bias.name].detach() if output.bias else None
        vocabulary, hidden = len(weight), hidden.detach().to(self._dtype)
        centred = weight.new_zeros(vocabulary + -vocabulary % ROUND, weight.shape[1], dtype=self._dtype)
        torch.sub(weight, weight.mean(dim=0), out=centred[:vocabulary])
        bias = None if bias is None else bias - bias.mean()
        step, losses = max(2, _LOGITS_AT_ONCE // len(centred) // 2 * 2), []
        for top in range(0, len(targets), step):
            x, target = hidden[top : top + step], targets[top : top + step]
            logits = x @ centred.T
            chosen = logits.gather(1, target[:, None])[:, 0].float() + (0 if bias is None else bias[target])
            totals = to_gradient(logits, bias, vocabulary, target, smoothing, gradients.factor, gradients.consistency)
            losses.append(totals - (1 - smoothing) * chosen)
            if gradients.hidden is not None:
                gradients.hidden[top : top + step].add_(logits @ centred)
            if gradients.weight is not None:
                gradients.weight.add_(wide_product(logits.T, x)[vocabulary - len(gradients.weight) : vocabulary])
            if gradients.bias is not None:
                gradients.bias.add_(
                    logits.sum(dim=0, dtype=torch.float32)[vocabulary - len(gradients.bias) : vocabulary]
                )
        return torch.cat(losses).sum()


def fetch_later(figures: Tensor) -> Callable[[], list[float]]:
    """The result waits for these figures alone, not for work that is queued after this call."""
    copy, done = figures.to("cpu", non_blocking=True), torch.cuda.Event()
    done.record(torch.cuda.current_stream(figures.device))

    def fetch() -> list[float]:
        done.synchronize()
        return copy.tolist()

    return fetch
