"""Packed batches, and the padded view of them that PyTorch's attention needs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tolka.model.parts import Integers


@dataclass(frozen=True)
class Grid:
    """Rows arranged as [sentences, longest]."""

    rows: Tensor  # The row at each place. Padding may name any row.
    real: Tensor  # False for padding.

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
        cls, tokens: np.ndarray, offsets: Integers, positions: Integers | None = None, row_multiple: int = 1
    ) -> "PackedBatch":
        """Filler rows, which nothing attends to, round the total up: PyTorch prepares a kernel for each new size."""
        lengths = np.diff(offsets)
        columns = np.arange(lengths.max())
        real = columns < lengths[:, None]
        rows, places = (offsets[:-1, None] + columns) * real, np.flatnonzero(real)

        def filled(values: Integers) -> Tensor:
            return torch.from_numpy(np.pad(values.astype(np.int64), (0, -len(values) % row_multiple)))

        return cls(
            tokens=filled(tokens),
            positions=filled(places % len(columns) if positions is None else positions),
            grid=Grid(torch.from_numpy(rows), torch.from_numpy(real)),
            grid_positions=torch.from_numpy(columns[None] if positions is None else positions[rows]),
            places=filled(places),
            whole=positions is None,
        )

    @property
    def real_rows(self) -> int:
        return int(self.grid.real.sum())

    def unpad(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.places)
