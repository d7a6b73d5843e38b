"""Which optimiser changes which tensor, and their state as named arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tolka.config.training import TrainConfig
from tolka.model.parts import Parameter
from tolka.training.muon import Muon


class Optimizers:
    """Adam for everything, or Muon for the layers' matrices and Adam for the rest. Gains and biases never decay."""

    def __init__(self, trained: Mapping[Parameter, Tensor], config: TrainConfig, dtype: torch.dtype) -> None:
        matrices, decayed, undecayed = [], list[Tensor](), list[Tensor]()
        for parameter, value in trained.items():
            if parameter.role == "matrix" and config.optimizer == "muon":
                matrices.append((value, parameter.blocks))
            else:
                (decayed if parameter.role in ("matrix", "table") else undecayed).append(value)
        self.members: list[torch.optim.Optimizer] = []
        if decayed or undecayed:
            groups: list[dict[str, Any]] = [{"params": decayed}, {"params": undecayed, "weight_decay": 0.0}]
            betas, decay = (config.adam_beta1, config.adam_beta2), config.weight_decay
            self.members.append(
                torch.optim.AdamW(groups, betas=betas, eps=config.adam_epsilon, weight_decay=decay, fused=True)
            )
        if matrices:  # Its iteration would underflow in float16.
            self.members.append(Muon(matrices, config.weight_decay, torch.float32 if dtype == torch.float16 else dtype))
        self._tensors = {parameter.name: value for parameter, value in trained.items()}

    def step(self, rate: float, broken: Tensor | None = None) -> None:
        """Nothing changes if `broken`, a tensor on the device, is 1. Fused Adam takes it as a scaler would give it."""
        for optimizer in self.members:
            optimizer.found_inf = broken  # type: ignore[attr-defined]
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()

    def state(self) -> dict[str, np.ndarray]:
        return {
            f"optimizer/{index}/{name}/{key}": entry.cpu().numpy().copy()
            for index, optimizer in enumerate(self.members)
            for name, value in self._tensors.items()
            for key, entry in optimizer.state.get(value, {}).items()
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for optimizer in self.members:
            optimizer.state.clear()
        for path in state:
            if path.startswith("optimizer/"):
                _, index, name, key = path.split("/")
                value = self._tensors[name]
                self.members[int(index)].state[value][key] = torch.tensor(state[path], device=value.device)
