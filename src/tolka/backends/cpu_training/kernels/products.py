"""INT8 products. Both sides are scaled along the dimension that is not summed, so the sums are whole numbers."""

import numpy as np

from tolka.backends.cpu.layout import ABSENT, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer, prefetch
from tolka.backends.cpu.simd.processor import ACTIVATION_OFFSET, LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.tile import multiply_strided
from tolka.backends.cpu.simd.vectors import (
    absolute,
    highest,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    store_quad,
    transpose,
)
from tolka.backends.cpu_training.layout import BLOCK_ROWS, buffer, draw, floats, packed_size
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
def _quantise_panel(x: Pointer, stride: int, rows: int, scales: Pointer, sums: Pointer, panel: Pointer) -> None:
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
    _quantise_panel(x, stride, rows, packed + first, spare, pointer(packed + 2 * columns + first * depth, np.int8))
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
    rows: int, left: Pointer, strides: tuple[int, int], packed: Pointer, columns: int, first: int, depth: int, tile: Pointer
) -> None:
    """The unscaled sums of some rows and of the panel that starts at column `first`."""
    panel = pointer(packed + 2 * columns + first * depth, np.int8)
    multiply_strided((rows, PANEL, depth), left, strides, panel, PANEL, packed + columns + first, tile, PANEL)


@kernel
def pack_weight(op: Record, frame: Record) -> None:
    """For a product of rows of `op.inputs` values. The forward pass needs the weight transposed."""
    weight, packed, spare = floats(frame.weights) + op.weight, floats(frame.packed) + op.packed, floats(frame.local)
    turned = spare + TILE
    for first in range(0, op.outputs, PANEL):
        for column in range(0, PANEL if op.transposed else 0, LANES):
            for row in range(0, op.inputs, LANES):
                transpose(weight + (first + column) * op.inputs + row, op.inputs, turned + row * PANEL + column, PANEL)
        x, stride = (turned, PANEL) if op.transposed else (weight + first, op.outputs)
        _pack_panel(x, stride, op.inputs, op.outputs, first, packed, spare)


@kernel
def save_input(op: Record, frame: Record) -> None:
    """Pack a layer's input for its weight's gradient, while it is still in the cache."""
    x, rows = buffer(frame, op.x), frame.rows[op.side]
    for first in range(0, op.inputs, PANEL):
        _pack_panel(x + first, op.inputs, rows, op.inputs, first, buffer(frame, op.y), floats(frame.local))


@kernel
def product(op: Record, frame: Record) -> None:
    """y = added + dropout(relu(x . weight + bias)), each part if the instruction has it."""
    inputs, outputs, rows, depth = op.inputs, op.outputs, frame.rows[op.side], op.inputs // 4
    packed, bias, tile = floats(frame.packed) + op.packed, floats(frame.weights) + op.bias, floats(frame.local)
    scales, left = tile + TILE, tile + TILE + PANEL * LANES
    y, added, has_added = buffer(frame, op.y), buffer(frame, op.added), op.added != ABSENT
    floor, dropped = splat(0.0 if op.rectified else -np.inf), op.dropout != 0 and frame.masks != 0
    masks, seed, use = frame.masks, frame.seed, op.dropout
    for block in range(0, rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, rows - block)
        quantise_rows(buffer(frame, op.x) + block * inputs, count, inputs, scales, left)
        for first in range(0, outputs, PANEL):
            for top in range(0, count, TILE_ROWS):
                height = min(TILE_ROWS, count - top)
                _fetch(y + (block + top) * outputs + first, outputs)
                multiply_packed(height, left + top * depth, (depth, 1), packed, outputs, first, depth, tile)
                for row in range(height):
                    place, scale = (block + top + row) * outputs + first, scales[top + row]
                    mask = draw(masks, seed, use, block + top + row) + first
                    for column in range(0, PANEL, LANES):
                        value = load(tile + row * PANEL + column) * scale
                        value = multiply_add(value, load(packed + first + column), load(bias + first + column))
                        value = maximum(floor, value)  # In this order, NaN passes.
                        if dropped:
                            value = value * load(mask + column)
                        store(y + place + column, value + load(added + place + column) if has_added else value)


@kernel
def weight_gradient(op: Record, frame: Record) -> None:
    """Add dy^T . x to the weight's gradient, from the saved x. A panel of dy, read crosswise, is the left side."""
    inputs, rows, saved, tile = op.inputs, frame.rows[op.side], buffer(frame, op.x), floats(frame.local)
    scales, sums, left, depth = tile + TILE, tile + TILE + PANEL, tile + TILE + 3 * PANEL, (rows + 3) // 4
    for output in range(0, op.outputs, PANEL):
        _quantise_panel(buffer(frame, op.dy) + output, op.outputs, rows, scales, sums, pointer(left, np.uint8))
        for column in range(0, PANEL if op.bias else 0, LANES):
            bias = floats(frame.gradients) + op.bias + output + column
            store(bias, load(bias) + load(sums + column))
        for first in range(0, inputs, PANEL):
            for top in range(0, PANEL, TILE_ROWS):
                height = min(TILE_ROWS, PANEL - top)
                gradient = floats(frame.gradients) + op.weight + (output + top) * inputs + first
                _fetch(gradient, inputs)
                multiply_packed(height, left + top, (1, PANEL), saved, inputs, first, depth, tile)
                for row in range(height):
                    for column in range(0, PANEL, LANES):
                        value, place = load(tile + row * PANEL + column) * scales[top + row], row * inputs + column
                        store(gradient + place, multiply_add(value, load(saved + first + column), load(gradient + place)))


@kernel
def _fetch(tile: Pointer, stride: int) -> None:
    """Where a tile will go, so that it arrives while the tile is multiplied."""
    for row in range(TILE_ROWS):
        for column in range(0, PANEL, 16):
            prefetch(tile + row * stride + column)


def local_size(width: int, rows: int) -> int:
    """What any kernel here needs, for layers up to this wide."""
    return TILE + PANEL * LANES + PANEL * width + packed_size(rows, PANEL)
