"""Writing files so that a failure loses nothing."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from tolka.errors import TolkaError

type PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` only once the block has ended without an error."""
    if path.exists() and not path.is_file():  # A device or a pipe must be written to, never replaced.
        with path.open("wb") as stream:
            yield stream
        return
    with atomic_path(path) as partial, partial.open("xb") as stream:
        if path.exists():
            shutil.copymode(path, partial)
        yield stream


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A name for a new file, which replaces `path` only once the block has ended without an error."""
    if not path.parent.is_dir():
        raise TolkaError(f"cannot write {path}: there is no folder {path.parent}")
    path = path.resolve()
    partial = _partial(path)
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_open_as(path: Path, stream: io.IOBase | IO[str]) -> bool:
    with suppress(OSError):  # The stream may be text in memory.
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(stream.fileno()))
    return False


def require_other_file(output: Path, source: io.IOBase) -> None:
    if is_open_as(output, source):
        raise TolkaError(f"{output} is the input file; choose another output")


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_write(path) as stream:
        stream.write(content)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A folder whose files move to `folder` only once the block has ended without an error."""
    require_empty_folder(folder)
    folder.resolve().parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(folder / "files" if folder.exists() else folder.resolve())  # On the same file system.
    partial.mkdir()
    try:
        yield partial
        folder.mkdir(exist_ok=True)
        for path in sorted(partial.iterdir(), key=lambda path: path.name == "config.json"):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(partial)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def remove_partials(folder: Path) -> None:
    """Those that a killed process left behind."""
    for path in folder.glob(".*.partial"):
        path.unlink()


def require_empty_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TolkaError(f"{folder} exists and is not an empty folder; choose another output, or remove it first")
