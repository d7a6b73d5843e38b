"""Matrix products. A task takes a range of panels, and runs all rows past each one while it is in the cache."""

import numpy as np

from tolka.backends.cpu.kernels.activations import smooth_step
from tolka.backends.cpu.kernels.common import buffer, local, share
from tolka.backends.cpu.layout import ABSENT, CACHE_LINE, RELU, Precision, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer, prefetch
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.backends.cpu.simd.tile import multiply_tile
from tolka.backends.cpu.simd.vectors import load, maximum, multiply_add, store
from tolka.jit import kernel


@kernel
def linear(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    tile, rows, stride = local(frame, task), frame.rows, op.y_stride
    activation, has_gate, has_residual = op.activation, op.gate != ABSENT, op.residual != ABSENT
    y, gate, residual = buffer(frame, op.y), buffer(frame, op.gate), buffer(frame, op.residual)
    first, last = share(op.panels, task, tasks)
    for panel in range(first, last):
        scales, bias = column_terms(op, panel * PANEL)
        for top in range(0, rows, TILE_ROWS):
            for row in range(top, min(top + TILE_ROWS, rows)):  # These arrive while the tile is multiplied.
                for column in range(panel * PANEL, (panel + 1) * PANEL, CACHE_LINE // 4):
                    prefetch(y + row * stride + column)
                    if has_residual:
                        prefetch(residual + row * stride + column)
            for row in range(product_tile(op, frame, precision, panel, top, tile)):
                place, scale = (top + row) * stride + panel * PANEL, row_scale(op, frame, top + row)
                for column in range(0, PANEL, LANES):
                    value = multiply_add(
                        load(tile + row * PANEL + column) * scale, load(scales + column), load(bias + column)
                    )
                    if activation:
                        value = maximum(value, 0.0) if activation == RELU else value * smooth_step(value, activation)
                    if has_gate:
                        value = value * load(gate + place + column)
                    store(y + place + column, value + load(residual + place + column) if has_residual else value)


@kernel
def product_tile(op: Record, frame: Record, precision: Precision, panel: int, top: int, tile: Pointer) -> int:
    """Write the unscaled sums of one panel and the rows from `top` to tile[row][PANEL]. Returns the number of rows."""
    rows: int = min(TILE_ROWS, frame.rows - top)
    stride, depth, lanes = op.x_stride, op.depth, op.depth * PANEL
    x = buffer(frame, op.x) + top * stride
    weights = pointer(op.weight, np.float32) + panel * lanes
    upcoming = weights + lanes + min(top // TILE_ROWS, 3) * (lanes // 4)  # Four tiles fetch the next panel.
    starts = pointer(op.starts, np.float32) + panel * PANEL
    if op.quantised:
        multiply_tile(rows, x, stride, pointer(weights, precision.weight), depth, starts, tile, upcoming)
    else:  # An INT8 model may have layers that stay wide.
        multiply_tile(rows, x, stride, weights, depth, starts, tile, upcoming)
    return rows


@kernel
def row_scale(op: Record, frame: Record, row: int) -> np.float32:
    return buffer(frame, op.x)[row * op.x_stride + op.depth] if op.quantised else np.float32(1)


@kernel
def column_terms(op: Record, column: int) -> tuple[Pointer, Pointer]:
    """The scales and the bias from this column on. An output is sum * row's scale * column's scale + bias."""
    return pointer(op.scales, np.float32) + column, pointer(op.bias, np.float32) + column
