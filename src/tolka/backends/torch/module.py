"""The Transformer as an `nn.Module`."""

import math

import torch
from torch import Tensor, nn

from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.batch_norm import BatchMoments
from tolka.backends.torch.checkpointing import Checkpointed
from tolka.backends.torch.operations import TorchOperations
from tolka.backends.torch.reversible import Reversing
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
            if parameter.learned:
                owner.register_parameter(name, nn.Parameter(value))
            else:
                owner.register_buffer(name, value)

    def tensors(self) -> dict[str, Tensor]:
        return {**dict(self.named_parameters()), **dict(self.named_buffers())}

    def forward(self, source: PackedBatch, target: PackedBatch) -> Tensor:
        """The output layer's input for every target token: [rows, table_width]."""
        if not self.training:
            return full_pass(self.model, TorchOperations(self.tensors()), source, target)
        moments, buffers = BatchMoments(source.real_rows, target.real_rows), dict(self.named_buffers())
        before = {name: value.clone() for name, value in buffers.items()}  # The backward pass may need them.
        hidden = full_pass(self.model, UnpaddedOperations(self.tensors() | before, moments=moments), source, target)
        moments.update(buffers)
        return hidden

    def logits(self, source: PackedBatch, target: PackedBatch) -> Tensor:
        return TorchOperations(self.tensors()).linear(self.model.output, self(source, target))

    def weights(self) -> dict[str, Floats]:
        """As arrays, which on a CPU share their memory."""
        return {name: value.detach().cpu().numpy() for name, value in self.tensors().items()}


def full_pass(
    model: Transformer, ops: TorchOperations, source: PackedBatch, target: PackedBatch, checkpointing: bool = False
) -> Tensor:
    """With the ways of saving memory for the backward pass that apply."""
    if torch.is_grad_enabled() and model.config.reversible:
        model = Reversing(model)
    elif torch.is_grad_enabled() and checkpointing:
        model = Checkpointed(**vars(model))
    return model.decode(ops, target, model.encode(ops, source))


def _initial(parameter: Parameter) -> Tensor:
    value = torch.empty(parameter.shape)
    match parameter.role:
        case "matrix":  # Glorot, over the stacked blocks as a whole.
            bound, scales = math.sqrt(6 / sum(parameter.shape)), torch.tensor(parameter.initial_scales)
            value.uniform_(-bound, bound).view(len(scales), -1).mul_(scales[:, None])
            return value
        case "table":  # Unit variance once multiplied by sqrt(width).
            return value.normal_(std=parameter.initial_scales[0] * parameter.shape[1] ** -0.5)
        case "gain" | "variance":
            return value.fill_(1)
        case "bias" | "mean":
            return value.zero_()
