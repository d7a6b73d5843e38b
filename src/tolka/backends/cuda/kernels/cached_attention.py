"""One query for each row attends to cells of a cache, which a table lists. Its shape does not depend on any length."""

import triton
import triton.language as tl
from torch import Tensor

from tolka.backends.cuda.kernels.common import Number, Pointer, padded
from tolka.model.parts import Site

_KEYS = 32


def attend_to_cells(
    site: Site,
    queries: Tensor,
    cache: Tensor,
    table: Tensor,
    lines: Tensor,
    lengths: Tensor,
    bias: Tensor | None = None,
    first_keys: Tensor | None = None,
) -> Tensor:
    """Row i sees the cells table[lines[i], : lengths[i]] of a cache of [cells, 2, key_value_heads, features].

    In self-attention its own is the last. `bias` is then [distance, heads], and `first_keys` is that of its `Reach`.
    """
    mixed, global_tokens = queries.new_empty(len(queries), site.width), site.reach.global_tokens if site.reach else 0
    _attend[(len(queries) * site.heads,)](
        *(queries, cache, table, lines, lengths, bias, first_keys, mixed, queries.stride(0), table.stride(0)),
        *(site.scale, global_tokens, site.heads, site.key_value_heads, site.head_width, padded(site.head_width), _KEYS),
        num_warps=1,
    )
    return mixed


@triton.jit
def _attend(
    queries: Pointer,
    cache: Pointer,
    table: Pointer,
    lines: Pointer,
    lengths: Pointer,
    bias: Pointer,
    first_keys: Pointer,
    mixed: Pointer,
    stride: Number,
    table_stride: Number,
    scale: Number,
    GLOBAL: tl.constexpr,
    HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    row, head, columns = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS, tl.arange(0, BLOCK)
    length, cells = tl.load(lengths + row), table + tl.load(lines + row) * table_stride
    q = tl.load(queries + row * stride + head * WIDTH + columns, columns < WIDTH, 0.0).to(tl.float32) * scale
    skipped, start = length * 0, length * 0  # Keys between the global tokens and the window.
    if first_keys is not None:
        skipped = tl.maximum(tl.load(first_keys + length - 1) - GLOBAL, 0)
    highest, total, sums = (
        tl.full([], float("-inf"), tl.float32),
        tl.zeros([], tl.float32),
        tl.zeros([BLOCK], tl.float32),
    )
    while start < length - skipped:
        keys = start + tl.arange(0, KEYS)
        keys += tl.where(keys < GLOBAL, 0, skipped)
        cell = tl.load(cells + keys, keys < length, 0).to(tl.int64)
        places = (cell[:, None] * 2 * KEY_HEADS + head // (HEADS // KEY_HEADS)) * WIDTH + columns[None, :]
        real = (keys < length)[:, None] & (columns < WIDTH)[None, :]
        k, v = tl.load(cache + places, real, 0.0), tl.load(cache + places + KEY_HEADS * WIDTH, real, 0.0)
        scores = tl.sum(k.to(tl.float32) * q[None, :], 1)
        if bias is not None:
            scores += tl.load(bias + (length - 1 - keys) * HEADS + head, keys < length, 0.0)
        scores = tl.where(keys < length, scores, float("-inf"))
        higher = tl.maximum(highest, tl.max(scores))
        weights, shrink = tl.exp(scores - higher), tl.exp(highest - higher)
        sums = sums * shrink + tl.sum(v.to(tl.float32) * weights[:, None], 0)
        highest, total, start = higher, total * shrink + tl.sum(weights), start + KEYS
    tl.store(mixed + (row * HEADS + head) * WIDTH + columns, sums / total, columns < WIDTH)
