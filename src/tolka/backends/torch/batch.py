"""Packed batches, and the padded view of them that PyTorch's attention needs."""

import weakref
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tolka.model.parts import Integers

CPU = torch.device("cpu")
_resident: dict[tuple[int, torch.device], Tensor] = {}


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, so that the host does not wait for the device."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def resident(table: np.ndarray, device: torch.device) -> Tensor:
    """A table that never changes. A GPU keeps its copy for as long as the table lives."""
    if device.type == "cpu":
        return torch.as_tensor(table)
    if (key := (id(table), device)) not in _resident:
        weakref.finalize(table, _resident.pop, key, None)
        _resident.setdefault(key, torch.as_tensor(table, device=device))
    return _resident[key]


@dataclass(frozen=True)
class Grid:
    """Rows arranged as [sentences, longest]."""

    rows: Tensor  # The row at each place. Padding may name any row.
    real: Tensor  # False for padding.
    offsets: Tensor  # [sentences + 1], int32: the running total of real places.

    @classmethod
    def of(cls, rows: np.ndarray, lengths: Integers, device: torch.device) -> "Grid":
        real, offsets = np.arange(rows.shape[1]) < lengths[:, None], np.append(0, lengths).cumsum(dtype=np.int32)
        return cls(upload(rows * real, device), upload(real, device), upload(offsets, device))

    def pad(self, x: Tensor) -> Tensor:
        """[rows, features] to [sentences, longest, features]."""
        return x.index_select(0, self.rows.flatten()).view(*self.rows.shape, -1)


@dataclass(frozen=True)
class PackedBatch:
    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    grid: Grid
    grid_positions: Tensor  # [sentences, longest], or one row for all if they start at 0.
    places: Tensor  # [rows]: where each row stands in the flattened grid.
    whole: bool  # Each sentence is complete, from position 0.

    @classmethod
    def build(
        cls,
        tokens: np.ndarray,
        offsets: Integers,
        positions: Integers | None = None,
        row_multiple: int = 1,
        device: torch.device = CPU,
    ) -> "PackedBatch":
        """Filler rows, which nothing attends to, round the total up: PyTorch prepares a kernel for each new size."""
        lengths = np.diff(offsets)
        columns = np.arange(lengths.max())
        real = columns < lengths[:, None]
        rows, places = (offsets[:-1, None] + columns) * real, np.flatnonzero(real)

        def filled(values: Integers) -> Tensor:
            return upload(np.pad(values.astype(np.int64), (0, -len(values) % row_multiple)), device)

        return cls(
            tokens=filled(tokens),
            positions=filled(places % len(columns) if positions is None else positions),
            grid=Grid.of(rows, lengths, device),
            grid_positions=upload(columns[None] if positions is None else positions[rows], device),
            places=filled(places),
            whole=positions is None,
        )

    @property
    def real_rows(self) -> int:
        return int(self.grid.real.sum())

    def unpad(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.places)
