"""The Transformer as an `nn.Module`."""

import math

import torch
from torch import Tensor, nn

from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.operations import TorchOperations
from tolka.backends.torch.unpadded import UnpaddedOperations
from tolka.model.parts import Floats, Parameter, Weights
from tolka.model.transformer import Transformer


class TransformerModule(nn.Module):
    """Its `state_dict` has the names of the model folder's weights. Those not given start at random."""

    def __init__(self, model: Transformer, weights: Weights | None = None) -> None:
        super().__init__()
        given = set(weights or ())
        self.model = model
        for parameter in model.parameters():
            *path, name = parameter.name.split(".")
            owner: nn.Module = self
            for step in path:
                if not hasattr(owner, step):
                    owner.add_module(step, nn.Module())
                owner = owner.get_submodule(step)
            value = (
                torch.tensor(weights[parameter.name]) if weights and parameter.name in given else _initial(parameter)
            )
            owner.register_parameter(name, nn.Parameter(value))

    def operations(self) -> TorchOperations:
        weights = dict(self.named_parameters())
        if self.training:
            return UnpaddedOperations(weights)
        return TorchOperations(weights)

    def forward(self, source: PackedBatch, target: PackedBatch) -> Tensor:
        """The output layer's input for every target token: [rows, width]."""
        ops = self.operations()
        return self.model.decode(ops, target, self.model.encode(ops, source))

    def logits(self, source: PackedBatch, target: PackedBatch) -> Tensor:
        return self.operations().linear(self.model.output, self(source, target))

    def weights(self) -> dict[str, Floats]:
        """The parameters as arrays, which on a CPU share their memory."""
        return {name: value.detach().cpu().numpy() for name, value in self.named_parameters()}


def _initial(parameter: Parameter) -> Tensor:
    value = torch.empty(parameter.shape)
    match parameter.role:
        case "matrix":  # Glorot, over the stacked blocks as a whole.
            bound = math.sqrt(6 / sum(parameter.shape))
            return value.uniform_(-bound, bound)
        case "table":  # Unit variance once multiplied by sqrt(width).
            return value.normal_(std=parameter.shape[1] ** -0.5)
        case "gain":
            return value.fill_(1)
        case "bias":
            return value.zero_()
