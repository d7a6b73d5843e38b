"""What describes a family of Hugging Face checkpoints. The same tables serve import and export."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Key(NamedTuple):
    """One key of their config, and the setting of ours that has the same value."""

    theirs: str
    ours: str
    default: Any = ...  # Theirs, if the key may be absent.


@dataclass(frozen=True)
class Family:
    architecture: str
    keys: tuple[Key, ...]
    fixed: Mapping[str, object]  # Our settings that the family's code has built in.
    activation_key: Key
    activations: Mapping[str, tuple[str, bool]]  # Their name to our (activation, gated).
    # Our parameter's name, after its stack and depth, to the tensors that are stacked into it. The names may use
    # {stack}, {depth} and {sublayers}, which is 1 in the encoder and 2 in the decoder.
    tensors: Mapping[str, list[str]]
    prefix: str  # Of the embedding tables.
    ignored: tuple[str, ...] = ()
    token_defaults: Mapping[str, int | None] = field(default_factory=dict)

    def tensor_names(self, parameter: str, gated: bool) -> list[str]:
        place = re.match(r"(?:(encoder|decoder)\.(?:(\d+)\.)?)?", parameter)
        assert place
        (stack, depth), rest = place.groups(), parameter[place.end() :]
        names = self.tensors.get(f"gated {rest}") if gated else None
        sublayers = 1 if stack == "encoder" else 2
        return [name.format(stack=stack, depth=depth, sublayers=sublayers) for name in names or self.tensors[rest]]

    def tables(self) -> tuple[str, str, str, str]:
        """Where embeddings may be stored: shared, the source's, the target's, the output layer's."""
        names = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")
        shared, source, target = (f"{self.prefix}{name}.weight" for name in names)
        return shared, source, target, "lm_head.weight"
