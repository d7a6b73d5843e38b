"""What positions do to attention: RoPE, Transformer-XL's terms, and the keys that a query can reach."""

import numpy as np

from tolka.backends.cpu.kernels.common import buffer, share
from tolka.backends.cpu.layout import Precision, Record, round_up
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu.simd.vectors import keep_first, load, multiply_add, splat, store, total
from tolka.jit import kernel


@kernel
def position_heads(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    """In place: turn each head by the table [position][cosines, sines][padded pairs], or add the bias to it."""
    pairs, pitch = op.width // 2 if op.weight else 0, round_up(op.width // 2)
    whole = pairs - pairs % LANES
    first, last = share(frame.rows, task, tasks)
    for row in range(first, last):
        x = buffer(frame, op.x) + row * op.x_stride + op.x_column
        cosines = pointer(op.weight, np.float32) + 2 * pitch * pointer(frame.positions, np.int64)[row]
        for head in range(op.heads):
            low, high = x + head * op.width, x + head * op.width + pairs
            for pair in range(0, whole, LANES):
                a, b, cos, sin = load(low + pair), load(high + pair), load(cosines + pair), load(cosines + pitch + pair)
                store(low + pair, a * cos - b * sin)
                store(high + pair, b * cos + a * sin)
            for pair in range(whole, pairs):
                cosine, sine = cosines[pair], cosines[pitch + pair]
                low[pair], high[pair] = low[pair] * cosine - high[pair] * sine, high[pair] * cosine + low[pair] * sine
        for column in range(op.heads * op.width if op.bias else 0):
            x[column] += pointer(op.bias, np.float32)[column]


@kernel
def relative_score(op: Record, frame: Record, queries: Pointer, head: int, ahead: int) -> np.float32:
    """A head's scaled product with its key for this distance, in the table [2 * max_length - 1][padded features]."""
    key = pointer(op.scales, np.float32) + (ahead + frame.max_length - 1) * round_up(op.heads * op.width)
    sums, end = splat(0.0), (head + 1) * op.width
    for column in range(head * op.width, end, LANES):
        sums = multiply_add(keep_first(load(queries + column), end - column, 0.0), load(key + column), sums)
    return np.float32(total(sums) * op.factor)


@kernel
def key_range(op: Record, frame: Record, row: int) -> tuple[int, int]:
    if not op.reach:
        return 0, frame.max_length
    limits = pointer(op.reach, np.int32) + 2 * pointer(frame.positions, np.int64)[row]
    return np.int64(limits[0]), np.int64(limits[1])  # type: ignore[return-value]
