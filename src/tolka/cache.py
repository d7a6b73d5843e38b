"""Files that tolka derives from a model, and can make again: converted and packed weights."""

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

import platformdirs

from tolka.files import atomic_write

_LIMIT_BYTES = 20 * 2**30


def file_identity(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files is replaced or edited."""
    states = [(str(path.resolve()), path.stat()) for path in paths]
    return repr([(name, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for name, state in states])


def cache_entry(key: str) -> Path:
    folder = _usable(os.environ.get("TOLKA_CACHE") or platformdirs.user_cache_dir("tolka"))
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.tolka"


def fill_entry(entry: Path, write: Callable[[BinaryIO], object]) -> None:
    """Write an entry, then remove the oldest others while the cache is over its limit."""
    with atomic_write(entry) as stream:
        write(stream)
    with contextlib.suppress(OSError):  # Another process may be using or removing them.
        total = 0
        for other in sorted(entry.parent.glob("*.tolka"), key=lambda path: -path.stat().st_mtime):
            total += other.stat().st_size
            if total > _LIMIT_BYTES and other != entry:
                other.unlink()


@functools.cache
def _usable(folder: str) -> Path:
    """The folder, or one that lasts as long as the process if it cannot be made."""
    with contextlib.suppress(OSError):
        Path(folder).mkdir(parents=True, exist_ok=True)
        return Path(folder)
    scratch = tempfile.mkdtemp(prefix="tolka-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return Path(scratch)
