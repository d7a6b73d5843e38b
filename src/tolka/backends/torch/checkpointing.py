"""Gradient checkpointing: each layer keeps only its input, and runs again in the backward pass."""

from typing import Any

from torch.utils.checkpoint import checkpoint

from tolka.model.transformer import Transformer


def checkpointed(model: Transformer) -> Transformer:
    """`checkpoint` rewinds PyTorch's generator, which is all that dropout depends on, so the masks repeat."""
    return _Checkpointed(**vars(model))


class _Checkpointed(Transformer):
    def encoder_layer(self, *arguments: Any) -> Any:
        return checkpoint(super().encoder_layer, *arguments, use_reentrant=False)

    def decoder_layer(self, *arguments: Any) -> Any:
        return checkpoint(super().decoder_layer, *arguments, use_reentrant=False)
