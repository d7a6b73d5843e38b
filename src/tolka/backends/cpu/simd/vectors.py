"""Vectors of `LANES` float32 values, with + - * /. A number beside a vector stands for every lane.

A pointer to uint16 points to bfloat16 values: `load` widens them and `store` rounds to them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tolka.backends.cpu.simd.pointers import F32, I16, I32, I64, Definition, call
from tolka.backends.cpu.simd.processor import ACTIVATION_OFFSET, LANES

type Vector = Any

FLOATS, INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
_HIGH_HALF = INTEGERS(-(2**16))
_SUFFIX = f"v{LANES}f32"
ROUNDING = 1.5 * 2**23  # Adding this to a small float leaves the nearest integer in its lowest bits.


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("tolka.Vector")


_VECTOR = VectorType()
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def broadcast(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, I32(0))
    return shuffle(builder, single, single, [0] * LANES)


def read(builder: Any, place: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(place, kind.as_pointer()), align=1)


def write(builder: Any, place: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(place, value.type.as_pointer()), align=1)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def _defined(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Definition:
    """An intrinsic's definition from `emit(builder, *values)`. Floats arrive as vectors, integers as int32."""
    return result(*kinds), _generator(emit)


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def converted(value: Any, kind: Any) -> Any:
            if isinstance(kind, types.Float):
                return broadcast(builder, context.cast(builder, value, kind, types.float32))
            return context.cast(builder, value, kind, types.int32) if isinstance(kind, types.Integer) else value

        return emit(builder, *map(converted, arguments, signature.args))

    return generate


def _define_operator(symbol: Any, instruction: str) -> None:
    def result(left: Any, right: Any) -> Any:
        fits = all(isinstance(kind, VectorType | types.Float) for kind in (left, right))
        return _VECTOR if fits and _VECTOR in (left, right) else None

    type_callable(symbol)(lambda context: result)
    for kinds in ((VectorType, VectorType), (VectorType, types.Float), (types.Float, VectorType)):
        lower_builtin(symbol, *kinds)(_generator(getattr(ir.IRBuilder, instruction)))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def splat(typer: Any, number: Any) -> Definition:
    return _defined(_VECTOR, (number,), lambda builder, vector: vector)


@intrinsic
def load(typer: Any, place: Any) -> Definition:
    def emit(builder: Any, address: Any) -> Any:
        if place.dtype == types.float32:
            return read(builder, address, FLOATS)
        bits = builder.zext(read(builder, address, ir.VectorType(I16, LANES)), INTEGERS)
        return builder.bitcast(builder.shl(bits, INTEGERS(16)), FLOATS)

    return _defined(_VECTOR, (place,), emit)


@intrinsic
def store(typer: Any, place: Any, vector: Any) -> Definition:
    """To float32, int16 or int8; to bfloat16; or, as uint8, from -127 to 127 in the form that `dot_bytes` expects."""

    def emit(builder: Any, address: Any, value: Any) -> None:
        if place.dtype == types.uint16:
            value = builder.trunc(builder.lshr(_rounded_bits(builder, value), INTEGERS(16)), ir.VectorType(I16, LANES))
        elif place.dtype != types.float32:
            rounded = _nearest_integers(builder, value, 0 if place.dtype.signed else ACTIVATION_OFFSET)
            value = builder.trunc(rounded, ir.VectorType(ir.IntType(place.dtype.bitwidth), LANES))
        write(builder, address, value)

    return _defined(types.none, (place, vector), emit)


@intrinsic
def store_pair(typer: Any, place: Any, first: Any, second: Any, gap: Any) -> Definition:
    """In bfloat16 and int8 the two vectors alternate. In float32 the second starts `gap` values after the first."""

    def emit(builder: Any, address: Any, low: Any, high: Any, distance: Any) -> None:
        if place.dtype == types.float32:
            write(builder, address, low)
            write(builder, builder.gep(address, [distance]), high)
        elif place.dtype == types.int8:
            low = builder.and_(_nearest_integers(builder, low), INTEGERS(255))
            both = builder.or_(low, builder.shl(_nearest_integers(builder, high), INTEGERS(8)))
            write(builder, address, builder.trunc(both, ir.VectorType(I16, LANES)))
        else:
            low, high = builder.lshr(_rounded_bits(builder, low), INTEGERS(16)), _rounded_bits(builder, high)
            write(builder, address, builder.or_(low, builder.and_(high, _HIGH_HALF)))

    return _defined(types.none, (place, first, second, gap), emit)


@intrinsic
def store_quad(typer: Any, place: Any, a: Any, b: Any, c: Any, d: Any) -> Definition:
    """Four vectors as the four bytes of each lane: int8, or uint8 as `store` writes it."""

    def emit(builder: Any, address: Any, *vectors: Any) -> None:
        lanes = INTEGERS(None)
        for index, vector in enumerate(vectors):
            rounded = _nearest_integers(builder, vector, 0 if place.dtype.signed else ACTIVATION_OFFSET)
            lanes = builder.or_(lanes, builder.shl(builder.and_(rounded, INTEGERS(255)), INTEGERS(8 * index)))
        write(builder, address, lanes)

    return _defined(types.none, (place, a, b, c, d), emit)


@intrinsic
def transpose(typer: Any, source: Any, source_stride: Any, destination: Any, destination_stride: Any) -> Definition:
    """A square of `LANES` float32 values a side."""

    def emit(builder: Any, start: Any, stride: Any, into: Any, into_stride: Any) -> None:
        rows = [read(builder, builder.gep(start, [builder.mul(stride, I32(row))]), FLOATS) for row in range(LANES)]
        half = LANES // 2
        zips = [[side + lane for lane in range(top, top + half) for side in (0, LANES)] for top in (0, half)]
        for _ in range(half.bit_length()):
            rows = [shuffle(builder, rows[row], rows[row + half], lanes) for row in range(half) for lanes in zips]
        for row, vector in enumerate(rows):
            write(builder, builder.gep(into, [builder.mul(into_stride, I32(row))]), vector)

    return _defined(types.none, (source, source_stride, destination, destination_stride), emit)


@intrinsic
def load_pair(typer: Any, place: Any) -> Definition:
    """What `store_pair` wrote in bfloat16, or in float32 with a gap of `LANES`."""

    def emit(builder: Any, address: Any) -> Any:
        if place.dtype == types.float32:
            both = [read(builder, builder.gep(address, [I32(start)]), FLOATS) for start in (0, LANES)]
        else:
            lanes = read(builder, address, INTEGERS)
            halves = builder.shl(lanes, INTEGERS(16)), builder.and_(lanes, _HIGH_HALF)
            both = [builder.bitcast(half, FLOATS) for half in halves]
        return cgutils.pack_array(builder, both)

    return _defined(types.UniTuple(_VECTOR, 2), (place,), emit)


def _nearest_integers(builder: Any, vector: Any, offset: int = 0) -> Any:
    """In the low 16 bits of each lane."""
    return builder.bitcast(builder.fadd(vector, FLOATS(ROUNDING + offset)), INTEGERS)


def _rounded_bits(builder: Any, vector: Any) -> Any:
    """The high half of each lane is the nearest bfloat16."""
    return builder.add(builder.bitcast(vector, INTEGERS), INTEGERS(0x8000))


@intrinsic
def keep_first(typer: Any, vector: Any, count: Any, filler: Any) -> Definition:
    """The first `count` lanes of `vector`, then those of `filler`."""

    def emit(builder: Any, value: Any, lanes: Any, others: Any) -> Any:
        kept = builder.icmp_signed("<", INTEGERS(list(range(LANES))), broadcast(builder, lanes))
        return builder.select(kept, value, others)

    return _defined(_VECTOR, (vector, count, filler), emit)


@intrinsic
def where_positive(typer: Any, condition: Any, vector: Any) -> Definition:
    """The lanes of `vector` where `condition` is above 0, and 0 elsewhere."""

    def emit(builder: Any, test: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", test, FLOATS(None)), value, FLOATS(None))

    return _defined(_VECTOR, (condition, vector), emit)


@intrinsic
def lanes_above(typer: Any, vector: Any, limit: Any) -> Definition:
    """A bit for each lane that is greater than `limit`."""

    def emit(builder: Any, value: Any, bound: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">", value, bound), ir.IntType(LANES)), I64)

    return _defined(types.int64, (vector, limit), emit)


@intrinsic
def multiply_add(typer: Any, left: Any, right: Any, added: Any) -> Definition:
    return _defined(_VECTOR, (left, right, added), emit_multiply_add)


def emit_multiply_add(builder: Any, left: Any, right: Any, added: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{_SUFFIX}", FLOATS, left, right, added)


@intrinsic
def maximum(typer: Any, left: Any, right: Any) -> Definition:
    return _defined(_VECTOR, (left, right), _emit_maximum)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def absolute(typer: Any, vector: Any) -> Definition:
    return _defined(_VECTOR, (vector,), lambda builder, value: call(builder, f"llvm.fabs.{_SUFFIX}", FLOATS, value))


@intrinsic
def with_sign_of(typer: Any, vector: Any, other: Any) -> Definition:
    return _defined(
        _VECTOR, (vector, other), lambda builder, *both: call(builder, f"llvm.copysign.{_SUFFIX}", FLOATS, *both)
    )


@intrinsic
def times_power_of_two(typer: Any, vector: Any, rounded: Any) -> Definition:
    """vector * 2^n, where `rounded` is n + ROUNDING."""

    def emit(builder: Any, value: Any, power: Any) -> Any:
        exponent = builder.shl(builder.bitcast(power, INTEGERS), INTEGERS(23))
        return builder.bitcast(builder.add(builder.bitcast(value, INTEGERS), exponent), FLOATS)

    return _defined(_VECTOR, (vector, rounded), emit)


@intrinsic
def total(typer: Any, vector: Any) -> Definition:
    return _defined(types.float32, (vector,), lambda builder, value: _reduce(builder, value, ir.IRBuilder.fadd))


@intrinsic
def highest(typer: Any, vector: Any) -> Definition:
    return _defined(types.float32, (vector,), lambda builder, value: _reduce(builder, value, _emit_maximum))


@intrinsic
def store_totals(typer: Any, place: Any, a: Any, b: Any, c: Any, d: Any) -> Definition:
    """The totals of four vectors, for little more than the price of one."""

    def emit(builder: Any, address: Any, *vectors: Any) -> None:
        def merged(left: Any, right: Any, first: list[int], second: list[int]) -> Any:
            picks = ([quad + lane for quad in range(0, LANES, 4) for lane in lanes] for lanes in (first, second))
            return builder.fadd(*(shuffle(builder, left, right, lanes) for lanes in picks))

        pairs = [
            merged(vectors[at], vectors[at + 1], [0, LANES, 1, LANES + 1], [2, LANES + 2, 3, LANES + 3])
            for at in (0, 2)
        ]
        quads = merged(pairs[0], pairs[1], [0, 1, LANES, LANES + 1], [2, 3, LANES + 2, LANES + 3])
        write(builder, address, _fold(builder, quads, ir.IRBuilder.fadd, 4))

    return _defined(types.none, (place, a, b, c, d), emit)


def _reduce(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    return builder.extract_element(_fold(builder, vector, combine, 1), I32(0))


def _fold(builder: Any, vector: Any, combine: Callable[..., Any], lanes: int) -> Any:
    """Combine a vector's halves until `lanes` are left. The order is fixed, so results are reproducible."""
    while (half := vector.type.count // 2) >= lanes:
        halves = (shuffle(builder, vector, vector, list(range(start, start + half))) for start in (0, half))
        vector = combine(builder, *halves)
    return vector
