"""Losses and gradients with a teacher's terms, in plain PyTorch on the device of the weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.batch import PackedBatch, upload
from tolka.backends.torch.dropout import Dropout, seeded
from tolka.backends.torch.operations import TorchOperations
from tolka.backends.torch.unpadded import UnpaddedOperations
from tolka.config.training import Settings
from tolka.data.pairs import TokenPairs
from tolka.model.transformer import Transformer
from tolka.store.load import load_model
from tolka.store.stored import StoredModel
from tolka.training.teacher.matching import Matching, Side, Watched
from tolka.training.teacher.reading import TeacherReading, rows_among
from tolka.training.trainable import Trainable

_LOGITS_AT_ONCE = {"cpu": 2**22, "cuda": 2**27}
_ROW_MULTIPLE = 64


class TaughtGradients:
    """Implements `Gradients`. The loss that it reports is that of the labels, without the layers' terms."""

    def __init__(self, trainable: Trainable, student: StoredModel, settings: Settings, dtype: torch.dtype) -> None:
        assert settings.teacher.model
        self._trainable, self._config, self._teaching = trainable, settings.train, settings.teacher
        self._device = next(iter(trainable.weights.values())).device
        self._dtype = torch.float32 if dtype == torch.float16 else dtype  # Teachers such as T5 overflow float16.
        self._start, self._dropout = student.manifest.tokens.start, Dropout()
        teacher = load_model(settings.teacher.model)
        self._teacher, self._reading = teacher.transformer, TeacherReading(teacher, student)
        self._weights = {name: torch.tensor(value, device=self._device) for name, value in teacher.weights.items()}
        # The teacher's output layer for the student's pieces alone.
        output, columns = self._teacher.output, upload(self._reading.targets, self._device)
        bias = self._weights[output.bias.name][columns] if output.bias else torch.zeros(len(columns)).to(self._device)
        self._output = self._weights[output.weight.name][columns] * output.scale
        self._known = upload(self._reading.known, self._device)
        self._bias = bias.masked_fill(~self._known, -torch.inf)
        self._matching = Matching(student.manifest.model, teacher.manifest.model)

    def clear(self) -> None:
        for value in self._trainable.trained.values():
            value.grad = None

    def accumulate(
        self, part: TokenPairs, dropout: float, weight: float, seed: int, consistency: float = 0.0
    ) -> float | Tensor:
        copies, tokens, device = 2 if consistency else 1, len(part.target.tokens), self._device
        part, reading, layers = part.twice() if consistency else part, self._reading, self._teaching.layers
        sites, self._dropout.rate = self._matching.sites if layers else {}, dropout
        theirs = Watched(UnpaddedOperations(self._weights), set(sites.values()))
        with torch.no_grad():
            taught, *_ = self._forward(self._teacher, theirs, reading.pairs(part), reading.start)
        ops = UnpaddedOperations(self._trainable.weights, self._dropout, self._config.attention_dropout)
        ours = Watched(ops, set(sites))
        with seeded(seed, device):
            hidden, *batches = self._forward(self._trainable.transformer, ours, part, self._start)
        sides = self._sides(part, batches)
        taught = taught.index_select(0, sides["decoder"].rows)
        cut = hidden[: copies * tokens].detach().requires_grad_()  # So that only a chunk's logits exist at a time.
        labels = upload(part.target.tokens.astype(np.int64), device)
        step, loss = max(1, _LOGITS_AT_ONCE[device.type] // len(self._output) // copies), cut.new_zeros(())
        for top in range(0, tokens, step):
            chunk = (each.unflatten(0, (copies, tokens))[:, top : top + step] for each in (cut, taught, labels))
            own, agreeing = self._losses(ops, *chunk)
            ((own + consistency * agreeing) * (weight / copies)).backward()
            loss += own.detach()
        assert cut.grad is not None
        total = (hidden[: len(cut)] * cut.grad).sum()
        if layers:
            total = total + layers * weight * tokens * self._matching.loss(ours, theirs, sides)
        total.backward()
        return (float(loss) if loss.is_cpu else loss) / copies

    def _forward(
        self, model: Transformer, ops: Any, pairs: TokenPairs, start: int
    ) -> tuple[Tensor, PackedBatch, PackedBatch]:
        source, target = (
            PackedBatch.build(tokens, side.offsets, row_multiple=_ROW_MULTIPLE, device=self._device)
            for tokens, side in ((pairs.source.tokens, pairs.source), (pairs.target.after(start), pairs.target))
        )
        with self._autocast():
            return model.decode(ops, target, model.encode(ops, source)), source, target

    def _losses(self, ops: TorchOperations, hidden: Tensor, taught: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The cross-entropy with the labels, and with the other run's prediction. Each is [runs, tokens, ...]."""
        with self._autocast():
            logits = ops.linear(self._trainable.transformer.output, hidden)
        guesses, smoothing = logits.float().log_softmax(dim=2), self._config.label_smoothing
        own = -(1 - smoothing) * guesses.gather(2, labels[..., None])[..., 0] - smoothing * guesses.mean(dim=2)
        if self._teaching.word:
            with self._autocast():
                theirs = functional.linear(taught, self._output)
            soft = -((theirs.float() + self._bias).softmax(dim=2) * guesses).sum(dim=2)
            own = own.lerp(soft, self._teaching.word * self._known[labels].float())
        agreeing = -(guesses.detach().exp().flip(0) * guesses).sum() if len(labels) == 2 else own.new_zeros(())
        return own.sum(), agreeing

    def _sides(self, part: TokenPairs, batches: Sequence[PackedBatch]) -> dict[str, Side]:
        marks = self._reading.source_marks, self._reading.target_marks
        return {
            stack: Side(batch.grid.real, upload(rows_among(side, around), self._device), len(around[0]))
            for stack, batch, side, around in zip(
                ("encoder", "decoder"), batches, (part.source, part.target), marks, strict=True
            )
        }

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32)
