"""Linear layers: forward, back to the input, and back to the weight."""

import numpy as np

from tolka.backends.cpu.layout import ABSENT, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer, prefetch
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.vectors import (
    load,
    maximum,
    multiply_add,
    splat,
    store,
)
from tolka.backends.cpu_training.kernels.packing import (
    TILE,
    multiply_packed,
    pack_matrix,
    quantise_panel,
    quantise_rows,
)
from tolka.backends.cpu_training.layout import BLOCK_ROWS, buffer, draw, floats, packed_size
from tolka.jit import kernel


@kernel
def pack_weight(op: Record, frame: Record) -> None:
    """For a product of rows of `op.inputs` values. The forward pass needs the weight transposed."""
    weight, packed = floats(frame.weights) + op.weight, floats(frame.packed) + op.packed
    pack_matrix(weight, op.inputs, op.outputs, op.transposed != 0, packed, floats(frame.local))


@kernel
def save_input(op: Record, frame: Record) -> None:
    """Pack a layer's input for its weight's gradient, while it is still in the cache."""
    pack_matrix(buffer(frame, op.x), frame.rows[op.side], op.inputs, False, buffer(frame, op.y), floats(frame.local))


@kernel
def product(op: Record, frame: Record) -> None:
    """y = added + dropout(relu(x . weight + bias)), each part if the instruction has it."""
    inputs, outputs, rows, depth = op.inputs, op.outputs, frame.rows[op.side], op.inputs // 4
    packed, bias, tile = floats(frame.packed) + op.packed, floats(frame.weights) + op.bias, floats(frame.local)
    scales, left = tile + TILE, tile + TILE + BLOCK_ROWS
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
        quantise_panel(buffer(frame, op.dy) + output, op.outputs, rows, scales, sums, pointer(left, np.uint8))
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
                        store(
                            gradient + place, multiply_add(value, load(saved + first + column), load(gradient + place))
                        )


@kernel
def _fetch(tile: Pointer, stride: int) -> None:
    """Where a tile will go, so that it arrives while the tile is multiplied."""
    for row in range(TILE_ROWS):
        for column in range(0, PANEL, 16):
            prefetch(tile + row * stride + column)


def local_size(width: int, rows: int) -> int:
    """What any kernel here needs, for layers up to this wide."""
    return TILE + BLOCK_ROWS + max(PANEL, BLOCK_ROWS // 4) * width + PANEL + packed_size(rows, PANEL)
