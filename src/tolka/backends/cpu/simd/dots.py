"""Dot products within lanes of four bytes, two int16 or one float32. Integer sums are exact."""

from typing import Any

from llvmlite import ir

from tolka.backends.cpu.simd.pointers import I8, I16, I32, call
from tolka.backends.cpu.simd.processor import LANES, PATH
from tolka.backends.cpu.simd.vectors import FLOATS, INTEGERS, emit_multiply_add, shuffle

BYTES, SHORTS = ir.VectorType(I8, 4 * LANES), ir.VectorType(I16, 2 * LANES)


def dot_floats(builder: Any, x: Any, weights: Any, sums: Any) -> Any:
    return emit_multiply_add(builder, builder.bitcast(x, FLOATS), builder.bitcast(weights, FLOATS), sums)


def dot_pairs(builder: Any, x: Any, weights: Any, sums: Any) -> Any:
    x, weights = builder.bitcast(x, SHORTS), builder.bitcast(weights, SHORTS)
    if PATH.endswith("vnni"):
        lanes = (builder.bitcast(each, INTEGERS) for each in (x, weights))
        return call(builder, f"llvm.x86.avx512.vpdpwssd.{32 * LANES}", INTEGERS, sums, *lanes)
    if PATH == "avx2":
        return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", INTEGERS, x, weights))
    return _dot_plainly(builder, x, weights, sums)


def dot_bytes(builder: Any, x: Any, weights: Any, sums: Any) -> Any:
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
    return _dot_plainly(builder, x, weights, sums)


def _dot_plainly(builder: Any, x: Any, weights: Any, sums: Any) -> Any:
    count = x.type.count
    wide = ir.VectorType(I32, count)
    products = builder.mul(builder.sext(x, wide), builder.sext(weights, wide))
    for first in range(count // LANES):
        sums = builder.add(sums, shuffle(builder, products, products, list(range(first, count, count // LANES))))
    return sums
