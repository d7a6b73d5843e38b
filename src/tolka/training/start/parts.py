"""The names by which `finetune.carry` and `finetune.freeze` refer to parameters."""

import re
from collections import defaultdict

from tolka.config.model import STACKS
from tolka.errors import TolkaError
from tolka.model.transformer import Transformer

# Each kind, and what its parameters' names match. A sublayer's norm belongs to the sublayer too.
_KINDS = {
    "embeddings": r"^(source_embedding|embedding|output)\.",
    "positions": r"\.(positions|position_bias|relative_keys\.weight|content_bias|distance_bias)$",
    "attention": r"_attention\.|position_bias",
    "self_attention": r"self_attention\.|position_bias",
    "cross_attention": r"cross_attention\.",
    "feed_forward": r"feed_forward\.",
    "norms": r"norm\.",
}


def select(model: Transformer, parts: str) -> set[str]:
    """The names of the parameters in a comma-separated list of parts, such as `embeddings,decoder.0.attention`."""
    members: defaultdict[str, set[str]] = defaultdict(set)
    for parameter in model.parameters():
        for part in _parts_holding(parameter.name if parameter.learned else _gain_beside(model, parameter.name)):
            members[part].add(parameter.name)
    asked = parts.replace(",", " ").split()
    for part in asked:
        if part not in members:
            broad = ", ".join(name for name in ("all", *STACKS, *_KINDS) if name in members)
            layers = " and ".join(
                f"{name}.0 to {name}.{model.config.stack(name).distinct_layers - 1}" for name in STACKS
            )
            raise TolkaError(
                f"the model has no part {part!r}; choose from {broad}, the layers {layers}, "
                "or a kind within a stack or a layer, such as decoder.cross_attention or encoder.0.norms"
            )
    return {name for part in asked for name in members[part]}


def _gain_beside(model: Transformer, statistic: str) -> str:
    """Batch norm's statistics are named by depth, but belong to their norm, which layers may share."""
    stack, depth, *rest = statistic.split(".")
    return ".".join([stack, str(model.config.stack(stack).group(int(depth))), *rest]) if depth.isdigit() else statistic


def _parts_holding(parameter: str) -> list[str]:
    stack, depth, *_ = parameter.split(".")
    places = [] if stack not in STACKS else [stack, f"{stack}.{depth}"] if depth.isdigit() else [stack]
    kinds = [kind for kind, pattern in _KINDS.items() if re.search(pattern, parameter)]
    return ["all", *places, *kinds, *(f"{place}.{kind}" for place in places for kind in kinds)]
