"""Checkpoint averaging."""

import numpy as np

from tolka.model.parts import Floats, Weights


class CheckpointAverage:
    """The mean of the weights at the end of a run and at `count - 1` earlier points, `spacing` of the run apart.

    It keeps their sum, not the checkpoints.
    """

    def __init__(self, count: int, spacing: float) -> None:
        self.due = [1 - back * spacing for back in range(count)] if count > 1 else []
        self.sums: dict[str, Floats] = {}
        self.count = 0

    def is_due(self, progress: float) -> bool:
        return bool(self.due) and progress >= self.due[-1] - 1e-9

    def add(self, progress: float, weights: Weights) -> None:
        while self.is_due(progress):  # In a short run, one step may pass several points; it counts once.
            self.due.pop()
        self.sums = {name: self.sums.get(name, 0) + value for name, value in weights.items()}
        self.count += 1

    def mean(self) -> dict[str, Floats]:
        return {name: total / np.float32(self.count) for name, total in self.sums.items()}
