"""What the formats share."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

from xopen import xopen

from tolka.errors import TolkaError
from tolka.text.lines import read_blocks

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


class Skipped(NamedTuple):
    line: int
    reason: str  # Follows "entries".


type Entry = tuple[int, str, str] | Skipped  # A line number, the source and the target.


@dataclass
class Reader(ABC):
    """Reads the file anew for each pass. A language may be None where the file leaves no doubt."""

    path: Path
    source: str | None
    target: str | None

    @abstractmethod
    def __iter__(self) -> Iterator[Entry]: ...


def extension(path: Path) -> str:
    """`.tsv` for `pairs.TSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedIOBase]:
    if path.is_fifo() or path.is_char_device():
        raise TolkaError(f"{path} is a pipe or a device, but has to be read more than once; save it to a file")
    try:
        with xopen(path, "rb", threads=0) as stream:
            yield cast(io.BufferedIOBase, stream)
    except TolkaError:
        raise
    except Exception as error:  # Each decompressor has its own class for a damaged file.
        raise TolkaError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_lines(path: Path) -> Iterator[str]:
    with open_bytes(path) as stream:
        blocks = read_blocks(stream, str(path))
        first = next(blocks, [])
        if len(first) == 1 and "\r" in first[0]:
            raise TolkaError(f"{path} ends its lines with carriage returns alone; save it with LF or CRLF line ends")
        yield from first
        for block in blocks:
            yield from block


def one_line(text: str) -> str:
    """Translating and scoring go by lines, so a line break within an entry becomes a space."""
    if "\n" in text or "\r" in text:
        return " ".join(filter(None, map(str.strip, re.split("[\r\n]", text))))
    return text.strip()
