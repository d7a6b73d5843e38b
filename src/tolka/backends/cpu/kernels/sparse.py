"""INT8 products that skip zeros. In a trained model, a wide ReLU layer leaves only a few outputs above zero."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tolka.backends.cpu.kernels.common import buffer, local, share
from tolka.backends.cpu.kernels.linear import column_terms
from tolka.backends.cpu.kernels.rows import largest_product
from tolka.backends.cpu.layout import Precision, Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES, PANEL, SPARSE_PANEL
from tolka.backends.cpu.simd.tile import multiply_sparse
from tolka.backends.cpu.simd.vectors import lanes_above, load, multiply_add, store
from tolka.jit import kernel


@kernel
def thin(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    """Quantise rows that have no negative value, and list what does not round to zero."""
    stride, factors = op.x_stride, pointer(op.weight, np.float32)
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        x, y = buffer(frame, op.x) + row * stride, buffer(frame, op.y) + row * op.y_stride
        inputs, values = _entries(y, stride)
        largest = largest_product(x, factors, stride)
        scale, count = np.float32(127) / largest, 0
        for start in range(0, stride, PANEL):
            kept = 0
            for column in range(0, PANEL, LANES):
                kept |= lanes_above(load(x + start + column) * load(factors + start + column) * scale, 0.5) << column
            while kept:
                column = start + trailing_zeros(kept)
                inputs[count], values[count] = column, np.int32(np.rint(x[column] * factors[column] * scale))
                kept, count = kept & (kept - 1), count + 1
        while count % 4:
            inputs[count], values[count], count = 0, 0, count + 1
        y[0], y[1] = largest / np.float32(127), count // 4


@kernel
def sparse_linear(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    """Always with a residual."""
    sums, rows, inputs_count, stride = local(frame, task), frame.rows, 4 * op.depth, op.y_stride
    first, last = share(op.panels * rows, task, tasks)
    for item in range(first, last):
        start, row = item // rows * SPARSE_PANEL, item % rows
        x = buffer(frame, op.x) + row * op.x_stride
        inputs, values = _entries(x, inputs_count)
        multiply_sparse(values, inputs, np.int64(x[1]), pointer(op.weight, np.int8) + start * inputs_count, sums)
        y, residual = buffer(frame, op.y) + row * stride + start, buffer(frame, op.residual) + row * stride + start
        scales, bias = column_terms(op, start)
        for column in range(0, min(SPARSE_PANEL, stride - start), LANES):
            value = multiply_add(load(sums + column) * x[0], load(scales + column), load(bias + column))
            store(y + column, value + load(residual + column))


@kernel
def _entries(row: Pointer, room: int) -> tuple[Pointer, Pointer]:
    return pointer(row + 2, np.int32), pointer(row + 2 + room, np.int8)
