"""What the learner needs from whatever computes its gradients."""

from typing import Protocol

from torch import Tensor

from tolka.data.pairs import TokenPairs


class Gradients(Protocol):
    """It reads the weights anew in each update, and leaves each trained tensor's gradient in its `.grad`."""

    def clear(self) -> None:
        """Start from zero. This comes before each update, and again after a pass that failed half-way."""

    def accumulate(
        self, part: TokenPairs, dropout: float, weight: float, seed: int, consistency: float = 0.0
    ) -> float | Tensor:
        """Add `weight` times the gradient of the summed loss, and return that loss. All dropout follows from `seed`.
        On a GPU the loss stays a tensor, since reading it would make the host wait.

        With `consistency`, each pair runs twice and the two are averaged. Each run's prediction is then also a label
        for the other run, of this weight: R-Drop (Liang et al. 2021), with the label held fixed.
        """
