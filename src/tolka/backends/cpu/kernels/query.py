"""The two products of attention for one query and one head, as training needs them.

Key or value i is the `width` numbers at base + cells[i] * pitch. `width` is a multiple of `HEAD_MULTIPLE`.
"""

import numpy as np

from tolka.backends.cpu.simd.pointers import Pointer
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import (
    load,
    multiply_add,
    splat,
    store,
    store_totals,
)
from tolka.jit import kernel


@kernel
def score(query: Pointer, cache: Pointer, cells: Pointer, pitch: int, keys: int, width: int, scores: Pointer) -> None:
    """scores[key] = query . key, four keys at a time."""
    for key in range(0, keys, 4):
        a, b = cache + cells[key] * pitch, cache + cells[min(key + 1, keys - 1)] * pitch
        c, d = cache + cells[min(key + 2, keys - 1)] * pitch, cache + cells[min(key + 3, keys - 1)] * pitch
        sum_a = sum_b = sum_c = sum_d = splat(0.0)
        for column in range(0, width, LANES):
            part = load(query + column)
            sum_a, sum_b = multiply_add(part, load(a + column), sum_a), multiply_add(part, load(b + column), sum_b)
            sum_c, sum_d = multiply_add(part, load(c + column), sum_c), multiply_add(part, load(d + column), sum_d)
        store_totals(scores + key, sum_a, sum_b, sum_c, sum_d)


@kernel
def mix(
    weights: Pointer,
    values: Pointer,
    cells: Pointer,
    pitch: int,
    keys: int,
    width: int,
    scale: np.float32,
    mixed: Pointer,
) -> None:
    """mixed = scale * sum of weights[key] * value, two keys at a time. The weight after the last key is 0."""
    for column in range(0, width, 2 * LANES):
        low_a = high_a = low_b = high_b = splat(0.0)
        for key in range(0, keys, 2):
            a = values + cells[key] * pitch + column
            b = values + cells[min(key + 1, keys - 1)] * pitch + column
            weight_a, weight_b = weights[key], weights[key + 1]
            low_a, high_a = multiply_add(load(a), weight_a, low_a), multiply_add(load(a + LANES), weight_a, high_a)
            low_b, high_b = multiply_add(load(b), weight_b, low_b), multiply_add(load(b + LANES), weight_b, high_b)
        store(mixed + column, (low_a + low_b) * scale)
        store(mixed + column + LANES, (high_a + high_b) * scale)
