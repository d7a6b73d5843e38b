"""The memory that Python lays out and the training kernels use.

A thread runs the whole program, forward and backward, on one chunk of sentences, and adds to gradients of its own.
Parameters lie end to end in one float32 array, each with its rows rounded up to whole panels, and gradients likewise.
A buffer at `offset` is the float32 [rows][stride] matrix that starts at scratch[offset * frame.capacity].

A packed matrix is the right side of an INT8 product over its rows: a scale for each column, a start for each column,
then the bytes in the tile's panels.
"""

import numpy as np

from tolka.backends.cpu.layout import Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.jit import kernel
from tolka.model.parts import Floats

PACK, EMBED, NORM, PRODUCT, SAVE, ATTEND, LOSS = range(7)
EMBED_BACK, NORM_BACK, MASK, WEIGHT_GRADIENT, ATTEND_BACK = range(7, 12)
SOURCE, TARGET = 0, 1

DRAWS = 2**12  # Places at which a row may start in a pool of random numbers. The pools are new for each batch.
BLOCK_ROWS = 48  # Rows that pass a panel together.

INSTRUCTION = np.dtype(
    [
        *((name, np.int64) for name in ("operation", "side", "inputs", "outputs")),
        *((name, np.int64) for name in ("x", "y", "dx", "dy", "added")),  # Buffers. `dx` is the gradient of `x`.
        *((name, np.int64) for name in ("weight", "bias", "packed")),  # Offsets of parameters and packed weights.
        *((name, np.int64) for name in ("rectified", "transposed", "centred", "accumulated")),
        ("dropout", np.int64),  # Not 0: which of the program's dropouts this is.
        ("positions", np.int64),  # An address.
        # Attention: `x` holds the queries, and `memory` the keys, then the values, from column `memory_column`.
        *((name, np.int64) for name in ("memory", "memory_gradient", "memory_side", "memory_stride", "memory_column")),
        *((name, np.int64) for name in ("heads", "causal")),
        ("reach", np.int64),  # Not 0: `bias` is added to the scores, and is [heads][2 * reach] by reach + query - key.
        ("factor", np.float64),  # A scale, or a norm's epsilon.
    ]
)

# One chunk: its sizes, the addresses of its arrays, and its loss.
FRAME = np.dtype(
    [
        *((name, np.int64, (2,)) for name in ("rows", "tokens", "offsets")),
        *((name, np.int64) for name in ("sentences", "labels", "capacity", "scratch", "local", "seed")),
        *((name, np.int64) for name in ("weights", "gradients", "packed", "mean_output", "summed_hidden")),
        *((name, np.int64) for name in ("masks", "attention_masks", "thresholds")),  # The pools; 0 for no dropout.
        *((name, np.float64) for name in ("weight", "smoothing", "consistency", "loss")),
    ]
)


def enter(frame: np.ndarray, **arrays: np.ndarray | None) -> None:
    """Put their addresses in the frame. The caller keeps them alive."""
    for name, array in arrays.items():
        frame[name] = 0 if array is None else array.ctypes.data


def dropout_masks(rate: float, width: int, random: np.random.Generator) -> Floats | None:
    """A pool for rows up to this wide."""
    return ((random.random(DRAWS + width) >= rate) / (1 - rate)).astype(np.float32) if rate else None


@kernel
def floats(address: int) -> Pointer:
    return pointer(address, np.float32)


@kernel
def buffer(frame: Record, offset: int) -> Pointer:
    return floats(frame.scratch) + offset * frame.capacity


@kernel
def draw(pool: int, seed: int, use: int, row: int) -> Pointer:
    """A row's random numbers: the same on the way back as on the way forward."""
    mixed = (seed + (use << 32) + row) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D
    return floats(pool) + ((mixed >> 40) & (DRAWS - 1))


@kernel
def packed_size(rows: int, columns: int) -> int:
    return columns * (2 + (rows + 3) // 4)
