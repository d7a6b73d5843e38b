"""How tolka compiles Python with Numba."""

import contextlib
import functools
import hashlib
import inspect
import logging
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import llvmlite
import numba
from numba.core import caching, event, serialize
from numba.extending import register_jitable

from tolka.files import write_atomically

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(r"^from tolka([\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_COMPILER = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__

logger = logging.getLogger(__name__)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other compiled functions call, and that allocates nothing."""
    return cast(Function, register_jitable(error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function))


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, allocates nothing and is cached on disk."""
    compiled = numba.njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True, _nrt=False)(function)
    with contextlib.suppress(RuntimeError):  # Neither the package's folder nor the user's cache folder is writable.
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def source_digest(folder: Path) -> str:
    """Changes with any source file under `folder`."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()


def module_digest(module: Path) -> str:
    """Changes with the file, and with each of tolka's that it imports, however indirectly."""
    files = [module]
    for path in files:
        files += [imported for imported in _read(path)[1] if imported not in files]
    return hashlib.sha256(b"".join(_read(path)[0] for path in files)).hexdigest()


@functools.cache
def _read(module: Path) -> tuple[bytes, list[Path]]:
    """Its digest and its imports. Parsing the source would slow each start."""
    source, imports = module.read_bytes(), []
    for dotted, names in _IMPORT.findall(source.decode()):
        origin = _PACKAGE.joinpath(*dotted.split("."))
        stems = [origin / name for name in ("__init__", *re.findall(r"\w+", names))] if origin.is_dir() else [origin]
        imports += [path for stem in stems if (path := stem.with_suffix(".py")).is_file()]
    return hashlib.sha256(source).digest(), imports


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache in Numba's folder, with other files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(Path(self.cache_path), function)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk only costs the next start some time.
            super().save_overload(signature, compiled)


class _CheckedFiles:
    """A file for each signature and processor, led by a checksum of its content and of the sources behind it.

    Numba's own files see an edit of the entry point's module only, and raise once they are damaged. Their index is
    written before the code that it names, so a failed or concurrent write can leave it naming other code.
    """

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder, self._function = folder, function
        self._sources = module_digest(Path(inspect.getfile(function))).encode()

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            checksum, _, content = self._path(key).read_bytes().partition(b"\n")
            if checksum == self._checksum(content):
                return pickle.loads(content)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content = serialize.dumps(compiled)
        write_atomically(self._path(key), self._checksum(content) + b"\n" + content)

    def _path(self, key: Any) -> Path:
        variant = hashlib.sha256(repr([self._function.__module__, _COMPILER, key]).encode()).hexdigest()
        return self._folder / f"{self._function.__name__}-{variant[:16]}.nbc"

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._sources + content).hexdigest().encode()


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
