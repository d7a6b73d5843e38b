"""The shape of the model that a run trains, where the user's `model.*` settings meet the tensors carried over."""

from collections.abc import Mapping

import msgspec

from tolka.config.model import STACKS, ModelConfig
from tolka.config.resolve import flatten, overridden
from tolka.errors import TolkaError
from tolka.model.assembly import assemble
from tolka.model.attention import KINDS
from tolka.training.start.parts import select

_REACH = ("window", "global_tokens", "local_window", "segment", "memory")
# The parts whose meaning a setting changes, even if their shapes stay. Any other setting binds both stacks.
_BOUND_PARTS = {
    **dict.fromkeys(("max_length", "encoder.layers", "decoder.layers", "init_scale", "feed_forward_chunk"), ""),
    **dict.fromkeys(("heads", "head_width", "key_value_heads", "scale_attention"), "attention"),
    **dict.fromkeys(("feed_forward", "activation", "gated"), "feed_forward"),
    **dict.fromkeys(("tie_embeddings", "scale_embeddings", "scale_output", "output_bias"), "embeddings"),
    **dict.fromkeys(("relative_buckets", "relative_distance"), "self_attention"),
    **{f"{stack}.heads": f"{stack}.attention" for stack in STACKS},
    **{f"{stack}.feed_forward": f"{stack}.feed_forward" for stack in STACKS},
    **{f"{stack}.attention": f"{stack}.self_attention" for stack in STACKS},
    **{f"{stack}.groups": stack for stack in STACKS},
    # A trained model can learn to live with another reach or epsilon, or with a new branch.
    **{f"{stack}.{name}": "" for stack in STACKS for name in _REACH},
    **dict.fromkeys(("lsh_chunk", "lsh_rounds", "lsh_buckets", "norm_epsilon"), ""),
    "cross_attention": "cross_attention",
    **dict.fromkeys(("width", "embedding_width"), "all"),
}


def reshaped(config: ModelConfig, changes: Mapping[str, object], carried: set[str]) -> ModelConfig:
    """`config` with `changes`, which are checked values by dotted name."""
    model, current = assemble(config), dict(flatten(msgspec.to_builtins(config)))
    changes = dict(changes)
    for size in ("heads", "feed_forward"):
        for name in (f"encoder.{size}", f"decoder.{size}"):
            if size in changes and current[name]:  # An imported stack's own value would hide the change.
                changes.setdefault(name, changes[size])
            current[name] = current[name] or current[size]
    unbound = []
    for name in (name for name in changes if changes[name] != current[name]):
        parts = (
            "" if _same_arithmetic(name, current[name], changes[name]) else _BOUND_PARTS.get(name, "encoder,decoder")
        )
        _require_none(select(model, parts) & carried, [name], changes, current)
        unbound += [] if parts else [name]
    changed = overridden(config, changes)
    lost = {parameter.name for parameter in set(model.parameters()) - set(assemble(changed).parameters())}
    _require_none(lost & carried, unbound, changes, current)
    return changed


def _same_arithmetic(name: str, old: object, new: object) -> bool:
    """Longformer itself starts from a model with full attention."""
    kinds = [KINDS.get(str(each)) for each in (old, new)]
    return name.endswith(".attention") and len({kind and kind.method for kind in kinds}) == 1


def _require_none(lost: set[str], names: list[str], new: Mapping[str, object], old: Mapping[str, object]) -> None:
    if lost:
        asked, had = (" with ".join(f"model.{name}={each[name]}" for name in names) for each in (new, old))
        raise TolkaError(
            f"{asked} contradicts {min(lost)}, which is carried over from a model with {had}; "
            "leave the setting out, or narrow finetune.carry"
        )
