"""Attention within packed sentences, by FlashAttention's method but in tiles that suit a few dozen tokens.

A program has one head of a sentence. Queries are [rows, heads, features], and the memory [rows, 2, heads, features].
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tolka.backends.cuda.kernels.common import Block, Number, Pointer, drop, new_seed, padded
from tolka.model.parts import Site

_TILE, _WARPS = 32, 2


class Sentences(NamedTuple):
    site: Site
    query_offsets: Tensor
    key_offsets: Tensor
    dropout: float


def packed_attention(x: Tensor, memory: Tensor | None, sentences: Sentences) -> Tensor:
    """Without a `memory`, `x` has that after its queries, and gets one gradient for both."""
    mixed: Tensor = _PackedAttention.apply(x, memory, sentences)
    return mixed


class _PackedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, memory: Tensor | None, sentences: Sentences) -> Tensor:
        site = sentences.site
        mixed, log_totals = x.new_empty(len(x), site.width), x.new_empty(len(x), site.heads, dtype=torch.float32)
        ctx.sentences, ctx.seed = sentences, new_seed(sentences.dropout)
        _launch(_forward, ctx, *_parts(site, x, memory), mixed, log_totals)
        ctx.save_for_backward(x, memory, mixed, log_totals)
        return mixed

    @staticmethod
    def backward(ctx: Any, d_mixed: Tensor) -> tuple[Tensor | None, ...]:
        (x, memory, mixed, log_totals), site = ctx.saved_tensors, ctx.sentences.site
        dx, d_memory = torch.empty_like(x), None if memory is None else torch.empty_like(memory)
        gradients = d_mixed.contiguous(), *_parts(site, dx, d_memory)
        _launch(_backward, ctx, *_parts(site, x, memory), mixed, log_totals, *gradients)
        return dx, d_memory, None


def _parts(site: Site, x: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
    return x, x[:, site.width :] if memory is None else memory


def _launch(kernel: Any, ctx: Any, queries: Tensor, memory: Tensor, *tensors: Tensor) -> None:
    site, query_offsets, key_offsets, dropout = ctx.sentences
    kernel[((len(query_offsets) - 1) * site.heads,)](
        *(queries, memory, *tensors, query_offsets, key_offsets, queries.stride(0), memory.stride(0)),
        *(site.scale, ctx.seed, dropout, site.heads, site.head_width, padded(site.head_width), _TILE),
        *(site.kind == "causal", dropout > 0),
        num_warps=_WARPS,
    )


@triton.jit
def _places(
    top: Number, end: Number, stride: Number, WIDTH: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr
) -> Block:
    rows, columns = top + tl.arange(0, TILE)[:, None], tl.arange(0, BLOCK)[None, :]
    return rows * stride + columns, (rows < end) & (columns < WIDTH)


@triton.jit
def _load(
    head: Pointer,
    top: Number,
    end: Number,
    stride: Number,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> Block:
    places, real = _places(top, end, stride, WIDTH, BLOCK, TILE)
    return tl.load(head + places, real, 0.0)


@triton.jit
def _store(head: Pointer, top: Number, end: Number, stride: Number, x: Block, WIDTH: tl.constexpr) -> None:
    places, real = _places(top, end, stride, WIDTH, x.shape[1], x.shape[0])
    tl.store(head + places, x, real)


@triton.jit
def _dot(x: Block, y: Block) -> Block:
    return tl.dot(x.to(y.dtype), y, input_precision="ieee")


@triton.jit
def _scores(q: Block, k: Block, top: Number, left: Number, keys: Number, scale: Number, CAUSAL: tl.constexpr) -> Block:
    query, key = top + tl.arange(0, q.shape[0])[:, None], left + tl.arange(0, k.shape[0])[None, :]
    scores = tl.where(key < keys, _dot(q, tl.trans(k)) * scale, float("-inf"))
    if CAUSAL:
        scores = tl.where(key <= query, scores, float("-inf"))
    return scores


@triton.jit
def _dropped(x: Block, top: Number, left: Number, seed: Number, rate: Number, DROPS: tl.constexpr) -> Block:
    if DROPS:
        query, key = top + tl.arange(0, x.shape[0])[:, None], left + tl.arange(0, x.shape[1])[None, :]
        x = drop(x, (tl.program_id(0) * 256 + query) * 256 + key, seed, rate)
    return x


@triton.jit(do_not_specialize=["seed"])
def _forward(
    queries: Pointer,
    memory: Pointer,
    mixed: Pointer,
    log_totals: Pointer,
    query_offsets: Pointer,
    key_offsets: Pointer,
    stride: Number,
    key_stride: Number,
    scale: Number,
    seed: Number,
    rate: Number,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    CAUSAL: tl.constexpr,
    DROPS: tl.constexpr,
) -> None:
    sentence, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first, first_key = tl.load(query_offsets + sentence), tl.load(key_offsets + sentence)
    rows, keys = tl.load(query_offsets + sentence + 1) - first, tl.load(key_offsets + sentence + 1) - first_key
    queries += first.to(tl.int64) * stride + head * WIDTH
    memory += first_key.to(tl.int64) * key_stride + head * WIDTH
    mixed += (first.to(tl.int64) * HEADS + head) * WIDTH
    top = rows * 0
    while top < rows:
        q, sums = _load(queries, top, rows, stride, WIDTH, BLOCK, TILE), tl.zeros([TILE, BLOCK], tl.float32)
        highest, totals, left = tl.full([TILE], float("-inf"), tl.float32), tl.zeros([TILE], tl.float32), rows * 0
        while left < (tl.minimum(keys, top + TILE) if CAUSAL else keys):
            k = _load(memory, left, keys, key_stride, WIDTH, BLOCK, TILE)
            v = _load(memory + HEADS * WIDTH, left, keys, key_stride, WIDTH, BLOCK, TILE)
            scores = _scores(q, k, top, left, keys, scale, CAUSAL)
            higher = tl.maximum(highest, tl.max(scores, 1))
            weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
            sums = sums * shrink[:, None] + _dot(_dropped(weights, top, left, seed, rate, DROPS), v)
            highest, totals, left = higher, totals * shrink + tl.sum(weights, 1), left + TILE
        _store(mixed, top, rows, HEADS * WIDTH, sums / totals[:, None], WIDTH)
        own = top + tl.arange(0, TILE)
        tl.store(log_totals + (first + own) * HEADS + head, highest + tl.log(totals), own < rows)
        top += TILE


@triton.jit(do_not_specialize=["seed"])
def _backward(
    queries: Pointer,
    memory: Pointer,
    mixed: Pointer,
    log_totals: Pointer,
    d_mixed: Pointer,
    d_queries: Pointer,
    d_memory: Pointer,
    query_offsets: Pointer,
    key_offsets: Pointer,
    stride: Number,
    key_stride: Number,
    scale: Number,
    seed: Number,
    rate: Number,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    CAUSAL: tl.constexpr,
    DROPS: tl.constexpr,
) -> None:
    """Keys' tiles go round the outside. A query's gradient gains a term from each, so it is stored and read again."""
    sentence, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first, first_key = tl.load(query_offsets + sentence), tl.load(key_offsets + sentence)
    rows, keys = tl.load(query_offsets + sentence + 1) - first, tl.load(key_offsets + sentence + 1) - first_key
    query, key = first.to(tl.int64) * stride + head * WIDTH, first_key.to(tl.int64) * key_stride + head * WIDTH
    output, left = (first.to(tl.int64) * HEADS + head) * WIDTH, rows * 0
    while left < keys:
        k = _load(memory + key, left, keys, key_stride, WIDTH, BLOCK, TILE)
        v = _load(memory + key + HEADS * WIDTH, left, keys, key_stride, WIDTH, BLOCK, TILE)
        dk, dv, top = tl.zeros([TILE, BLOCK], tl.float32), tl.zeros([TILE, BLOCK], tl.float32), left * CAUSAL
        while top < rows:
            q = _load(queries + query, top, rows, stride, WIDTH, BLOCK, TILE)
            y = _load(mixed + output, top, rows, HEADS * WIDTH, WIDTH, BLOCK, TILE)
            dy = _load(d_mixed + output, top, rows, HEADS * WIDTH, WIDTH, BLOCK, TILE)
            own = top + tl.arange(0, TILE)
            log_total = tl.load(log_totals + (first + own) * HEADS + head, own < rows, float("inf"))
            weights = tl.exp(_scores(q, k, top, left, keys, scale, CAUSAL) - log_total[:, None])
            dv += _dot(tl.trans(_dropped(weights, top, left, seed, rate, DROPS)), dy)
            d_weights = _dropped(_dot(dy, tl.trans(v)), top, left, seed, rate, DROPS)
            d_scores = scale * weights * (d_weights - tl.sum(y.to(tl.float32) * dy.to(tl.float32), 1)[:, None])
            dk, dq = dk + _dot(tl.trans(d_scores), q), _dot(d_scores, k)
            if left > 0:
                dq += _load(d_queries + query, top, rows, stride, WIDTH, BLOCK, TILE).to(tl.float32)
                tl.debug_barrier()
            _store(d_queries + query, top, rows, stride, dq, WIDTH)
            top += TILE
        _store(d_memory + key, left, keys, key_stride, dk, WIDTH)
        _store(d_memory + key + HEADS * WIDTH, left, keys, key_stride, dv, WIDTH)
        tl.debug_barrier()
        left += TILE
