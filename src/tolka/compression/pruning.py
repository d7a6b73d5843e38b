"""Choosing the heads and feed-forward units that matter least, and cutting them out of the weights."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tolka.config.model import ATTENTIONS, STACKS, ModelConfig, Stack, Sublayer
from tolka.errors import TolkaError
from tolka.model.assembly import assemble, deepnorm
from tolka.model.combinations import obstacle_to_pruning
from tolka.model.parts import Floats, Integers
from tolka.store.stored import StoredModel

_UNIT_GROUP = 64  # The engines pad a layer to a multiple of up to this, so a finer cut would gain no time.


class Place(NamedTuple):
    """A sublayer's weights, which layers may share. Its members are its heads or its units."""

    stack: Stack
    layer: int
    sublayer: Sublayer

    @property
    def name(self) -> str:
        return f"{self.stack}.{self.layer}.{self.sublayer}"

    @property
    def attends(self) -> bool:
        return self.sublayer != "feed_forward"


type Scores = Mapping[Place, Floats]  # The importance of each member.
type Kept = Mapping[Place, Integers]  # The members that stay, by their present order.


def member_counts(config: ModelConfig, heads: bool) -> dict[Place, int]:
    """The heads of each attention, or else the units of each feed-forward layer."""
    if heads:
        layers = {kind: enumerate(config.layer_heads(*kind)) for kind in ATTENTIONS}
        return {Place(stack, at, sub): len(kept) for (stack, sub), each in layers.items() for at, kept in each}
    return {Place(stack, at, "feed_forward"): n for stack in STACKS for at, n in enumerate(config.layer_units(stack))}


def count_to_remove(config: ModelConfig, heads: bool, share: float) -> int:
    """The number of heads or units that make up this share. It fails if they cannot be removed."""
    option, counts = "--prune-heads" if heads else "--prune-units", member_counts(config, heads)
    if share and heads and (obstacle := obstacle_to_pruning(config)):
        raise TolkaError(f"{option} cannot be used on a model with {obstacle}; --prune-units can")
    total, scores = sum(counts.values()), {place: np.zeros(count, np.float32) for place, count in counts.items()}
    most = total - sum(map(len, choose(config, scores, total).values()))
    if (wanted := math.ceil(round(share * total, 6))) > most:
        raise TolkaError(f"{option} {share:g} is too much: this model can lose {most:,} of its {total:,}")
    return wanted


def choose(config: ModelConfig, scores: Scores, count: int) -> Kept:
    """Without the `count` members that matter least, wherever they are. Units go in whole groups."""
    kept = {place: np.argsort(-each, kind="stable") for place, each in scores.items()}
    left = {kind: sum(len(kept[at]) for at in kept if (at.stack, at.sublayer) == kind) for kind in ATTENTIONS}
    groups = [each for place in scores for each in _groups(config, place, scores[place][kept[place]])]
    for _, size, place in sorted(groups, key=lambda group: group[0]):
        if count <= 0:
            break
        if place.attends:
            if left[place.stack, place.sublayer] == 1:  # Each kind of attention keeps a head somewhere.
                continue
            left[place.stack, place.sublayer] -= 1
        kept[place], count = kept[place][:-size], count - size
    return {place: np.sort(members) for place, members in kept.items()}


def pruned(model: StoredModel, kept: Kept) -> StoredModel:
    """The model that computes just what this one would if the other members' outputs were zero."""
    old, weights = model.manifest.model, dict(model.weights)
    counts = member_counts(old, heads=True) | member_counts(old, heads=False)
    kept = {place: members for place, members in kept.items() if len(members) < counts[place]}
    for place, members in kept.items():
        width = old.stack_head_width(place.stack) if place.attends else 1
        for name in (name for name in model.weights if name.startswith(f"{place.name}.")):
            if name.endswith(".out.weight"):
                weights[name] = _cut(weights[name].T, members, counts[place], width).T
            elif not name.startswith((f"{place.name}.out.", f"{place.name}.norm.")):
                rows = 1 if name.endswith("score_weight") else width
                weights[name] = _cut(weights[name], members, counts[place], rows)
    config = _narrowed(old, kept)
    for place in (place for place, members in kept.items() if not len(members) and old.bias):
        _move_bias(config, place, weights)
    weights = {each.name: np.ascontiguousarray(weights[each.name]) for each in assemble(config).parameters()}
    return dataclasses.replace(model, manifest=replace(model.manifest, model=config), weights=weights, identity=None)


def _groups(config: ModelConfig, place: Place, falling: Floats) -> Iterator[tuple[float, int, Place]]:
    """The mean score and the size of each group of members that may go, from the least important on."""
    size = 1 if place.attends else min(_UNIT_GROUP, math.ceil(config.stack_feed_forward(place.stack) / 4))
    for first in reversed(range(0 if _may_be_emptied(config, place) else size, len(falling), size)):
        group = falling[first : first + size]
        yield float(group.mean()), len(group), place


def _may_be_emptied(config: ModelConfig, place: Place) -> bool:
    """Attention without heads still adds its output's bias, so an earlier sublayer must be able to take that over."""
    if not place.attends or config.reversible:
        return False
    stack, first = config.stack(place.stack), place.layer == 0 and place.sublayer == "self_attention"
    takes_bias = stack.distinct_layers == stack.layers and (config.residual == "pre" or config.norm != "rms")
    return not config.bias or (takes_bias and not first)


def _move_bias(config: ModelConfig, place: Place, weights: dict[str, Floats]) -> None:
    """To the last bias before it that goes straight into the residual stream. `config` is the pruned model's."""
    before = Place(place.stack, place.layer - 1, "feed_forward")
    own = Place(place.stack, place.layer, "self_attention")
    if place != own and (config.residual != "pre" or member_counts(config, heads=True)[own]):
        before = own
    alpha = deepnorm(config, place.stack)[0] if config.residual == "deepnorm" else 1.0
    name = f"{before.name}.{'out' if config.residual == 'pre' else 'norm'}.bias"
    weights[name] = weights[name] + weights[f"{place.name}.out.bias"] / np.float32(alpha)


def _cut(tensor: Floats, members: Integers, count: int, rows: int) -> Floats:
    """Each member has `rows` rows in each of the tensor's stacked blocks."""
    return tensor.reshape(-1, count, rows, *tensor.shape[1:])[:, members].reshape(-1, *tensor.shape[1:])


def _narrowed(config: ModelConfig, kept: Kept) -> ModelConfig:
    for place, members in kept.items():
        stack, layer, sublayer = place
        if place.attends:
            heads = list(config.layer_heads(stack, sublayer))
            heads[layer] = tuple(heads[layer][member] for member in members)
            change: dict[str, object] = {"kept_heads": tuple(heads)}
        else:
            units = list(config.layer_units(stack))
            units[layer] = len(members)
            change = {"kept_units": tuple(units)}
        if sublayer == "cross_attention":
            config = replace(config, kept_cross_heads=change["kept_heads"])
        else:
            config = replace(config, **{stack: replace(config.stack(stack), **change)})
    return config
