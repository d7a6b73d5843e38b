"""Gradient checkpointing: each layer keeps only its input, and runs again in the backward pass."""

from collections.abc import Sequence
from typing import Any

from torch.utils.checkpoint import checkpoint

from tolka.model.transformer import Layer, Transformer, in_turn


class Checkpointed(Transformer):
    """`checkpoint` rewinds PyTorch's generator, which is all that dropout depends on, so the masks repeat."""

    def run_stack(self, ops: Any, layers: Sequence[Layer[Any]], x: Any) -> Any:
        for layer in layers:
            x = checkpoint(in_turn, layer, x, use_reentrant=False)
        return x
