"""Counters that threads share: pointers to int64."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tolka.backends.cpu.simd.pointers import I32, Definition, call
from tolka.backends.cpu.simd.processor import IS_ARM, IS_X86


@intrinsic
def observe(typer: Any, counter: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(counter), generate


@intrinsic
def publish(typer: Any, counter: Any, value: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store_atomic(arguments[1], arguments[0], "release", 8)

    return types.none(counter, types.int64), generate


@intrinsic
def fetch_add(typer: Any, counter: Any, value: Any) -> Definition:
    """Add, and return the value from before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", *arguments, "acq_rel")

    return types.int64(counter, types.int64), generate


@intrinsic
def pause(typer: Any) -> Definition:
    """Tell the processor that this thread is spinning."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if IS_X86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif IS_ARM:
            call(builder, "llvm.aarch64.hint", ir.VoidType(), I32(1))

    return types.none(), generate


@intrinsic
def give_way(typer: Any) -> Definition:
    """Let the system run another thread on this processor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", I32)

    return types.none(), generate
