"""Placing a program's buffers in one scratch array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tolka.backends.cpu.layout import ABSENT


@dataclass(eq=False)
class Buffer:
    stride: int
    offset: int = ABSENT  # Set when the program is finished.


def tabulate(instructions: Sequence[Mapping[str, float | Buffer]], record: np.dtype) -> tuple[np.ndarray, int]:
    """The records, and the scratch that a row needs. Each buffer takes the lowest place free in its life."""
    uses = [[value for value in fields.values() if isinstance(value, Buffer)] for fields in instructions]
    last_use = {buffer: index for index, used in enumerate(uses) for buffer in used}
    records = []
    live: list[Buffer] = []
    for index, fields in enumerate(instructions):
        live = [each for each in live if last_use[each] >= index]
        for buffer in uses[index]:
            if buffer.offset == ABSENT:
                buffer.offset = _first_gap(live, buffer.stride)
                live.append(buffer)
        values = (fields.get(name, 0) for name in record.names or ())
        records.append(tuple(value.offset if isinstance(value, Buffer) else value for value in values))
    return np.array(records, record), max((buffer.offset + buffer.stride for buffer in last_use), default=0)


def _first_gap(live: list[Buffer], size: int) -> int:
    start = 0
    for buffer in sorted(live, key=lambda each: each.offset):
        if buffer.offset - start >= size:
            break
        start = buffer.offset + buffer.stride
    return start
