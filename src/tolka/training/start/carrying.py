"""The shape of the model that a run trains, where the user's `model.*` settings meet the tensors carried over."""

from collections.abc import Mapping

import msgspec

from tolka.config.model import STACKS, ModelConfig
from tolka.config.resolve import flatten, overridden
from tolka.errors import TolkaError
from tolka.model.assembly import assemble
from tolka.training.start.parts import select

# The parts whose meaning a setting changes, even if their shapes stay. Any other setting binds both stacks.
_BOUND_PARTS = {
    **dict.fromkeys(("max_length", "encoder.layers", "decoder.layers", "init_scale", "feed_forward_chunk"), ""),
    **dict.fromkeys(("heads", "head_width", "key_value_heads", "scale_attention"), "attention"),
    **dict.fromkeys(("feed_forward", "activation", "gated"), "feed_forward"),
    **dict.fromkeys(("tie_embeddings", "scale_embeddings", "scale_output", "output_bias"), "embeddings"),
    **dict.fromkeys(("relative_buckets", "relative_distance"), "self_attention"),
    **{f"{stack}.heads": f"{stack}.attention" for stack in ("encoder", "decoder")},
    **{f"{stack}.feed_forward": f"{stack}.feed_forward" for stack in ("encoder", "decoder")},
    **{f"{stack}.attention": f"{stack}.self_attention" for stack in STACKS},
    # A trained model can learn to live with another reach, or with a new branch.
    **{f"{stack}.{name}": "" for stack in STACKS for name in ("window", "local_window", "segment", "memory")},
    **dict.fromkeys(("lsh_chunk", "lsh_rounds", "lsh_buckets"), ""),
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
    for name, value in changes.items():
        if value == current[name]:
            continue
        parts = _BOUND_PARTS.get(name, "encoder,decoder")
        lost = select(model, parts) if parts else _reshaped_by(config, name, value)
        if contradicted := sorted(lost & carried):
            raise TolkaError(
                f"model.{name}={value} contradicts {contradicted[0]}, which is carried over from a model with "
                f"model.{name}={current[name]}; leave the setting out, or narrow finetune.carry"
            )
    return overridden(config, changes)


def _reshaped_by(config: ModelConfig, name: str, value: object) -> set[str]:
    kept = set(assemble(overridden(config, {name: value})).parameters())
    return {parameter.name for parameter in assemble(config).parameters() if parameter not in kept}
