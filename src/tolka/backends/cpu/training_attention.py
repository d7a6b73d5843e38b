"""Attention over packed sentences, forward and backward, for training on a CPU."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tolka.backends.cpu.kernels.common import exponentiate, share
from tolka.backends.cpu.kernels.query import mix, score
from tolka.backends.cpu.layout import Record
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import keep_first, load, multiply_add, splat, store, total
from tolka.jit import entry_point, kernel, source_digest
from tolka.model.parts import Floats, Integers

# Addresses of [rows][heads][width] arrays. Those of keys and values are [rows][key, value][heads][width]. The two
# inputs may be columns of wider arrays. A backward pass reads `mixed` as its gradient, and writes the last two.
PROBLEM = np.dtype(
    [
        *((name, np.int64) for name in ("queries", "query_pitch", "keys_values", "key_pitch", "mixed")),
        *((name, np.int64) for name in ("heads", "width", "causal", "span", "query_gradient", "key_value_gradient")),
        ("scale", np.float64),
    ]
)


def span_for(longest: int) -> int:
    """The length of a row of scores: past the longest sentence by at least one."""
    return (longest // LANES + 1) * LANES


def scratch_size(span: int, width: int) -> int:
    return span * (4 * width + 2 * span + 3)


@kernel
def _widen(source: Pointer, pitch: int, rows: int, width: int, scale: float, destination: Pointer) -> None:
    for row in range(rows):
        for column in range(0, width, LANES):
            store(destination + row * width + column, load(source + row * pitch + column) * scale)


@kernel
def _score_gradient(weights: Pointer, scale: np.float32, keys: int, gradient: Pointer) -> None:
    """Normalise the weights p, and turn their gradient g into that of the scores: p * (g - p . g)."""
    sums = splat(0.0)
    for key in range(0, keys, LANES):
        store(weights + key, load(weights + key) * scale)
        store(gradient + key, keep_first(load(gradient + key), keys - key, 0.0))
        sums = multiply_add(load(weights + key), load(gradient + key), sums)
    mean = total(sums)
    for key in range(0, keys, LANES):
        store(gradient + key, load(weights + key) * (load(gradient + key) - mean))


@kernel
def _one_head(
    problem: Record, element: np.generic, head: int, top: int, rows: int, key_top: int, keys: int, scratch: Pointer
) -> None:
    """One head of the sentence whose queries start at row `top` and whose keys start at row `key_top`."""
    width, span, inner, one = problem.width, problem.span, problem.heads * problem.width, np.float32(1)
    order, weights, gradient = pointer(scratch, np.int32), scratch + span, scratch + 2 * span
    q = scratch + 3 * span
    k, v, outer = q + span * width, q + 2 * span * width, q + 3 * span * width
    weights_by_key = q + 4 * span * width
    gradient_by_key = weights_by_key + span * span
    keys_values = pointer(problem.keys_values, element) + key_top * problem.key_pitch + head * width
    queries = pointer(problem.queries, element) + top * problem.query_pitch + head * width
    place = top * inner + head * width
    _widen(queries, problem.query_pitch, rows, width, problem.scale, q)
    _widen(keys_values, problem.key_pitch, keys, width, 1.0, k)
    _widen(keys_values + inner, problem.key_pitch, keys, width, 1.0, v)
    if problem.query_gradient:
        _widen(pointer(problem.mixed, element) + place, inner, rows, width, 1.0, outer)
    for row in range(rows):
        seen = row + 1 if problem.causal else keys
        score(q + row * width, k, order, width, seen, width, weights)
        scale = one / exponentiate(weights, seen)
        if not problem.query_gradient:
            mix(weights, v, order, width, seen, width, scale, pointer(problem.mixed, element) + place + row * inner)
            continue
        score(outer + row * width, v, order, width, seen, width, gradient)
        _score_gradient(weights, scale, seen, gradient)
        destination = pointer(problem.query_gradient, element) + place + row * inner
        mix(gradient, k, order, width, seen, width, np.float32(problem.scale), destination)
        for key in range(seen):
            weights_by_key[key * span + row], gradient_by_key[key * span + row] = weights[key], gradient[key]
    for key in range(keys if problem.query_gradient else 0):
        first = key if problem.causal else 0  # The first query that sees this key.
        at, viewers = key * span + first, rows - first
        weights_by_key[key * span + rows] = gradient_by_key[key * span + rows] = 0
        destination = pointer(problem.key_value_gradient, element) + (key_top + key) * 2 * inner + head * width
        mix(gradient_by_key + at, q, order + first, width, viewers, width, one, destination)
        mix(weights_by_key + at, outer, order + first, width, viewers, width, one, destination + inner)


def _compile(kernel_sources: str) -> Callable[..., None]:
    @entry_point
    def attend_packed(
        problems: np.ndarray,
        element: np.generic,
        query_offsets: Integers,
        key_offsets: Integers,
        scratch: Floats,
        task: int,
        tasks: int,
    ) -> None:
        """This task's share of the sentences. `element` has the arrays' type; uint16 stands for bfloat16."""
        _ = kernel_sources
        problem, memory = problems[0], pointer(scratch.ctypes.data, np.float32)
        for index in range(problem.span):
            pointer(memory, np.int32)[index] = index
        first, last = share(len(query_offsets) - 1, task, tasks)
        for sentence in range(first, last):
            top, key_top = query_offsets[sentence], key_offsets[sentence]
            rows, keys = query_offsets[sentence + 1] - top, key_offsets[sentence + 1] - key_top
            for head in range(problem.heads):
                _one_head(problem, element, head, top, rows, key_top, keys, memory)

    return attend_packed


attend_packed = _compile(source_digest(Path(__file__).parent))
