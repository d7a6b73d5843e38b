"""A model with its optimisers: one update at a time."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tolka.config.training import Settings
from tolka.data.batches import split_batch
from tolka.data.pairs import TokenPairs
from tolka.errors import TolkaError
from tolka.hardware import triton_lacks
from tolka.model.parts import Floats, Weights
from tolka.store.stored import StoredModel
from tolka.training.autograd import Autograd
from tolka.training.faults import backward_fault, is_out_of_memory
from tolka.training.gradients import Gradients
from tolka.training.int8 import Int8Gradients
from tolka.training.optimizers import Optimizers
from tolka.training.precision import DTYPES, choose_precision, fastest_float
from tolka.training.teacher.gradients import TaughtGradients
from tolka.training.team import Team
from tolka.training.trainable import Trainable

logger = logging.getLogger(__name__)
_Parts = Iterator[TokenPairs]
_MEMORY_ADVICE = "try train.gradient_checkpointing=true, a lower model.max_length or a smaller model"


class Update(NamedTuple):
    loss: float  # Summed over the tokens.
    tokens: int  # Target tokens learned from.
    gradient_norm: float  # Before clipping.
    broken: str | None = None  # The layer where numbers stopped being finite. Nothing was changed.


class _Passes(NamedTuple):
    loss: float | Tensor
    tokens: int
    fault: str | None  # Of the forward pass.


class Learner:
    """The starting weights and the seed of all later dropout come from PyTorch's generator."""

    def __init__(
        self,
        model: StoredModel,
        settings: Settings,
        first_new_rows: Mapping[str, int] | None = None,
        device: str = "cpu",
        team: Team | None = None,
    ) -> None:
        self._device, self._team = device, team
        config = self._config = settings.train
        self.precision = choose_precision(settings, model, device)
        self._trainable = Trainable(model, settings.finetune, first_new_rows or {}, device)
        self._trained = list(self._trainable.trained.values())
        measured = (each.name for each in self._trainable.transformer.parameters() if not each.learned)
        self._statistics = [self._trainable.weights[name] for name in measured if name not in self._trainable.frozen]
        start, int8 = model.manifest.tokens.start, self.precision == "int8"
        dtype = DTYPES[fastest_float() if int8 else self.precision]
        self._autograd = _autograd_for(device)(self._trainable, config, start, dtype)
        self._gradients: Gradients = Int8Gradients(self._trainable, config, start) if int8 else self._autograd
        if settings.teacher.model:
            self._gradients = TaughtGradients(self._trainable, model, settings, DTYPES[self.precision])
        self._optimizers = Optimizers(self._trainable.trained, config, DTYPES[self.precision])
        self._scaler = torch.amp.GradScaler(torch.device(device).type, enabled=self.precision == "float16")
        self._runs_ahead = device != "cpu" and self.precision != "float16"  # A scaler has to see each gradient.
        self._seed, self._updates, self._pass_tokens = int(torch.randint(2**62, ())), 0, config.pass_tokens
        self._weighed: Weights | None = None
        self.parameter_count = sum(value.numel() for value in self._trainable.weights.values())
        self.trained_count = sum(value.numel() for value in self._trained)

    @property
    def trainable(self) -> Trainable:
        return self._trainable

    def update(
        self, batch: TokenPairs, rate: float, dropout: float, hurry: Callable[[], bool], consistency: float = 0.0
    ) -> Update:
        """A batch of several passes ends early on `hurry()`. All ranks of a team are given the same batch."""
        self._updates += 1
        differentiate = partial(self._differentiate, batch, dropout, consistency, hurry)
        if self._runs_ahead and (update := self._update_unwatched(rate, *differentiate(watched=False))):
            return update
        first_scale = self._scaler.get_scale()
        while True:
            passes, norm = differentiate(watched=True)
            scale = self._scaler.get_scale()
            self._scaler.update()
            if passes.fault is None and math.isfinite(norm):
                self._step(rate, norm)
                self._update_statistics()
                return Update(float(passes.loss), passes.tokens, float(norm))
            # After an ordinary overflow of float16 the scale has fallen, and the same batch runs again.
            if passes.fault or not 1 <= self._scaler.get_scale() < scale:
                self._scaler.update(first_scale)
                return Update(0.0, 0, math.inf, passes.fault or backward_fault(self._trainable.trained))

    def cross_entropy(self, pairs: TokenPairs) -> float:
        """For each target token, without dropout or smoothing."""
        arrays = self._weighed or self.weights()
        weights = {name: self._on_device(array) for name, array in arrays.items()}
        total = self._within_memory(
            pairs, lambda parts: sum(self._autograd.plain_loss(each, weights) for each in parts)
        )
        return total / len(pairs.target.tokens)

    def weights(self) -> dict[str, Floats]:
        """With LoRA merged. They may change with the next update: copy what you keep."""
        return self._trainable.merged()

    @contextmanager
    def weighing(self, weights: Weights) -> Iterator[None]:
        """`cross_entropy` uses these in the meantime."""
        self._weighed = weights
        try:
            yield
        finally:
            self._weighed = None

    def state(self) -> dict[str, np.ndarray]:
        """A copy of all that later updates depend on, beyond the starting model and the settings."""
        numbers = {"seed": self._seed, "updates": self._updates, "pass_tokens": self._pass_tokens}
        return {
            **{f"weight/{name}": value.detach().cpu().numpy().copy() for name, value in self._trainable.own.items()},
            **self._optimizers.state(),
            **{f"scaler/{name}": np.array(value) for name, value in self._scaler.state_dict().items()},
            **{name: np.array(value) for name, value in numbers.items()},
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, value in self._trainable.own.items():
            value.detach().copy_(self._on_device(state[f"weight/{name}"]))
        self._optimizers.restore(state)
        if "scaler/scale" in state:  # A run from another device may have had no scale.
            self._scaler.load_state_dict({name: state[f"scaler/{name}"].item() for name in self._scaler.state_dict()})
        self._seed, self._updates = state["seed"].item(), state["updates"].item()
        self._pass_tokens = min(self._pass_tokens, state["pass_tokens"].item())

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements="W")).to(self._device)

    def _differentiate(
        self, batch: TokenPairs, dropout: float, consistency: float, hurry: Callable[[], bool], watched: bool
    ) -> tuple[_Passes, Tensor]:
        """Leaves the gradients, and returns their norm too. Only if `watched` is a loss read, and a fault found."""
        size = len(batch.target.tokens)
        accumulate = partial(self._accumulate, size, dropout, consistency, hurry, watched)
        passes = self._within_memory(self._team.share(batch) if self._team else batch, accumulate)
        if self._team:
            passes = self._of_all_ranks(self._team, passes._replace(tokens=size), watched)
        for optimizer in self._optimizers.members:
            self._scaler.unscale_(optimizer)
        return passes, torch.nn.utils.get_total_norm([each.grad for each in self._trained if each.grad is not None])

    def _accumulate(
        self, size: int, dropout: float, consistency: float, hurry: Callable[[], bool], watched: bool, parts: _Parts
    ) -> _Passes:
        self._gradients.clear()
        weight = self._scaler.scale(torch.tensor(1 / size, device=self._device if watched else "cpu")).item()
        loss: float | Tensor = 0.0
        tokens, (rank, ranks) = 0, (self._team.rank, self._team.size) if self._team else (0, 1)
        for index, part in zip(count(rank, ranks), filter(len, parts)):  # A rank's share may be empty.
            seed = int(np.random.SeedSequence([self._seed, self._updates, index]).generate_state(1)[0])
            loss += self._gradients.accumulate(part, dropout, weight, seed, consistency)
            tokens += len(part.target.tokens)
            if watched and not math.isfinite(loss):
                return _Passes(loss, tokens, self._autograd.first_fault(part, dropout, seed) or "output")
            if hurry():
                break
        return _Passes(loss, tokens, None)

    def _of_all_ranks(self, team: Team, own: _Passes, watched: bool) -> _Passes:
        """From here on the ranks hold the same numbers, so they skip, rescale and clip alike without a word."""
        for value in self._trained:
            if value.grad is None:
                value.grad = torch.zeros_like(value)
        loss = torch.zeros((), device=self._device) + own.loss
        team.add_up([loss, *(value.grad for value in self._trained if value.grad is not None)])
        broken = watched and not math.isfinite(loss)
        return _Passes(loss, own.tokens, next(filter(None, team.gather(own.fault)), "output") if broken else None)

    def _update_unwatched(self, rate: float, passes: _Passes, norm: Tensor) -> Update | None:
        """The device skips the step if a number is not finite. The caller then runs the batch again to see why."""
        from tolka.training.cuda import fetch_later

        figures = torch.stack([torch.as_tensor(passes.loss), norm])
        fetch = fetch_later(figures)
        self._step(rate, norm, broken=1 - figures.isfinite().all().float())
        loss, size = fetch()
        if not math.isfinite(loss + size):
            return None
        self._update_statistics()
        return Update(loss, passes.tokens, size)

    def _step(self, rate: float, norm: Tensor, broken: Tensor | None = None) -> None:
        if self._config.clip_norm is not None and (broken is not None or norm > self._config.clip_norm):
            torch.nn.utils.clip_grads_with_norm_(self._trained, self._config.clip_norm, norm)
        try:
            self._optimizers.step(rate, broken)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise TolkaError("out of memory in the optimiser: try finetune.lora_rank or a smaller model") from error

    def _update_statistics(self) -> None:
        self._autograd.update_statistics()
        if self._team and self._statistics:
            self._team.add_up(self._statistics)
            torch._foreach_div_(self._statistics, self._team.size)

    def _within_memory[Result](self, pairs: TokenPairs, passes: Callable[[_Parts], Result]) -> Result:
        """Starts all passes again, smaller, when one fails: it may have added a part of its gradient."""
        while True:
            part = pairs
            try:
                return passes((part := each) for each in split_batch(pairs, self._pass_tokens))
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            source, target = len(part.source.tokens), len(part.target.tokens)
            if len(part) == 1 or self._pass_tokens == 1:
                raise TolkaError(f"out of memory on one pair of {source} and {target} tokens: {_MEMORY_ADVICE}")
            self._pass_tokens = max(1, min(self._pass_tokens, (source + target + 3) // 2) // 2)
            logger.warning("out of memory: going on with train.pass_tokens=%d", self._pass_tokens)


def _autograd_for(device: str) -> type[Autograd]:
    if device == "cpu":
        return Autograd
    if missing := triton_lacks():
        raise TolkaError(f"training on a GPU needs {missing}; pass --device cpu")
    from tolka.training.cuda import CudaAutograd

    return CudaAutograd
