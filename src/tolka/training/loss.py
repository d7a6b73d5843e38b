"""The output layer, label-smoothed cross-entropy and their gradients, without ever holding all the logits."""

from typing import NamedTuple

import torch
from torch import Tensor

_NUMBERS_AT_ONCE = 2**20  # Few enough to stay in the processor's cache.


class OutputGradients(NamedTuple):
    """Where `factor` times the loss's gradients are added. The last two may hold only the vocabulary's last rows."""

    factor: float
    hidden: Tensor | None
    weight: Tensor | None
    bias: Tensor | None
    consistency: float = 0.0  # The weight of each even row's prediction as a label for the next row, and the reverse.


@torch.no_grad()
def output_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    smoothing: float,
    dtype: torch.dtype,
    gradients: OutputGradients | None = None,
) -> float:
    """The sum of cross_entropy(hidden @ weight.T + bias, targets, label_smoothing=smoothing).

    Rows of `hidden` beyond the targets are filler. Only the matrix products are in `dtype`.

    With p = softmax(logits), the logits' gradient is p - (1 - smoothing) * onehot - smoothing / vocabulary. Softmax
    ignores a shift, so the logits are centred: then 16 bits resolve them finely, and the smoothing adds just
    `smoothing` times the target's logit to the loss.
    """
    vocabulary, block = len(weight), max(1, _NUMBERS_AT_ONCE // weight.shape[1])
    centred, mean = torch.empty_like(weight, dtype=dtype), weight.mean(dim=0)
    for rows, destination in zip(weight.split(block), centred.split(block), strict=True):
        torch.sub(rows, mean, out=destination)
    bias = None if bias is None else bias - bias.mean()
    step = min(len(hidden), max(256, _NUMBERS_AT_ONCE // vocabulary // 64 * 64))
    wide_buffer = hidden.new_empty(step, vocabulary)
    narrow_buffer = wide_buffer if dtype == hidden.dtype else torch.empty_like(wide_buffer, dtype=dtype)
    loss = 0.0
    for top in range(0, len(targets), step):
        x, target = hidden[top : top + step].to(dtype), targets[top : top + step]
        narrow, wide = narrow_buffer[: len(x)], wide_buffer[: len(x)]
        chosen = (torch.arange(len(target), device=x.device), target)
        wide.copy_(torch.mm(x, centred.T, out=narrow))
        if bias is not None:
            wide += bias
        target_logits = wide[chosen]
        torch.softmax(wide, dim=1, out=wide)
        surprise = -wide[chosen].clamp_min(torch.finfo(wide.dtype).tiny).log()
        loss += (surprise + smoothing * target_logits).sum().item()
        if gradients is None:
            continue
        if gradients.consistency:
            twins = wide.view(-1, 2, vocabulary)
            twins.lerp_(twins.flip(1), -gradients.consistency)
        wide[chosen] -= 1 - smoothing
        # Scaled before it is narrowed, or float16 would round the small probabilities to 0.
        torch.add(wide.new_tensor(-gradients.factor * smoothing / vocabulary), wide, alpha=gradients.factor, out=wide)
        wide[len(target) :] = 0
        narrow.copy_(wide)
        if gradients.hidden is not None:
            gradients.hidden[top : top + step].add_(narrow @ centred)
        if gradients.weight is not None:
            columns = narrow[:, -len(gradients.weight) :].T
            for rows, total in zip(columns.split(block), gradients.weight.split(block), strict=True):
                total.add_(rows @ x)
        if gradients.bias is not None:
            gradients.bias.add_(wide[:, -len(gradients.bias) :].sum(dim=0))
    return loss
