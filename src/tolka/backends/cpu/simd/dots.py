"""Dot products within 32-bit lanes, each of which holds four bytes, two bfloat16 values or one float32."""

from typing import Any

from llvmlite import ir

from tolka.backends.cpu.simd.pointers import I8, I16, I32, call
from tolka.backends.cpu.simd.processor import HAS_BFLOAT16_DOT, LANES, PATH
from tolka.backends.cpu.simd.vectors import FLOATS, INTEGERS, emit_multiply_add, emit_unpair

BYTES, SHORTS = ir.VectorType(I8, 4 * LANES), ir.VectorType(I16, 2 * LANES)


def dot_floats(builder: Any, x: Any, weights: Any, sums: Any) -> Any:
    return emit_multiply_add(builder, builder.bitcast(x, FLOATS), builder.bitcast(weights, FLOATS), sums)


def dot_pairs(builder: Any, x: Any, weights: Any, sums: Any) -> Any:
    if HAS_BFLOAT16_DOT:
        return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, sums, x, weights)
    for left, right in zip(emit_unpair(builder, x), emit_unpair(builder, weights), strict=True):
        sums = emit_multiply_add(builder, left, right, sums)
    return sums


def dot_bytes(builder: Any, x: Any, weights: Any, sums: Any) -> Any:
    """Exact on every path."""
    if PATH.endswith("vnni"):
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INTEGERS, sums, x, weights)
    x, weights = builder.bitcast(x, BYTES), builder.bitcast(weights, BYTES)
    if PATH == "arm-dot":
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INTEGERS, sums, x, weights)
    if PATH == "avx2":
        # vpmaddubsw saturates on offset bytes. With the signs moved to one side, a pair is at most 2 * 127 * 127.
        magnitudes = call(builder, "llvm.abs.v32i8", BYTES, x, ir.IntType(1)(0))
        signed = call(builder, "llvm.x86.avx2.psign.b", BYTES, weights, x)
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", SHORTS, magnitudes, signed)
        return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", INTEGERS, pairs, SHORTS(1)))
    wide = ir.VectorType(I32, 4 * LANES)
    products = builder.mul(builder.sext(x, wide), builder.sext(weights, wide))
    for byte in range(4):
        picks = INTEGERS(list(range(byte, 4 * LANES, 4)))
        sums = builder.add(sums, builder.shuffle_vector(products, products, picks))
    return sums
