"""The two sides of an INT8 product. The left has a scale for each row and the right for each column."""

import numpy as np

from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import ACTIVATION_OFFSET, LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.tile import multiply_strided
from tolka.backends.cpu.simd.vectors import (
    absolute,
    highest,
    load,
    maximum,
    splat,
    store,
    store_quad,
    transpose,
)
from tolka.jit import kernel

TILE = TILE_ROWS * PANEL
_SMALLEST = 1e-15  # Of a range, so that the product of two scales is not subnormal.


@kernel
def quantise_rows(x: Pointer, rows: int, width: int, scales: Pointer, left: Pointer) -> None:
    """The left side of a product: left[rows][width] in bytes."""
    for row in range(rows):
        even = odd = splat(_SMALLEST)
        for place in range(row * width, (row + 1) * width, 2 * LANES):
            even, odd = maximum(even, absolute(load(x + place))), maximum(odd, absolute(load(x + place + LANES)))
        scales[row] = highest(maximum(even, odd)) * np.float32(1 / 127)
    for row in range(rows):
        factor = np.float32(1) / scales[row]
        for place in range(row * width, (row + 1) * width, LANES):
            store(pointer(left, np.uint8) + place, load(x + place) * factor)


@kernel
def quantise_panel(x: Pointer, stride: int, rows: int, scales: Pointer, sums: Pointer, panel: Pointer) -> None:
    """`PANEL` columns, each with its own scale. Their sums come for free. `panel` points to int8 or uint8."""
    for column in range(0, PANEL, 2 * LANES):
        low = high = splat(_SMALLEST)
        low_sum = high_sum = splat(0.0)
        for row in range(rows):
            first, second = load(x + row * stride + column), load(x + row * stride + column + LANES)
            low, high = maximum(low, absolute(first)), maximum(high, absolute(second))
            low_sum, high_sum = low_sum + first, high_sum + second
        store(sums + column, low_sum)
        store(sums + column + LANES, high_sum)
        store(scales + column, low * (1 / 127))
        store(scales + column + LANES, high * (1 / 127))
    factors, whole = sums + PANEL, rows - rows % 4
    for column in range(0, PANEL, LANES):
        store(factors + column, 1.0 / load(scales + column))
    for row in range(0, whole, 4):
        for column in range(0, PANEL, LANES):
            at, factor = x + row * stride + column, load(factors + column)
            a, b, c, d = load(at), load(at + stride), load(at + 2 * stride), load(at + 3 * stride)
            store_quad(panel + row * PANEL + 4 * column, a * factor, b * factor, c * factor, d * factor)
    for column in range(0, PANEL if whole < rows else 0, LANES):
        at, factor, zero = x + whole * stride + column, load(factors + column), splat(0.0)
        b = load(at + stride) * factor if whole + 1 < rows else zero
        c = load(at + 2 * stride) * factor if whole + 2 < rows else zero
        store_quad(panel + whole * PANEL + 4 * column, load(at) * factor, b, c, zero)


@kernel
def _pack_panel(x: Pointer, stride: int, rows: int, columns: int, first: int, packed: Pointer, spare: Pointer) -> None:
    """The panel of a packed matrix that starts at column `first`, from x[rows][PANEL]."""
    depth, starts = (rows + 3) // 4, pointer(packed + columns + first, np.int32)
    quantise_panel(x, stride, rows, packed + first, spare, pointer(packed + 2 * columns + first * depth, np.int8))
    for column in range(PANEL):
        starts[column] = 0
    if ACTIVATION_OFFSET:  # The start cancels what the offset of the left side adds.
        for byte in range(4):
            pointer(spare + PANEL, np.uint8)[byte] = ACTIVATION_OFFSET
        multiply_packed(1, spare + PANEL, (0, 0), packed, columns, first, depth, spare)
        for column in range(PANEL):
            starts[column] = -np.int32(spare[column])


@kernel
def multiply_packed(
    rows: int,
    left: Pointer,
    strides: tuple[int, int],
    packed: Pointer,
    columns: int,
    first: int,
    depth: int,
    tile: Pointer,
) -> None:
    """The unscaled sums of some rows and of the panel that starts at column `first`."""
    panel = pointer(packed + 2 * columns + first * depth, np.int8)
    multiply_strided((rows, PANEL, depth), left, strides, panel, PANEL, packed + columns + first, tile, PANEL)


@kernel
def pack_matrix(x: Pointer, rows: int, columns: int, transposed: bool, packed: Pointer, spare: Pointer) -> None:
    """The right side of a product, from x[rows][columns], or from x[columns][rows] if `transposed`."""
    for first in range(0, columns, PANEL):
        if transposed:
            transpose_matrix(x + first * rows, rows, PANEL, rows, spare + TILE)
        panel, stride = (spare + TILE, PANEL) if transposed else (x + first, columns)
        _pack_panel(panel, stride, rows, columns, first, packed, spare)


@kernel
def transpose_matrix(x: Pointer, stride: int, rows: int, columns: int, turned: Pointer) -> None:
    """turned[columns][rows]. Both are multiples of `LANES`."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            transpose(x + row * stride + column, stride, turned + column * rows + row, rows)
