"""The output layer and label-smoothed cross-entropy as one operation."""

from typing import Any

import torch
from torch import Tensor

_LOGITS_AT_ONCE = 2**21  # Few enough to stay in the processor's cache.


def output_loss(hidden: Tensor, weight: Tensor, targets: Tensor, counted: Tensor, smoothing: float) -> Tensor:
    """The sum over the `counted` rows of cross_entropy(hidden @ weight.T, targets, label_smoothing=smoothing)."""
    loss: Tensor = _OutputLoss.apply(hidden, weight, targets, counted, smoothing)
    return loss


class _OutputLoss(torch.autograd.Function):
    """Turns a few rows of logits at a time into their gradient, so that the whole matrix never exists.

    With p = softmax(logits), the gradient is p - (1 - smoothing) * onehot - smoothing / vocabulary. The last term is
    the same for every logit, so it is applied to the mean weight and the summed input instead.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, counted: Tensor, smoothing: float) -> Tensor:
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else hidden.dtype
        with torch.autocast(device, enabled=False):
            hidden = hidden * counted[:, None]
            narrow_weight, mean_weight = weight.to(dtype), weight.mean(dim=0)
            weight_gradient = torch.zeros_like(narrow_weight)
            hidden_gradients, target_logits, target_probabilities = [], [], []
            rows = max(256, _LOGITS_AT_ONCE // len(weight) // 64 * 64)
            for x, target in zip(hidden.to(dtype).split(rows), targets.split(rows), strict=True):
                logits = x @ narrow_weight.T
                gradient = logits.softmax(dim=1)
                chosen = (torch.arange(len(x), device=device), target)  # `gather` would copy bfloat16 to float32.
                target_logits.append(logits[chosen])
                target_probabilities.append(gradient[chosen])
                gradient[chosen] -= 1 - smoothing
                hidden_gradients.append(gradient @ narrow_weight)
                weight_gradient.addmm_(gradient.T, x)
            hidden_gradient = (torch.cat(hidden_gradients) - smoothing * mean_weight) * counted[:, None]
            ctx.save_for_backward(hidden_gradient, weight_gradient - smoothing / len(weight) * hidden.sum(dim=0))
            target_logit, probability = (torch.cat(each).to(hidden) for each in (target_logits, target_probabilities))
            surprise = -probability.clamp_min(torch.finfo(dtype).tiny).log()
            return ((surprise + smoothing * (target_logit - hidden @ mean_weight)) * counted).sum()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        hidden_gradient, weight_gradient = ctx.saved_tensors
        return outer * hidden_gradient, outer * weight_gradient, None, None, None
