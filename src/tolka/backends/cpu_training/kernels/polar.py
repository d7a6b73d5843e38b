"""Newton-Schulz iteration with INT8 products: X becomes (a + b A + c A^2) X, where A = X X^T.

As X nears an orthogonal matrix the diagonal of A dwarfs the rest, so its mean is taken out before rounding to bytes.
"""

import numpy as np

from tolka.backends.cpu.simd.pointers import Pointer
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.vectors import load, multiply_add, splat, store, total
from tolka.backends.cpu_training.kernels.packing import (
    TILE,
    multiply_packed,
    pack_matrix,
    quantise_rows,
    transpose_matrix,
)
from tolka.jit import kernel


@kernel
def orthogonalise(
    matrix: Pointer, rows: int, columns: int, terms: tuple[float, float, float], rounds: int, spare: Pointer
) -> None:
    short, long, (a, b, c) = min(rows, columns), max(rows, columns), terms
    x, gram, factor = spare if rows > columns else matrix, spare + short * long, spare + short * (long + short)
    spare = factor + short * short
    if rows > columns:
        transpose_matrix(matrix, columns, rows, columns, x)
    for place in range(0, short * short, LANES):
        store(gram + place, splat(0.0))
    _scale(x, short * long, 1 / _norm(x, short * long))
    for done in range(rounds):
        _multiply(x, x, True, (short, long, short), 1.0, gram, 0.0, gram, spare)
        # The norm of A bounds the largest singular value more tightly than that of X, which saves a round.
        shrink = 1.0 if done else 1 / _norm(gram, short * short)
        mean = _centre(gram, short) * shrink
        _multiply(
            gram, gram, False, (short, short, short), c * shrink**2, gram, (b + 2 * c * mean) * shrink, factor, spare
        )
        diagonal = a + (b + c * mean) * mean + _centre(factor, short)
        _multiply(factor, x, False, (short, short, long), shrink**0.5, x, diagonal * shrink**0.5, x, spare)
    if rows > columns:
        transpose_matrix(x, long, short, long, matrix)


@kernel
def _multiply(
    left: Pointer,
    right: Pointer,
    transposed: bool,
    shape: tuple[int, int, int],
    scale: float,
    added: Pointer,
    added_scale: float,
    y: Pointer,
    tile: Pointer,
) -> None:
    """y = scale * left . right + added_scale * added. `y` may be any of the others."""
    rows, inputs, outputs = shape
    scales, depth, kept = tile + TILE, inputs // 4, splat(added_scale)
    quantised = scales + rows
    packed = quantised + rows * depth
    quantise_rows(left, rows, inputs, scales, quantised)
    pack_matrix(right, inputs, outputs, transposed, packed, packed + outputs * (2 + depth))
    for first in range(0, outputs, PANEL):
        for top in range(0, rows, TILE_ROWS):
            height = min(TILE_ROWS, rows - top)
            multiply_packed(height, quantised + top * depth, (depth, 1), packed, outputs, first, depth, tile)
            for row in range(height):
                row_scale = scales[top + row] * np.float32(scale)
                for column in range(0, PANEL, LANES):
                    value, place = load(tile + row * PANEL + column) * row_scale, (top + row) * outputs + first + column
                    store(y + place, multiply_add(value, load(packed + first + column), load(added + place) * kept))


@kernel
def _centre(square: Pointer, side: int) -> float:
    mean = 0.0
    for index in range(side):
        mean += square[index * (side + 1)] / side
    for index in range(side):
        square[index * (side + 1)] -= mean
    return mean


@kernel
def _norm(x: Pointer, count: int) -> float:
    squares = splat(0.0)
    for place in range(0, count, LANES):
        squares = multiply_add(load(x + place), load(x + place), squares)
    return float(np.sqrt(total(squares)) + 1e-12)


@kernel
def _scale(x: Pointer, count: int, factor: float) -> None:
    for place in range(0, count, LANES):
        store(x + place, load(x + place) * factor)


def local_size(rows: int, columns: int) -> int:
    return 4 * rows * columns + (PANEL + 3) * max(rows, columns) + 2 * TILE
