"""Compiling the kernels before the first step, so that a timed run's schedule does not skip its start."""

import os
import subprocess
import sys
import threading

import numpy as np

from tolka.backends.cpu.simd.processor import PANEL
from tolka.backends.cpu_training import layout
from tolka.backends.cpu_training.interpreter import run_program
from tolka.backends.cpu_training.polar import orthogonalise
from tolka.training.prepared import Prepared

_LOADING_SECONDS = 2.0  # Kernels that take longer than this are not coming from the cache.


def load_kernels(prepared: Prepared, threads: int) -> None:
    """Numba compiles on one core. On a first run, another process meanwhile compiles what validation will need."""
    folder, dev = str(prepared.model.folder), prepared.dev[0]
    command = [sys.executable, "-P", "-m", "tolka", "translate", "a", "-m", folder, "--max-length", "2"]
    options = {"capture_output": True, "env": os.environ | {"TOLKA_CACHE": folder}}
    helper = threading.Timer(
        _LOADING_SECONDS, subprocess.run, [[*command, "--from", dev.source, "--to", dev.target]], options
    )
    helper.start()
    try:
        if threads == 1:
            helper.cancel()
        run_program(np.zeros(0, layout.INSTRUCTION), np.zeros(1, layout.FRAME))
        if prepared.settings.train.optimizer == "muon":
            orthogonalise(np.zeros((1, PANEL, PANEL), np.float32), (0.0, 0.0, 0.0), 0, 1)
    finally:
        helper.cancel()
        helper.join()
