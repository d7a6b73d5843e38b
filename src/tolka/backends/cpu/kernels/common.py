"""What several kernels need."""

import numpy as np

from tolka.backends.cpu.layout import Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import (
    ROUNDING,
    Vector,
    highest,
    keep_first,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    times_power_of_two,
    total,
)
from tolka.jit import kernel

_LOG2_E, _LN2_HIGH, _LN2_LOW = 1.4426950408889634, 0.693359375, -2.12194440e-4


@kernel
def buffer(frame: Record, offset: int) -> Pointer:
    return pointer(frame.scratch, np.float32) + offset * frame.rows


@kernel
def local(frame: Record, task: int) -> Pointer:
    return pointer(frame.local, np.float32) + task * frame.local_stride


@kernel
def share(count: int, task: int, tasks: int) -> tuple[int, int]:
    """The start and end of this task's part of range(count)."""
    if tasks == 1:
        return 0, count
    return count * task // tasks, count * (task + 1) // tasks


@kernel
def exp(x: Vector) -> Vector:
    """For x <= 60, to within 3e-7 relative. It stops at e^-60, because subnormal products are very slow."""
    x = maximum(x, -60.0)
    rounded = multiply_add(x, _LOG2_E, ROUNDING)
    power = rounded - ROUNDING
    rest = multiply_add(power, -_LN2_LOW, multiply_add(power, -_LN2_HIGH, x))
    series = multiply_add(multiply_add(multiply_add(rest, 1 / 720, 1 / 120), rest, 1 / 24), rest, 1 / 6)
    series = multiply_add(multiply_add(multiply_add(series, rest, 0.5), rest, 1.0), rest, 1.0)
    return times_power_of_two(series, rounded)


@kernel
def rough_exp(x: Vector) -> Vector:
    """As `exp`, at half the cost and to within 1e-4: far less than the noise of INT8."""
    x = maximum(x * _LOG2_E, -86.0)
    rounded = x + ROUNDING
    rest = x - (rounded - ROUNDING)
    series = multiply_add(multiply_add(multiply_add(rest, 0.05517165, 0.24261112), rest, 0.69326099), rest, 0.99992807)
    return times_power_of_two(series, rounded)


@kernel
def exponentiate(scores: Pointer, keys: int) -> np.float32:
    """Replace the scores by exp(score - highest), and return their total."""
    tops, sums = splat(-np.inf), splat(0.0)
    for key in range(0, keys, LANES):
        tops = maximum(tops, keep_first(load(scores + key), keys - key, -np.inf))
    top = highest(tops)
    for key in range(0, keys, LANES):
        weight = keep_first(exp(load(scores + key) - top), keys - key, 0.0)
        store(scores + key, weight)
        sums = sums + weight
    return np.float32(total(sums))


@kernel
def pad_head(source: Pointer, factor: float, width: int, stride: int, destination: Pointer) -> None:
    """`width` values times `factor`, then zeros up to `stride`."""
    for column in range(0, stride, LANES):
        store(destination + column, keep_first(load(source + column) * factor, width - column, 0.0))


@kernel
def copy_scaled(source: Pointer, factor: np.float32, count: int, destination: Pointer) -> None:
    """Exactly `count` values: what follows them is another head's, which another thread may be writing."""
    whole = count - count % LANES
    for column in range(0, whole, LANES):
        store(destination + column, load(source + column) * factor)
    for column in range(whole, count):
        destination[column] = source[column] * factor
