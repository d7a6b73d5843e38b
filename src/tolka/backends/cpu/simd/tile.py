"""The inner loop of every matrix product: up to `TILE_ROWS` rows by `PANEL` columns, held in registers.

A panel is laid out as [inputs / n][columns][n], where n values of a row fill a 32-bit lane: 4 in INT8, 2 in int16 and
1 in float32. Each turn of the loop spreads one lane of each row across a vector and multiplies it with a line of the
panel. For rows of int16 the panel holds bytes, which are widened as they are read.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tolka.backends.cpu.simd.dots import BYTES, SHORTS, dot_bytes, dot_floats, dot_pairs
from tolka.backends.cpu.simd.pointers import I8, I32, I64, Definition, emit_prefetch
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS, TILE_VECTORS
from tolka.backends.cpu.simd.vectors import FLOATS, INTEGERS, broadcast, read, shuffle, write

_DOTS = {types.int8: dot_bytes, types.int16: dot_pairs, types.float32: dot_floats}
_LINE_LANES = 16  # In a cache line.
_READ_AHEAD_LANES = 512
_SPARSE_AHEAD = 16


class _Operands(NamedTuple):
    """Strides and `depth` count lanes."""

    x: Any
    x_stride: Any
    panel: Any
    depth: Any
    sums: Any
    sums_stride: Any
    start: Any = None
    upcoming: Any = None
    x_step: Any = None  # With these two, the operands may be parts of larger matrices, and x may be transposed.
    line_step: Any = None


@intrinsic
def multiply_tile(
    typer: Any, rows: Any, x: Any, x_stride: Any, panel: Any, depth: Any, start: Any, sums: Any, upcoming: Any
) -> Definition:
    """sums[row][PANEL] = start[column] + x[row] . panel[column], stored as float32.

    A quarter of a panel's worth of memory is prefetched from `upcoming`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count, left, stride, right, lanes, first, into, ahead = arguments
        operands = _Operands(left, stride, right, lanes, into, I64(PANEL), first, ahead)
        _emit_tiles(builder, panel.dtype, count, TILE_VECTORS, operands)

    return types.none(types.int64, x, types.int64, panel, types.int64, start, sums, upcoming), generate


@intrinsic
def multiply_strip(
    typer: Any, rows: Any, columns: Any, x: Any, x_stride: Any, panel: Any, depth: Any, sums: Any, sums_stride: Any
) -> Definition:
    """sums[row][column] = x[row] . panel[column], for a panel of any whole number of vectors up to `PANEL` columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count, width, *operands = arguments
        _emit_strips(builder, x.dtype, count, width, _Operands(*operands))

    return types.none(types.int64, types.int64, x, types.int64, panel, types.int64, sums, types.int64), generate


@intrinsic
def multiply_strided(
    typer: Any, shape: Any, x: Any, x_strides: Any, panel: Any, line_step: Any, start: Any, sums: Any, sums_stride: Any
) -> Definition:
    """sums[row][column] = start[column] + the sum over i of x[row, i] . panel[i * line_step + column].

    `shape` is (rows, columns, depth), `x_strides` are those of row and i, and `start` may be None.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sizes, left, strides, right, step, first, into, into_stride = arguments
        (count, width, depth), (stride, x_step) = (cgutils.unpack_tuple(builder, each) for each in (sizes, strides))
        first = None if start == types.none else first
        operands = _Operands(left, stride, right, depth, into, into_stride, first, None, x_step, step)
        _emit_strips(builder, panel.dtype, count, width, operands)

    pair, triple = (types.UniTuple(types.int64, count) for count in (2, 3))
    return types.none(triple, x, pair, panel, types.int64, start, sums, types.int64), generate


@intrinsic
def multiply_sparse(typer: Any, x: Any, inputs: Any, depth: Any, panel: Any, sums: Any) -> Definition:
    """sums[SPARSE_PANEL] = the sum of x[i] * panel[inputs[i]], over 4 * `depth` bytes `x` from 0 to 127.

    Four rows of the panel at a time are interleaved into the lanes that the integer dot product takes. That is
    cheapest within runs of 16 bytes, so each vector's worth of columns is stored as [LANES / 4][4][4] where the
    natural order is [4][LANES / 4][4].
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, rows, count, weights, into = arguments
        cells = [cgutils.alloca_once_value(builder, INTEGERS(None)) for _ in range(4 * TILE_VECTORS)]
        with cgutils.for_range(builder, count) as loop:
            spread = broadcast(builder, builder.load(_at(builder, values, loop.index)))
            first = builder.mul(loop.index, I64(4))
            chosen = [builder.zext(builder.load(_at(builder, rows, first, I64(row))), I64) for row in range(4)]
            for row in range(4):
                later = builder.zext(builder.load(_at(builder, rows, first, I64(_SPARSE_AHEAD + row))), I64)
                for lane in range(0, PANEL, _LINE_LANES):
                    emit_prefetch(builder, _at(builder, weights, builder.mul(later, I64(PANEL)), I64(lane)))
            for vector in range(TILE_VECTORS):
                places = (_at(builder, weights, builder.mul(row, I64(PANEL)), I64(vector * LANES)) for row in chosen)
                a, b, c, d = (read(builder, place, BYTES) for place in places)
                pairs = zip(_interleave(builder, a, b, BYTES), _interleave(builder, c, d, BYTES), strict=True)
                quads = [quad for left, right in pairs for quad in _interleave(builder, left, right, SHORTS)]
                for cell, quad in zip(cells[4 * vector :], quads, strict=False):
                    builder.store(dot_bytes(builder, spread, builder.bitcast(quad, INTEGERS), builder.load(cell)), cell)
        for index, cell in enumerate(cells):
            write(builder, _at(builder, into, I64(index * LANES)), builder.sitofp(builder.load(cell), FLOATS))

    return types.none(x, inputs, types.int64, panel, sums), generate


def _emit_strips(builder: Any, dtype: Any, count: Any, width: Any, operands: _Operands) -> None:
    for vectors in range(1, TILE_VECTORS + 1):
        with builder.if_then(builder.icmp_signed("==", width, I64(vectors * LANES))):
            _emit_tiles(builder, dtype, count, vectors, operands)


def _emit_tiles(builder: Any, dtype: Any, count: Any, vectors: int, operands: _Operands) -> None:
    for rows in range(1, TILE_ROWS + 1):
        with builder.if_then(builder.icmp_signed("==", count, I64(rows))):
            _emit_tile(builder, dtype, rows, vectors, operands)


def _emit_tile(builder: Any, dtype: Any, rows: int, vectors: int, operands: _Operands) -> None:
    x, x_stride, panel, depth, sums, sums_stride, start, upcoming, x_step, line_step = operands
    kind, stored = FLOATS if dtype == types.float32 else INTEGERS, LANES // 2 if dtype == types.int16 else LANES
    columns = [I64(index * LANES) for index in range(vectors)]
    first = [read(builder, _at(builder, start, column), kind) if start else kind(None) for column in columns]
    tile = [[cgutils.alloca_once_value(builder, value) for value in first] for _ in range(rows)]
    with cgutils.for_range(builder, depth) as loop:
        line = _at(builder, panel, builder.mul(loop.index, line_step or I64(vectors * stored)))
        lane_of_x = builder.mul(loop.index, x_step) if x_step else loop.index
        weights = [_read_weights(builder, _at(builder, line, I64(index * stored)), dtype) for index in range(vectors)]
        if upcoming:
            emit_prefetch(builder, _at(builder, upcoming, builder.mul(loop.index, I64(PANEL // 4))))
        elif not line_step:
            for lane in range(0, vectors * stored, _LINE_LANES):
                emit_prefetch(builder, _at(builder, line, I64(_READ_AHEAD_LANES + lane)))
        for row, cells in enumerate(tile):
            spread = broadcast(builder, builder.load(_at(builder, x, builder.mul(x_stride, I64(row)), lane_of_x)))
            for cell, weight in zip(cells, weights, strict=True):
                builder.store(_DOTS[dtype](builder, spread, weight, builder.load(cell)), cell)
    for row, cells in enumerate(tile):
        for cell, column in zip(cells, columns, strict=True):
            value = builder.load(cell)
            place = _at(builder, sums, builder.mul(sums_stride, I64(row)), column)
            write(builder, place, builder.sitofp(value, FLOATS) if kind is INTEGERS else value)


def _read_weights(builder: Any, place: Any, dtype: Any) -> Any:
    if dtype != types.int16:
        return read(builder, place, INTEGERS)
    return builder.sext(read(builder, place, ir.VectorType(I8, 2 * LANES)), SHORTS)


def _at(builder: Any, base: Any, *lanes: Any) -> Any:
    place = builder.bitcast(base, I32.as_pointer())
    for offset in lanes:
        place = builder.gep(place, [offset])
    return place


def _interleave(builder: Any, left: Any, right: Any, kind: Any) -> list[Any]:
    """Alternate the elements of the first halves of each run of 16 bytes; then those of the second halves."""
    run = 128 // kind.element.width
    left, right = builder.bitcast(left, kind), builder.bitcast(right, kind)
    halves = (
        [
            side + at
            for top in range(half, kind.count, run)
            for at in range(top, top + run // 2)
            for side in (0, kind.count)
        ]
        for half in (0, run // 2)
    )
    return [shuffle(builder, left, right, picks) for picks in halves]
