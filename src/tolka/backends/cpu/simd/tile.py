"""The inner loop of every matrix product: up to `TILE_ROWS` rows by `PANEL` columns, held in registers.

A panel of weights is laid out as [inputs / n][PANEL][n], where n values fill a 32-bit lane: 4 in INT8, 1 in float32.
Each turn of the loop spreads one lane of each row across a vector and multiplies it with one line of the panel.
Integer sums are exact on every path.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tolka.backends.cpu.simd.pointers import F32, I8, I16, I32, I64, Definition, call, emit_prefetch
from tolka.backends.cpu.simd.processor import LANES, PANEL, PATH, TILE_ROWS, TILE_VECTORS
from tolka.backends.cpu.simd.vectors import FLOATS, INTEGERS, broadcast, emit_multiply_add, read, write

_BYTES, _PAIRS = ir.VectorType(I8, 4 * LANES), ir.VectorType(I16, 2 * LANES)


@intrinsic
def multiply_tile(
    typer: Any, rows: Any, x: Any, x_stride: Any, panel: Any, depth: Any, start: Any, sums: Any, upcoming: Any
) -> Definition:
    """sums[row][column] = start[column] + x[row] . panel[column], stored as float32.

    `x_stride` and `depth` count lanes. A quarter of a panel's worth of memory is prefetched from `upcoming`.
    """
    integer = panel.dtype == types.int8

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count, *operands = arguments
        for tile_rows in range(1, TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", count, I64(tile_rows))):
                _emit_tile(builder, integer, tile_rows, *operands)

    return types.none(types.int64, x, types.int64, panel, types.int64, start, sums, upcoming), generate


def _emit_tile(
    builder: Any,
    integer: bool,
    rows: int,
    x: Any,
    stride: Any,
    panel: Any,
    depth: Any,
    start: Any,
    sums: Any,
    ahead: Any,
) -> None:
    lane, vector, accumulate = (I32, INTEGERS, _dot_bytes) if integer else (F32, FLOATS, emit_multiply_add)
    columns = [I64(index * LANES) for index in range(TILE_VECTORS)]

    def at(base: Any, *offsets: Any) -> Any:
        place = builder.bitcast(base, lane.as_pointer())
        for offset in offsets:
            place = builder.gep(place, [offset])
        return place

    first = [read(builder, at(start, column), vector) for column in columns]
    tile = [[cgutils.alloca_once_value(builder, value) for value in first] for _ in range(rows)]
    with cgutils.for_range(builder, depth) as loop:
        weights = [read(builder, at(panel, builder.mul(loop.index, I64(PANEL)), column), vector) for column in columns]
        emit_prefetch(builder, at(ahead, builder.mul(loop.index, I64(PANEL // 4))))
        for row, cells in enumerate(tile):
            spread = broadcast(builder, builder.load(at(x, builder.mul(stride, I64(row)), loop.index)))
            for cell, weight in zip(cells, weights, strict=True):
                builder.store(accumulate(builder, spread, weight, builder.load(cell)), cell)
    for row, cells in enumerate(tile):
        for cell, column in zip(cells, columns, strict=True):
            value = builder.load(cell)
            write(builder, at(sums, I64(row * PANEL), column), builder.sitofp(value, FLOATS) if integer else value)


def _dot_bytes(builder: Any, x: Any, weights: Any, sums: Any) -> Any:
    """Add to each lane of `sums` the four products of that lane's bytes."""
    if PATH.endswith("vnni"):
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INTEGERS, sums, x, weights)
    x, weights = builder.bitcast(x, _BYTES), builder.bitcast(weights, _BYTES)
    if PATH == "arm-dot":
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INTEGERS, sums, x, weights)
    if PATH == "avx2":
        # vpmaddubsw saturates on offset bytes. With the signs moved to one side, a pair is at most 2 * 127 * 127.
        magnitudes = call(builder, "llvm.abs.v32i8", _BYTES, x, ir.IntType(1)(0))
        signed = call(builder, "llvm.x86.avx2.psign.b", _BYTES, weights, x)
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", _PAIRS, magnitudes, signed)
        return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", INTEGERS, pairs, _PAIRS(1)))
    wide = ir.VectorType(I32, 4 * LANES)
    products = builder.mul(builder.sext(x, wide), builder.sext(weights, wide))
    for byte in range(4):
        picks = INTEGERS(list(range(byte, 4 * LANES, 4)))
        sums = builder.add(sums, builder.shuffle_vector(products, products, picks))
    return sums
