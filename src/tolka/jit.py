"""How tolka compiles Python with Numba."""

import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.extending import register_jitable

logger = logging.getLogger(__name__)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other compiled functions call, and that allocates nothing."""
    return cast(Function, register_jitable(error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function))


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, allocates nothing and is cached on disk."""
    compiler = functools.partial(numba.njit, error_model="numpy", nogil=True, no_cfunc_wrapper=True, _nrt=False)
    try:
        return cast(Function, compiler(cache=True)(function))
    except RuntimeError:  # Neither the package's folder nor the user's cache folder is writable.
        return cast(Function, compiler()(function))


def source_digest(folder: Path) -> str:
    """Changes with any source file under `folder`. Numba's own check sees only the entry point's file."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first run."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("tolka."):
            self.given = True
            logger.info("compiling kernels for this processor; later runs load them from a cache")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
