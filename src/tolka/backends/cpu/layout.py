"""The memory that Python lays out and the kernels use.

Activations live in one float32 scratch array. A buffer at `offset` with a `stride` is the [rows][stride] matrix that
starts at scratch[offset * rows], so one program serves any number of rows. Strides are multiples of `PANEL`, and the
columns past a tensor's width hold zeros. A quantised row is its bytes, then its scale.

A sparse row is its scale, a quarter of its number of entries, their inputs as int32, then their bytes.

Each source has a cache of its own: for each site and key head, the ranges of its features, then the keys and the values
in `multiply_strip`'s panels. A site's part starts at cache[offset * (length + RANGE_ROOM)], with the length rounded up
to whole vectors. Each target token has a cell: for each site, [key, value][key heads][padded head width], written
by `store_pair` and starting at cell[offset].
"""

from typing import Any, NamedTuple

import numpy as np

from tolka.backends.cpu.simd.processor import LANES, PANEL
from tolka.config.decoding import MAX_BEAM
from tolka.jit import kernel

type Record = Any  # An element of a structured array, as Numba sees it.

EMBED, NORM, QUANTISE, LINEAR, THIN, SPARSE, REMEMBER, ATTEND, SURVEY, CHOOSE, COMBINE, POSITION = range(12)
ACTIVATIONS = {None: 0, "relu": 1, "gelu": 2, "gelu_tanh": 3, "swish": 4}
_, RELU, GELU, GELU_TANH, SWISH = ACTIVATIONS.values()
ABSENT = -1
AFFINE = -1  # For `centred`: batch norm, whose statistics are part of its gain and bias.

CACHE_LINE = 64
HEAD_MULTIPLE = 2 * LANES
RANGE_ROOM = 6  # In tokens: holds the three float32 vectors that scale a head of a source's cache.
MAX_TEAM = 8  # Threads on one batch. With more, they would mostly wait for each other.
VOCABULARY_PARTS = 24  # Threads take whole parts, so their number cannot change the order of a sum.
SHORTLIST = MAX_BEAM + 16  # Room for one thread's candidates for one row.
TALLY = 2 * (LANES + SHORTLIST)  # Values that one thread keeps for one row of the output layer.


class Precision(NamedTuple):
    """Only the types of these values matter: Numba compiles the interpreter once for each combination."""

    weight: np.generic  # Of matrices, the activations that they multiply, and sources' caches.
    stored: np.generic  # Of embeddings and targets' caches. uint16 stands for bfloat16.
    query: np.generic  # Of the queries and attention weights that multiply a source's cache.


INSTRUCTION = np.dtype(
    [
        ("operation", np.int64),
        ("cost", np.int64),  # Roughly, in multiplications a row: decides whether threads share the work.
        ("x", np.int64),  # The input buffer, and the first column used.
        ("x_stride", np.int64),
        ("x_column", np.int64),
        ("y", np.int64),  # The output buffer.
        ("y_stride", np.int64),
        ("residual", np.int64),  # Buffers with the output's stride, or ABSENT.
        ("gate", np.int64),
        ("width", np.int64),  # Features of the input, or of one head.
        ("weight", np.int64),  # Addresses of packed parameters and tables; 0 for none.
        ("bias", np.int64),
        ("scales", np.int64),
        ("starts", np.int64),
        ("depth", np.int64),  # Lanes in a row of a product's input.
        ("panels", np.int64),
        ("activation", np.int64),
        ("quantised", np.int64),
        ("centred", np.int64),
        ("causal", np.int64),
        ("heads", np.int64),
        ("key_heads", np.int64),
        ("reach", np.int64),  # The address of [max_length][first key, last key], or 0.
        ("global_tokens", np.int64),
        ("head_stride", np.int64),
        ("cache", np.int64),
        ("factor", np.float64),  # The scale of embeddings, of scores or of a sum's first term, or a norm's epsilon.
    ]
)

# One pass: its sizes, and the addresses of its arrays.
FRAME = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("max_length", "scratch", "local", "local_stride"),  # `local` is scratch for each thread.
            *("board", "team", "rows", "groups", "count"),
            *("tokens", "positions", "offsets", "slots"),
            *("sources", "cells", "ancestry"),  # [slots][cache's address, length]; each cell's address; see `Ledger`.
            *("banned", "constraints", "constraint_stride", "best_scores", "best_tokens"),
            *("flags", "watched", "watched_stride", "watched_scores"),
        )
    ]
)


@kernel
def round_up(count: int, multiple: int = PANEL) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long to load. Spare bytes allow reading past the end."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + 3 * CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    aligned: np.ndarray = raw[start : start + size].view(dtype)
    return aligned
