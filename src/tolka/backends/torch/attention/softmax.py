"""Attention that weighs values by a softmax of scores, over all keys or over those within a query's reach."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tolka.backends.torch.attention.heads import Heads
from tolka.backends.torch.attention.scores import content_queries, position_terms, scores
from tolka.model.parts import Reach

_BLOCK = 64  # Queries that share their keys. Larger blocks score more keys that are out of reach.
_NUMBERS_AT_ONCE = 2**24


def softmax_attention(heads: Heads) -> Tensor:
    heads, reach = heads.turned(), heads.site.reach
    if reach is None:
        return _dense(heads)
    mixed = _banded(heads, reach) if heads.whole else _dense(heads)
    return mixed * heads.table(reach.first < reach.last)[heads.query_positions, None]


def _dense(heads: Heads) -> Tensor:
    site = heads.site
    by_pair = site.score_weight or site.relative_keys
    if heads.whole and not (by_pair or site.bias or site.reach or heads.dropout):
        # The fused kernel needs no n-by-n mask: in a decoder, padding only ever follows the queries that count.
        causal = site.kind == "causal"
        mask = None if causal else heads.real[:, :, None]
        return functional.scaled_dot_product_attention(
            heads.queries, heads.keys, heads.values, mask, is_causal=causal, scale=site.scale
        )
    # Some numbers exist for each pair, so long inputs go a few queries at a time, again for the backward pass.
    step = max(1, _NUMBERS_AT_ONCE // (heads.keys if by_pair else heads.keys[..., 0]).numel())
    if step >= heads.queries.shape[2]:
        return _mix(heads)
    parts = zip(heads.queries.split(step, dim=2), heads.query_positions.split(step, dim=2), strict=True)
    mixed = [
        checkpoint(_mix, replace(heads, queries=queries, query_positions=positions), use_reentrant=False)
        for queries, positions in parts
    ]
    return torch.cat(mixed, dim=2)


def _mix(heads: Heads) -> Tensor:
    # A GPU's fused kernel saves the mask, which compression ruins, and recomputes weights from its huge numbers.
    if heads.site.score_weight or heads.queries.is_cuda:
        return functional.dropout(scores(heads).softmax(dim=-1), heads.dropout) @ heads.values
    return functional.scaled_dot_product_attention(
        content_queries(heads), heads.keys, heads.values, position_terms(heads), heads.dropout, scale=heads.site.scale
    )


def _banded(heads: Heads, reach: Reach) -> Tensor:
    """Each block of queries becomes a sentence of its own, with the global keys and the band that it can reach."""
    sentences, _, length, _ = heads.queries.shape
    seeing = np.flatnonzero(reach.first[:length] < reach.last[:length])
    count = int(seeing[-1]) + 1 if len(seeing) else 1
    size = min(count, _BLOCK if reach.segment is None else _block_within(reach.segment))
    queries = np.arange(-(-count // size) * size).reshape(-1, size).clip(max=count - 1)  # [blocks, size]
    first = reach.first[queries].min(axis=1).clip(min=reach.global_tokens)
    last = (queries + 1 if heads.site.kind == "causal" else reach.last[queries]).max(axis=1).clip(max=length)
    band = first[:, None] + np.arange(max(1, (last - first).max()))
    keys = np.hstack([np.tile(np.arange(reach.global_tokens), (len(band), 1)), band])
    query_index, key_index = heads.table(queries), heads.table(keys.clip(max=length - 1))

    def gathered(x: Tensor, index: Tensor) -> Tensor:
        return torch.unflatten(x.index_select(2, index.flatten()), 2, index.shape).transpose(1, 2).flatten(0, 1)

    def repeated(x: Tensor) -> Tensor:
        return x.repeat(sentences, 1)[:, None]

    block_keys, block_values = gathered(heads.keys, key_index), gathered(heads.values, key_index)
    if heads.earlier and reach.segment:
        own = repeated(key_index // reach.segment >= query_index[:, :1] // reach.segment)[..., None]
        block_keys = block_keys.where(own, gathered(heads.earlier[0], key_index))
        block_values = block_values.where(own, gathered(heads.earlier[1], key_index))
    blocks = replace(
        heads,
        queries=gathered(heads.queries, query_index),
        keys=block_keys,
        values=block_values,
        query_positions=repeated(query_index),
        key_positions=repeated(key_index),
        real=gathered(heads.real, key_index) & repeated(heads.table(keys < length)),
        whole=False,
    )
    mixed = torch.unflatten(_dense(blocks), 0, (sentences, -1)).transpose(1, 2).flatten(2, 3)
    return functional.pad(mixed[:, :, :count], (0, 0, 0, length - count))


def _block_within(segment: int) -> int:
    """A block must not straddle segments. Tiny ones would each copy all their keys, so then it is a whole segment."""
    return next((size for size in range(2 * _BLOCK, _BLOCK // 2 - 1, -1) if segment % size == 0), segment)
