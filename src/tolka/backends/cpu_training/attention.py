"""The attention kernel alone, for a trainer that has autograd for the rest."""

from collections.abc import Mapping

import numpy as np

from tolka.backends.cpu.layout import aligned_zeros
from tolka.backends.cpu_training import layout
from tolka.backends.cpu_training.interpreter import run_program
from tolka.backends.cpu_training.kernels.attention import local_size
from tolka.backends.cpu_training.threads import share
from tolka.model.parts import Floats, Integers, Site


def attend(site: Site, arrays: Mapping[str, Floats], offsets: tuple[Integers, Integers], threads: int) -> None:
    """`arrays` are the instruction's buffers by name, contiguous; with `dy` among them, this is the backward pass.

    `offsets` are those of the queries and of the keys. `x` and `dy` need `LANES` rows to spare.
    """
    program = np.zeros(1, layout.INSTRUCTION)
    fields = {
        **{name: array.ctypes.data // 4 for name, array in arrays.items()},  # In a scratch that starts at address 0.
        **{"operation": layout.ATTEND_BACK if "dy" in arrays else layout.ATTEND, "memory_side": 1},
        **{"inputs": site.width, "outputs": site.width, "memory_stride": 2 * site.width},
        **{"heads": site.heads, "causal": site.kind == "causal", "factor": site.scale},
    }
    for name, value in fields.items():
        program[name] = value
    sentences, longest = len(offsets[0]) - 1, max(int(np.diff(each).max()) for each in offsets)

    def work(task: int) -> None:
        first, last = sentences * task // threads, sentences * (task + 1) // threads
        frame, local = np.zeros(1, layout.FRAME), aligned_zeros(local_size(site.head_width, longest), np.float32)
        frame["capacity"], frame["sentences"], frame["local"] = 1, last - first, local.ctypes.data
        frame["offsets"] = [each[first:].ctypes.data for each in offsets]
        run_program(program, frame)

    share(work, threads)
