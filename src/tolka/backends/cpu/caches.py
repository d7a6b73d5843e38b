"""The memory that holds one worker's keys and values. It grows without ever being copied."""

from collections.abc import Sequence

import numpy as np

from tolka.backends.cpu.layout import CACHE_LINE, aligned_zeros, round_up
from tolka.backends.cpu.program import Program
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.ledger import Ledger, grown
from tolka.model.parts import Integers
from tolka.search.decoder import Rows


class Caches:
    def __init__(self, program: Program) -> None:
        self.ledger = Ledger(program.config.max_length)
        self.sources = np.zeros((0, 2), np.int64)  # [slots][address, length]
        self.cells = np.zeros(0, np.int64)  # Addresses.
        self._dtype, self._source_width = program.precision.stored.dtype, program.source_width
        # An odd number of lines, or all cells would compete for the same few places in the processor's cache.
        self._cell_bytes = round_up(program.target_width * self._dtype.itemsize, 2 * CACHE_LINE) + CACHE_LINE
        self._source_arrays: dict[int, np.ndarray] = {}
        self._cell_arrays: list[np.ndarray] = []

    def start(self, slot: int, length: int) -> None:
        if slot >= len(self.sources):
            self.sources = grown(self.sources, slot + 1)
        array = self._source_arrays[slot] = aligned_zeros(self._source_width * round_up(length, LANES), self._dtype)
        self.sources[slot] = array.ctypes.data, length

    def step(self, rows: Rows, parents: Integers) -> None:
        self.ledger.step(rows, parents)
        if missing := self.ledger.pool.capacity - len(self.cells):
            self._cell_arrays.append(aligned_zeros(missing * self._cell_bytes, np.uint8))
            self.cells = np.append(
                self.cells, self._cell_arrays[-1].ctypes.data + self._cell_bytes * np.arange(missing)
            )

    def release(self, slots: Sequence[int]) -> None:
        self.ledger.release(slots)
        for slot in slots:
            del self._source_arrays[slot]
