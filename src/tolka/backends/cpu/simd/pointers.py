"""Typed pointers: `p + n` and `p[n]` count in elements, and nothing is checked."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Pointer = Any
type Definition = Any  # What an intrinsic returns to Numba: a signature and a code generator.

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


class PointerType(types.CPointer):  # type: ignore[misc]
    """Numba's own pointer, in a class of ours so that adding arithmetic to it affects no other program."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"tolka.{dtype}*"


register_model(PointerType)(models.PointerModel)


@type_callable(operator.add)
def _type_advance(context: Any) -> Any:
    return lambda base, count: base if isinstance(base, PointerType) and isinstance(count, types.Integer) else None


@lower_builtin(operator.add, PointerType, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [context.cast(builder, arguments[1], signature.args[1], types.int64)])


@intrinsic
def pointer(typer: Any, place: Any, element: Any) -> Definition:
    """A pointer to an address, or to where another pointer points. `element` is a dtype, or a value of one."""
    result = PointerType(element.dtype if isinstance(element, types.NumberClass) else element)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convert = builder.bitcast if isinstance(place, PointerType) else builder.inttoptr
        return convert(arguments[0], context.get_value_type(result))

    return result(place, element), generate


@intrinsic
def prefetch(typer: Any, place: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, arguments[0])

    return types.none(place), generate


def emit_prefetch(builder: Any, place: Any) -> None:
    """Ask for a cache line to be brought into the second-level cache. Any address is safe."""
    read, second_level, data = I32(0), I32(2), I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(place, I8.as_pointer()), read, second_level, data)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic or a function of the C library."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
