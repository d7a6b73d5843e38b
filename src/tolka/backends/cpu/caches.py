"""The memory that holds one worker's keys and values. It grows without ever being copied."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tolka.backends.cpu.layout import CACHE_LINE, RANGE_ROOM, aligned_zeros, round_up
from tolka.backends.cpu.program import Program
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.ledger import Ledger, grown
from tolka.model.parts import Integers
from tolka.search.decoder import Rows

_BLOCK_BYTES = 8 * 2**20  # From 4 MiB on NumPy asks for huge pages, which are read half as fast again.


class _Block(NamedTuple):
    memory: np.ndarray
    address: int
    used: bytearray  # A flag for each page, which is the room for one source token.


class Caches:
    def __init__(self, program: Program) -> None:
        self.ledger = Ledger(program.config.max_length)
        self.sources = np.zeros((0, 2), np.int64)  # [slots][address, length]
        self.cells = np.zeros(0, np.int64)  # Addresses.
        self._page_bytes = program.source_width * program.precision.weight.itemsize
        # An odd number of lines, or all cells would compete for the same few places in the processor's cache.
        self._cell_bytes = (
            round_up(program.target_width * program.precision.stored.itemsize, 2 * CACHE_LINE) + CACHE_LINE
        )
        self._source_blocks: list[_Block] = []
        self._source_pages: dict[int, memoryview] = {}  # By slot: its flags.
        self._cell_blocks: list[np.ndarray] = []

    def start(self, slot: int, length: int) -> None:
        if slot >= len(self.sources):
            self.sources = grown(self.sources, slot + 1)
        pages = round_up(length, LANES) + RANGE_ROOM
        block = self._block_with_room(pages)
        first = block.used.find(bytes(pages))
        flags = self._source_pages[slot] = memoryview(block.used)[first : first + pages]
        flags[:] = b"\1" * pages
        self.sources[slot] = block.address + first * self._page_bytes, length

    def step(self, rows: Rows, parents: Integers) -> None:
        self.ledger.step(rows, parents)
        if (missing := self.ledger.pool.capacity - len(self.cells)) > 0:
            count = max(missing, _BLOCK_BYTES // self._cell_bytes)
            self._cell_blocks.append(aligned_zeros(count * self._cell_bytes, np.uint8))
            self.cells = np.append(self.cells, self._cell_blocks[-1].ctypes.data + self._cell_bytes * np.arange(count))

    def release(self, slots: Sequence[int]) -> None:
        self.ledger.release(slots)
        for flags in map(self._source_pages.pop, slots):
            flags[:] = bytes(len(flags))

    def _block_with_room(self, pages: int) -> _Block:
        for block in self._source_blocks:
            if bytes(pages) in block.used:
                return block
        # Each block is as large as all before it, so there are few. Pages that are never used cost no memory.
        count = max(pages, _BLOCK_BYTES // self._page_bytes, sum(len(block.used) for block in self._source_blocks))
        memory = aligned_zeros(count * self._page_bytes, np.uint8)
        self._source_blocks.append(_Block(memory, memory.ctypes.data, bytearray(count)))
        return self._source_blocks[-1]
