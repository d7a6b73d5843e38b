"""A model's weights in training: which of them learn, which are frozen, and LoRA's branches."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from tolka.backends.torch.module import TransformerModule
from tolka.backends.torch.training import Branch
from tolka.config.finetuning import FinetuneConfig
from tolka.errors import TolkaError
from tolka.model.parts import Floats, Parameter
from tolka.store.stored import StoredModel
from tolka.training.start.parts import select


class Trainable:
    """A table or bias that is otherwise fixed still learns from its row in `first_new_rows` on."""

    def __init__(
        self, model: StoredModel, config: FinetuneConfig, first_new_rows: Mapping[str, int], device: str = "cpu"
    ) -> None:
        self.transformer = model.transformer
        frozen, given = select(self.transformer, config.freeze), set(model.weights)
        self.frozen = frozen
        self.weights = TransformerModule(self.transformer, model.weights).to(device).tensors()
        self.branches: dict[str, Branch] = {}  # By the name of the matrix.
        self.trained: dict[Parameter, Tensor] = {}  # What the optimisers change.
        measured = {parameter.name for parameter in self.transformer.parameters() if not parameter.learned}
        for parameter in self.transformer.parameters():
            name, value = parameter.name, self.weights[parameter.name]
            # A tensor that starts at random has nothing for LoRA to adapt, so it learns in full.
            value.requires_grad_(parameter.learned and name not in frozen and not (config.lora_rank and name in given))
            if value.requires_grad:
                self.trained[parameter] = value
            elif config.lora_rank and parameter.role == "matrix" and name not in frozen:
                self._add_branch(parameter, config.lora_rank, config.lora_alpha or 2 * config.lora_rank)
            elif first_new_rows.get(name, len(value)) < len(value):
                rows = nn.Parameter(value.data[first_new_rows[name] :])  # It shares the table's memory.
                self.trained[Parameter(name, tuple(rows.shape), parameter.role)] = rows
        if not self.trained:
            raise TolkaError(f"finetune.freeze={config.freeze} leaves nothing to train")
        if config.lora_rank and not self.branches:
            raise TolkaError("finetune.lora_rank needs a layer that is carried over from --init and is not frozen")
        # What `model` cannot give again.
        self.own = {name: value for name, value in self.weights.items() if name not in given or name in measured}
        self.own |= {parameter.name: value for parameter, value in self.trained.items()}

    @torch.no_grad()
    def merged_tensors(self) -> dict[str, Tensor]:
        """Those without a branch share the memory of the weights in training."""
        merged = {name: value.detach() for name, value in self.weights.items()}
        for name, (down, up, scale) in self.branches.items():
            merged[name] = torch.addmm(merged[name], up, down, alpha=scale)
        return merged

    def merged(self) -> dict[str, Floats]:
        return {name: value.cpu().numpy() for name, value in self.merged_tensors().items()}

    def _add_branch(self, matrix: Parameter, rank: int, alpha: float) -> None:
        (outputs, inputs), device = matrix.shape, self.weights[matrix.name].device
        if rank > max(matrix.shape):
            raise TolkaError(f"finetune.lora_rank={rank} is more than the size of {matrix.name}, {outputs} x {inputs}")
        down = nn.Parameter(torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5).to(device))
        up = nn.Parameter(torch.zeros(outputs, rank, device=device))
        self.branches[matrix.name] = Branch(down, up, alpha / rank)
        self.trained[Parameter(f"{matrix.name}.down", (rank, inputs), "matrix")] = down
        self.trained[Parameter(f"{matrix.name}.up", (outputs, rank), "matrix", matrix.blocks)] = up
