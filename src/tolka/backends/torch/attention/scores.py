"""The score of each query for each key: [sentences, heads, queries, keys]."""

import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.attention.heads import Heads, bias_table


def scores(heads: Heads) -> Tensor:
    site = heads.site
    if site.score_weight:
        hidden = (heads.queries[:, :, :, None] + heads.keys[:, :, None]).tanh()
        content = torch.einsum("bhqkd,hd->bhqk", hidden, heads.table(site.score_weight).to(hidden.dtype))
    else:
        content = content_queries(heads) @ heads.keys.mT * site.scale
    return content + position_terms(heads)


def content_queries(heads: Heads) -> Tensor:
    """What the keys are multiplied by."""
    relative = heads.site.relative_keys
    return heads.queries + heads.table(relative.content_bias)[:, None] if relative else heads.queries


def position_terms(heads: Heads) -> Tensor:
    """What is added to the scaled q.k. It is hugely negative for hidden keys, but finite, so no row becomes NaN."""
    site, terms = heads.site, heads.queries.new_zeros(())
    if site.bias or site.relative_keys:
        ahead = heads.key_positions[:, :, None] - heads.query_positions[..., None]
        head = torch.arange(site.heads, device=ahead.device)[:, None, None]
    if site.bias:
        buckets = heads.table(site.bias.buckets)[ahead + len(site.bias.buckets) // 2]
        table = bias_table(site.bias, heads.parameters, terms).to(terms.dtype)
        terms = functional.embedding(buckets * site.heads + head, table.reshape(-1, 1))[..., 0]
    if relative := site.relative_keys:
        lowest, highest, centre = int(ahead.min()), int(ahead.max()), len(relative.vectors) // 2
        vectors = heads.table(relative.vectors[centre + lowest : centre + highest + 1]).to(heads.queries.dtype)
        keys = heads.project(relative.projection, vectors).view(-1, site.head_width)
        queries = (heads.queries + heads.table(relative.distance_bias)[:, None]) * site.scale
        by_pair = functional.embedding((ahead - lowest) * site.heads + head, keys)
        terms = terms + torch.einsum("bhqd,bhqkd->bhqk", queries, by_pair)
    return terms.where(_visible(heads), torch.finfo(terms.dtype).min / 2)


def _visible(heads: Heads) -> Tensor:
    site, visible = heads.site, heads.real[:, :, None]
    query, key = heads.query_positions[..., None], heads.key_positions[:, :, None]
    if site.kind == "causal":
        visible = visible & (key <= query)
    if reach := site.reach:
        within = (heads.table(reach.first)[query] <= key) & (key < heads.table(reach.last)[query])
        visible = visible & (within | (key < reach.global_tokens))
    return visible
