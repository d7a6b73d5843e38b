"""A model's blocks with their sizes, and the pattern of its position scheme."""

import math
from itertools import groupby

import msgspec
import numpy as np

from tolka.config.model import STACKS, ModelConfig
from tolka.model.layers import CrossAttention, FeedForward, SelfAttention
from tolka.model.parts import Floats, LearnedPositions, Parameter, Site, Weights, parameters_of
from tolka.model.positions import SCHEMES
from tolka.model.transformer import Transformer

_POSITIONS, _COLUMNS = 64, 128  # Of a pattern, at most.
_NORMS = {"layer": "LayerNorm", "rms": "RMSNorm", "batch": "BatchNorm"}


class Block(msgspec.Struct, frozen=True):
    kind: str  # `embedding`, `attention`, `cross`, `feed_forward`, `norm` or `output`.
    name: str
    detail: str
    parameters: int  # Those that no earlier block has.
    shared: int  # And those that one has.


class Group(msgspec.Struct, frozen=True):
    blocks: list[Block]
    layers: int = 0  # How many alike follow each other. It is 0 for what stands outside the layers.


class Architecture(msgspec.Struct, frozen=True):
    parameters: int
    width: int
    residual: str  # What surrounds each block of a layer.
    encoder: list[Group]
    decoder: list[Group]


class Pattern(msgspec.Struct, frozen=True):
    title: str
    rows: str  # What each axis counts,
    columns: str
    first_column: int  # and from where.
    values: list[list[float]]


def describe(model: Transformer) -> Architecture:
    config, seen = model.config, set[Parameter]()
    norm = _NORMS[config.norm]

    def block(kind: str, name: str, detail: str, *parts: object) -> Block:
        own = set(parameters_of(parts))
        new = own - seen
        seen.update(own)
        return Block(kind, name, detail, _size(new), _size(own - new))

    def stack(embedding: tuple[object, ...], pieces: int, layers: tuple[tuple[object, ...], ...]) -> list[Group]:
        detail = f"{pieces:,} pieces × {config.table_width}, {config.positions} positions"
        # T5's table of positions serves all layers. Counted in the first, it would set that one apart.
        tables = {each for each in parameters_of(layers) if each.name.endswith(".position_bias")}
        first = Group([block("embedding", "Embedding", detail.replace("none", "no"), *embedding, *tables)])
        described = [
            [block(*_sublayer(each), *set(parameters_of(each)) - tables) for each in layer] for layer in layers
        ]
        return [first, *(Group(blocks, len(list(alike))) for blocks, alike in groupby(described))]

    source = model.source_embedding, model.source_norm, model.source_projection
    encoder = stack(source, model.source_embedding.table.shape[0], model.encoder_layers)
    if model.encoder_norm:
        encoder.append(Group([block("norm", norm, "", model.encoder_norm)]))
    target = model.target_embedding, model.target_norm, model.target_projection
    decoder = stack(target, config.vocabulary_size, model.decoder_layers)
    last = [block("norm", norm, "", model.decoder_norm)] if model.decoder_norm else []
    detail = f"softmax over {config.vocabulary_size:,} pieces"
    decoder.append(Group([*last, block("output", "Output", detail, model.output_projection, model.output)]))
    rule = {"pre": f"x + f({norm}(x))", "post": f"{norm}(x + f(x))", "deepnorm": f"{norm}(αx + f(x))"}[config.residual]
    return Architecture(_size(seen), config.width, rule + ", reversible" * config.reversible, encoder, decoder)


def position_patterns(config: ModelConfig, weights: Weights) -> list[Pattern]:
    """One for each stack, or one for both if they are the same. Learned ones are left out without their `weights`."""
    found: dict[str, Pattern] = {stack: each for stack in STACKS if (each := _stack_pattern(config, stack, weights))}
    if len(found) == 2 and found["encoder"] == found["decoder"]:
        found = {"encoder and decoder": found["encoder"]}
    return [msgspec.structs.replace(each, title=f"{name.capitalize()}: {each.title}") for name, each in found.items()]


def _stack_pattern(config: ModelConfig, stack: str, weights: Weights) -> Pattern | None:
    hooks, count = SCHEMES[config.positions](config, stack), min(_POSITIONS, config.max_length)
    added, bias = hooks.added, hooks.score_bias
    if isinstance(added, LearnedPositions):
        added = weights[added.table.name][added.offset :] if weights else None
    if added is not None:
        return _pattern("added to the embeddings", "position", "feature", added[:count])
    if bias and (weights or not isinstance(bias.table, Parameter)):
        table = weights[bias.table.name] if isinstance(bias.table, Parameter) else bias.table
        ahead = np.arange(1 - count, count if stack == "encoder" else 1)
        values = table[bias.buckets[ahead + config.max_length - 1]].T
        return _pattern("added to each head's scores", "head", "key minus query position", values, 1 - count)
    if hooks.rotation:
        return _pattern("the cosine of each turn", "position", "pair of features", hooks.rotation.cosines[:count])
    if hooks.relative_keys:
        behind = hooks.relative_keys(stack).vectors[config.max_length - 1 :: -1]
        return _pattern("the vector of each distance", "distance", "feature", behind[:count])
    return None


def _pattern(title: str, rows: str, columns: str, values: Floats, first_column: int = 0) -> Pattern:
    if (stride := math.ceil(values.shape[1] / _COLUMNS)) > 1:
        stride += stride % 2  # Or interleaved sines and cosines would alternate.
        values, columns = values[:, ::stride], f"{columns} (one in {stride})"
    return Pattern(title, rows, columns, first_column, values.astype(float).round(3).tolist())


def _sublayer(part: object) -> tuple[str, str, str]:
    if isinstance(part, FeedForward):
        units = part.hidden.weight.shape[0]
        return "feed_forward", "Feed-forward", f"{units:,} units, {'gated ' * bool(part.gate)}{part.activation}"
    if isinstance(part, CrossAttention):
        return "cross", "Cross-attention", _site_detail(part.site)
    if not isinstance(part, SelfAttention):
        return "norm", "Attention", "all heads pruned"
    name = "Masked self-attention" if part.branches[0].site.kind == "causal" else "Self-attention"
    return "attention", name, " + ".join(_site_detail(branch.site) for branch in part.branches)


def _site_detail(site: Site) -> str:
    notes = {
        f"{site.key_value_heads} for keys and values": site.key_value_heads != site.heads,
        site.method: site.method != "dot",
        "limited reach": site.reach,
        "unscaled": site.method == "dot" and site.scale == 1,
    }
    heads = f"{site.heads} head{'s' * (site.heads != 1)} × {site.head_width}"
    return ", ".join([heads, *(note for note, holds in notes.items() if holds)])


def _size(parameters: set[Parameter]) -> int:
    return sum(math.prod(each.shape) for each in parameters)
