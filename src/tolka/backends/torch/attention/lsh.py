"""Reformer's attention: sort the tokens by a hash that keeps similar ones together, and attend within chunks."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.attention.heads import Heads
from tolka.backends.torch.attention.scores import scores

_OWN_SCORE = -1e5  # A key that equals its query would always win, so a token sees itself only if it sees nothing else.


def lsh_attention(heads: Heads) -> Tensor:
    heads, hashing = heads.turned(), heads.site.hashing
    assert hashing
    sentences, count, length, width = heads.values.shape
    if length <= hashing.chunk:
        return _attend(heads)[0]
    rounds, chunks = hashing.rotations.shape[2], -(-length // hashing.chunk)
    spare = chunks * hashing.chunk - length
    real = functional.pad(heads.real, (0, spare))
    vectors, values = (functional.pad(x, (0, 0, 0, spare)) for x in (heads.queries, heads.values))
    order = _buckets(vectors, heads.table(hashing.rotations), real).argsort(dim=-1, stable=True)
    own = order.view(sentences, count, rounds * chunks, hashing.chunk)
    previous = _previous_chunks(real[:, 0].sum(dim=1), hashing.chunk, rounds, chunks)
    seen = torch.cat([own.take_along_dim(previous[:, None, :, None], dim=2), own], dim=3)

    def chunked(index: Tensor, x: Tensor | None = None) -> Tensor:
        """Each chunk becomes a sentence of its own."""
        if x is not None:
            index = x.take_along_dim(index.flatten(2)[..., None], dim=2).unflatten(2, index.shape[2:])
        return index.transpose(1, 2).flatten(0, 1)

    mixed, log_totals = _attend(
        replace(
            heads,
            queries=chunked(own, vectors),
            keys=chunked(seen, vectors),
            values=chunked(seen, values),
            query_positions=chunked(own).clamp(max=length - 1),
            key_positions=chunked(seen).clamp(max=length - 1),
            real=chunked(seen, real[..., None])[..., 0],
        )
    )
    both: Tensor = torch.cat([mixed, log_totals], dim=-1).unflatten(0, (sentences, -1)).transpose(1, 2)
    unsorted = both.reshape(*order.shape, -1).take_along_dim(order.argsort(dim=-1)[..., :length, None], dim=3)
    return (unsorted[..., :width] * unsorted[..., width:].softmax(dim=2)).sum(dim=2)


def _buckets(vectors: Tensor, rotations: Tensor, real: Tensor) -> Tensor:
    """argmax [xR, -xR], as [sentences, heads, rounds, tokens]. Padding comes last."""
    rotated = torch.einsum("bhtd,hdrn->bhrtn", vectors.detach(), rotations.to(vectors.dtype))
    return torch.cat([rotated, -rotated], dim=-1).argmax(dim=-1).where(real[:, :, None], 2 * rotations.shape[-1])


def _previous_chunks(lengths: Tensor, size: int, rounds: int, chunks: int) -> Tensor:
    """Each sentence's chunks form a ring through all rounds. It skips those that only a longer neighbour fills."""
    places = torch.arange(rounds * chunks, device=lengths.device)
    last_filled = (places - chunks) % (rounds * chunks) + (lengths[:, None] - 1) // size
    return last_filled.where(places % chunks == 0, places - 1)


def _attend(heads: Heads) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm of its softmax's total, which weighs it against the other rounds'."""
    keys = functional.rms_norm(heads.keys, [heads.keys.shape[-1]], eps=1e-6)
    own = heads.query_positions[..., None] == heads.key_positions[:, :, None]
    each = scores(replace(heads, keys=keys)).masked_fill(own & heads.real[:, :, None], _OWN_SCORE)
    weights, fixed = each.softmax(dim=-1), each.detach()
    # `logsumexp` would save the scores, whose masks leave compression no digits. Its gradient is the weights.
    log_totals = fixed.logsumexp(-1, keepdim=True) + ((each - fixed) * weights.detach()).sum(-1, keepdim=True)
    return functional.dropout(weights, heads.dropout) @ heads.values, log_totals
