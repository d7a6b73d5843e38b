"""Orthogonalising many matrices at once, for Muon."""

import numpy as np

from tolka.backends.cpu.layout import aligned_zeros
from tolka.backends.cpu_training.kernels import polar
from tolka.backends.cpu_training.layout import floats
from tolka.backends.cpu_training.threads import share
from tolka.jit import entry_point
from tolka.model.parts import Floats


def orthogonalise(matrices: Floats, terms: tuple[float, float, float], rounds: int, threads: int) -> None:
    """[count][rows][columns], in place. Both sides are multiples of `PANEL`."""
    parts = np.array_split(matrices, min(threads, len(matrices)))
    size = polar.local_size(*matrices.shape[1:])
    share(lambda task: _orthogonalise(parts[task], terms, rounds, aligned_zeros(size, np.float32)), len(parts))


@entry_point
def _orthogonalise(matrices: Floats, terms: tuple[float, float, float], rounds: int, spare: Floats) -> None:
    count, rows, columns = matrices.shape
    for index in range(count):
        matrix = floats(matrices.ctypes.data) + index * rows * columns
        polar.orthogonalise(matrix, rows, columns, terms, rounds, floats(spare.ctypes.data))
