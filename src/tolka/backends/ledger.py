"""Which cache cells hold which tokens' keys and values. Both back ends keep their caches by this ledger.

A cell holds one token. Nothing in a cache ever moves: an ancestry table gives each hypothesis the cells of its prefix,
so reordering beams copies only cell numbers.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.jit import entry_point
from tolka.model.parts import Integers
from tolka.search.decoder import Rows

_FREE = -1


def pack(sequences: Sequence[Sequence[int]], slots: Sequence[int]) -> Rows:
    return Rows(
        np.fromiter(chain.from_iterable(sequences), np.int64),
        np.concatenate([np.arange(len(sequence)) for sequence in sequences]),
        np.fromiter(accumulate(map(len, sequences), initial=0), np.int64),
        np.array(slots, np.int64),
    )


class CellPool:
    """Hands out cell numbers, the lowest first. `capacity` grows when they run out, and caches follow it."""

    def __init__(self) -> None:
        self.owners = np.empty(0, np.int64)  # [capacity]: the slot that holds each cell.
        self.capacity = 0
        self._free = np.empty(0, np.int64)

    def take(self, count: int) -> Integers:
        """Free cells, whose owner the caller must set."""
        if count > len(self._free):
            self._free = np.flatnonzero(self.owners == _FREE)
        if count > len(self._free):
            self.owners = np.concatenate([self.owners, np.full(max(count, self.capacity // 2, 255), _FREE)])
            self.capacity = len(self.owners)
            self._free = np.flatnonzero(self.owners == _FREE)
        cells, self._free = self._free[:count], self._free[count:]
        return cells

    def give(self, owners: Integers) -> Integers:
        """A cell for each of these slots."""
        cells = self.take(len(owners))
        self.owners[cells] = owners
        return cells

    def release(self, slots: Sequence[int]) -> None:
        if slots:
            released = np.zeros(max(slots) + 1, bool)
            released[list(slots)] = True
            _release(self.owners, released)


class Ledger:
    def __init__(self, max_length: int) -> None:
        self.pool = CellPool()
        self.ancestry = np.zeros((0, max_length), np.int32)  # [rows, position]
        self._spare_ancestry = self.ancestry

    def step(self, rows: Rows, parents: Integers) -> Integers:
        """Give a cell to each row, after those of its parent."""
        if len(parents) > len(self.ancestry):
            self.ancestry = grown(self.ancestry, len(parents))
            self._spare_ancestry = np.zeros_like(self.ancestry)
        cells = self.pool.take(len(parents))
        previous, self.ancestry = self.ancestry, self._spare_ancestry
        _inherit(previous, self.ancestry, parents, cells, rows.positions, rows.offsets, rows.slots, self.pool.owners)
        self._spare_ancestry = previous
        return cells

    def release(self, slots: Sequence[int]) -> None:
        self.pool.release(slots)


def grown(array: NDArray[Any], needed: int) -> NDArray[Any]:
    grown = np.zeros((2 * needed, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


@entry_point
def _release(owners: Integers, released: NDArray[np.bool_]) -> None:
    for cell in range(len(owners)):
        if 0 <= owners[cell] < len(released) and released[owners[cell]]:
            owners[cell] = _FREE


@entry_point
def _inherit(
    previous: NDArray[np.int32],
    ancestry: NDArray[np.int32],
    parents: Integers,
    cells: Integers,
    positions: Integers,
    offsets: Integers,
    slots: Integers,
    owners: Integers,
) -> None:
    for group in range(len(slots)):
        for row in range(offsets[group], offsets[group + 1]):
            for position in range(positions[row]):
                ancestry[row, position] = previous[parents[row], position]
            ancestry[row, positions[row]] = cells[row]
            owners[cells[row]] = slots[group]
