"""A module with its optimisers: one update at a time."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.module import TransformerModule
from tolka.config.training import TrainConfig
from tolka.data.batches import split_batch
from tolka.data.pairs import TokenPairs
from tolka.errors import TolkaError
from tolka.training.loss import output_loss
from tolka.training.muon import Muon

_ROW_MULTIPLE = 64
_MAX_BAD_UPDATES = 10


class Learner:
    def __init__(self, module: TransformerModule, config: TrainConfig, start_token: int) -> None:
        self.module, self._config, self._start_token = module, config, start_token
        module.attention_dropout = config.attention_dropout
        narrow = config.precision == "bfloat16" or (config.precision == "auto" and _has_fast_bfloat16())
        self.dtype = torch.bfloat16 if narrow else torch.float32
        self._parameters = list(module.parameters())
        self.optimizers = _optimizers(module, config, self.dtype)
        self._bad_updates = 0

    def update(self, batch: TokenPairs, rate: float, dropout: float, hurry: Callable[[], bool]) -> tuple[float, int]:
        """Returns the summed loss and the target tokens used. A batch of several passes ends early on `hurry()`."""
        self.module.dropout.rate = dropout
        loss, tokens = 0.0, 0
        for part in split_batch(batch, self._config.pass_tokens):
            part_loss = self._loss(part, self._config.label_smoothing)
            (part_loss / len(batch.target.tokens)).backward()
            loss, tokens = loss + part_loss.item(), tokens + len(part.target.tokens)
            if hurry():
                break
        norm = torch.nn.utils.get_total_norm([each.grad for each in self._parameters if each.grad is not None])
        if math.isfinite(norm):
            self._apply(rate, norm)
        else:
            self._bad_updates += 1
            loss, tokens = 0.0, 0
        self.module.zero_grad()
        if self._bad_updates >= _MAX_BAD_UPDATES:
            raise TolkaError("training diverged: the gradient is not finite; lower train.learning_rate")
        return loss, tokens

    def cross_entropy(self, pairs: TokenPairs) -> float:
        """For each target token, without dropout or smoothing."""
        self.module.eval()
        with torch.no_grad():
            total = sum(self._loss(part, 0.0).item() for part in split_batch(pairs, self._config.pass_tokens))
        self.module.train()
        return total / len(pairs.target.tokens)

    def _apply(self, rate: float, norm: Tensor) -> None:
        self._bad_updates = 0
        if self._config.clip_norm is not None and norm > self._config.clip_norm:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, self._config.clip_norm, norm)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()

    def _loss(self, pairs: TokenPairs, smoothing: float) -> Tensor:
        expected = pairs.target.tokens.astype(np.int64)
        inputs = np.roll(expected, 1)
        inputs[pairs.target.offsets[:-1]] = self._start_token
        source = PackedBatch.build(pairs.source.tokens, pairs.source.offsets, row_multiple=_ROW_MULTIPLE)
        target = PackedBatch.build(inputs, pairs.target.offsets, row_multiple=_ROW_MULTIPLE)
        rows, output = len(target.tokens), self.module.model.output
        labels = torch.from_numpy(np.pad(expected, (0, rows - len(expected))))
        with torch.autocast("cpu", torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            hidden = self.module(source, target) * output.scale
            weight: Tensor = self.module.get_parameter(output.weight.name)
            if output.bias:  # As the weight of one more input, which is always 1.
                hidden = torch.nn.functional.pad(hidden, (0, 1), value=1.0)
                weight = torch.column_stack([weight, self.module.get_parameter(output.bias.name)])
            return output_loss(hidden, weight, labels, torch.arange(rows) < len(expected), smoothing)


def _has_fast_bfloat16() -> bool:
    """Elsewhere bfloat16 is emulated, and slower than float32."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def _optimizers(module: TransformerModule, config: TrainConfig, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Adam for everything, or Muon for the layers' matrices and Adam for the rest. Gains and biases never decay."""
    matrices, decayed, undecayed = [], list[Tensor](), list[Tensor]()
    for parameter in module.model.parameters():
        value = module.get_parameter(parameter.name)
        if parameter.role == "matrix" and config.optimizer == "muon":
            matrices.append((value, parameter.blocks))
        else:
            (decayed if parameter.role in ("matrix", "table") else undecayed).append(value)
    adam = torch.optim.AdamW(
        [{"params": decayed, "weight_decay": config.weight_decay}, {"params": undecayed, "weight_decay": 0.0}],
        betas=(config.adam_beta1, config.adam_beta2),
        eps=config.adam_epsilon,
        fused=True,
    )
    return [adam, Muon(matrices, config.weight_decay, dtype)] if matrices else [adam]
