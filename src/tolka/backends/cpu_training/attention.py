"""The attention kernel alone, for a trainer that has autograd for the rest."""

from collections.abc import Mapping

import numpy as np

from tolka.backends.cpu.layout import aligned_zeros, round_up
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu_training import layout
from tolka.backends.cpu_training.interpreter import run_program
from tolka.backends.cpu_training.kernels.attention import local_size
from tolka.backends.cpu_training.threads import share
from tolka.model.parts import Floats, Integers, Site


class PackedAttention:
    """One site and one batch, with the same dropout forward and backward."""

    def __init__(self, site: Site, queries: Integers, keys: Integers, dropout: float, seed: int) -> None:
        """`queries` and `keys` are the offsets of the sentences."""
        self._site, self.offsets = site, (queries, keys)
        self.reach = round_up(max(int(np.diff(each).max()) for each in self.offsets), LANES)
        self._masks = layout.dropout_masks(dropout, self.reach, np.random.default_rng(seed))

    def run(self, arrays: Mapping[str, Floats], bias: Floats | None, threads: int) -> Floats | None:
        """The backward pass if `dy` is among the arrays, and then it returns the gradient of `bias`.

        `arrays` are the instruction's buffers by name, contiguous. `x` and `dy` need `LANES` rows to spare.
        """
        site, program, backward = self._site, np.zeros(1, layout.INSTRUCTION), "dy" in arrays
        fields = {
            **{name: array.ctypes.data // 4 for name, array in arrays.items()},  # In a scratch at address 0.
            **{"operation": layout.ATTEND_BACK if backward else layout.ATTEND, "memory_side": 1},
            **{"inputs": site.width, "outputs": site.width, "memory_stride": 2 * site.width},
            **{"heads": site.heads, "causal": site.kind == "causal", "factor": site.scale},
            "reach": 0 if bias is None else self.reach,
        }
        for name, value in fields.items():
            program[name] = value
        sentences, gradients = len(self.offsets[0]) - 1, np.zeros((threads, site.heads, 2 * self.reach), np.float32)

        def work(task: int) -> None:
            first, last = sentences * task // threads, sentences * (task + 1) // threads
            frame, local = np.zeros(1, layout.FRAME), aligned_zeros(local_size(site.head_width, self.reach), np.float32)
            frame["capacity"], frame["sentences"] = 1, last - first
            frame["offsets"] = [each[first:].ctypes.data for each in self.offsets]
            layout.enter(frame, local=local, weights=bias, gradients=gradients[task], attention_masks=self._masks)
            run_program(program, frame)

        share(work, threads)
        return gradients.sum(axis=0) if backward and bias is not None else None
