"""Kinds of attention: where each may stand, which position hooks it takes, and the sites that make it up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tolka.config.model import ModelConfig, StackConfig
from tolka.model.parts import Hashing, Parameter, Reach, Site

# From the settings, a plain site and a name for parameters, to sites whose results are summed. Each has
# projections of its own, which its key names.
Builder = Callable[[ModelConfig, Site, str], dict[str, Site]]


@dataclass(frozen=True)
class Kind:
    sites: Builder
    method: str = "dot"  # The arithmetic, by which back ends know it.
    # What it cannot work with, and why: kinds of site, position hooks, "segment" and "key_value_heads".
    excludes: Mapping[str, str] = field(default_factory=dict)


def plain(config: ModelConfig, site: Site, name: str) -> dict[str, Site]:
    return {"": site}


def additive(config: ModelConfig, site: Site, name: str) -> dict[str, Site]:
    """Bahdanau et al. 2015: score = w.tanh(q + k). The projections that make q and k are the paper's two matrices."""
    w = Parameter(f"{name}.score_weight", (site.heads, site.head_width), "table")
    return {"": replace(site, scale=1.0, score_weight=w)}


def window(config: ModelConfig, site: Site, name: str) -> dict[str, Site]:
    """Longformer (Beltagy et al. 2020): a sliding window, and first tokens that see and are seen by all."""
    stack = _stack_of(config, site)
    near = replace(sliding(config, stack.window), global_tokens=stack.global_tokens)
    if site.kind == "causal" or not stack.global_tokens:  # A decoder's first tokens have nothing more to see.
        return {"": replace(site, reach=near)}
    is_global = np.arange(config.max_length) < stack.global_tokens
    everything = Reach(np.zeros_like(near.first), is_global * config.max_length)
    return {
        "": replace(site, reach=replace(near, last=near.last * ~is_global)),
        ".global": replace(site, reach=everything),
    }


def lsh(config: ModelConfig, site: Site, name: str) -> dict[str, Site]:
    """Reformer (Kitaev et al. 2020). The rotations are fixed, and NumPy promises never to change this generator."""
    shape = site.heads, site.head_width, config.lsh_rounds, config.lsh_buckets // 2
    rotations = np.random.RandomState(0).standard_normal(shape).astype(np.float32)
    return {"": replace(site, hashing=Hashing(rotations, config.lsh_chunk))}


KINDS = {
    "dot": Kind(plain),
    "additive": Kind(
        additive, "additive", dict.fromkeys(("rotation", "relative_keys"), "those positions assume dot products")
    ),
    "window": Kind(window, "dot", {"cross": "a target position has no neighbours in the source"}),
    "lsh": Kind(
        lsh,
        "lsh",
        {
            "causal": "its sorted chunks depend on later tokens",
            "segment": "it sorts the whole input",
            **dict.fromkeys(("cross", "key_value_heads"), "its keys are its queries"),
        },
    ),
    "linear": Kind(
        plain, "linear", dict.fromkeys(("score_bias", "relative_keys", "segment"), "it has no matrix of scores")
    ),
}


def sites_of(kind: str, config: ModelConfig, site: Site, name: str) -> dict[str, Site]:
    return KINDS[kind].sites(config, replace(site, method=KINDS[kind].method), name)


def sliding(config: ModelConfig, each_side: int) -> Reach:
    positions = np.arange(config.max_length)
    return Reach(np.maximum(positions - each_side, 0), positions + each_side + 1)


def segmented(config: ModelConfig, site: Site) -> Site:
    """Transformer-XL's memory: a query sees its own segment, and the tokens just before it.

    The paper runs segment after segment. A layer's memory is its own input, so all can run at once, layer by layer.
    """
    stack = _stack_of(config, site)
    if stack.segment is None:
        return site
    reach = site.reach or sliding(config, config.max_length)
    starts = np.arange(config.max_length) // stack.segment * stack.segment
    first = np.maximum(reach.first, starts - (stack.segment if stack.memory is None else stack.memory))
    last = np.minimum(reach.last, starts + stack.segment)
    return replace(site, reach=Reach(first, last, reach.global_tokens, stack.segment))


def _stack_of(config: ModelConfig, site: Site) -> StackConfig:
    return config.encoder if site.kind == "encoder" else config.decoder
