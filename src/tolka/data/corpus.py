"""Two aligned files."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.text.lines import read_lines


class Corpus:
    """Checks the files at once, and reads them again for each pass, so that their text is never all in memory."""

    def __init__(self, paths: Sequence[PathLike]) -> None:
        if isinstance(paths, str | os.PathLike) or len(paths) != 2:
            raise TolkaError("a corpus is two aligned files: the source, then the target")
        self.source, self.target = map(Path, paths)
        (source_lines, source_used), (target_lines, target_used) = _count(self.source), _count(self.target)
        self._pairs = max(source_used, target_used)
        if self._pairs > min(source_lines, target_lines):  # Blank lines at the end of one file are harmless.
            raise TolkaError(
                f"the files are not aligned: {self.source} has {source_lines} lines, {self.target} has {target_lines}"
            )
        if not source_used or not target_used:
            raise TolkaError(f"{self.target if source_used else self.source} holds no text")

    def __len__(self) -> int:
        return self._pairs

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return islice(zip(read_lines(self.source), read_lines(self.target), strict=False), self._pairs)


def _count(path: Path) -> tuple[int, int]:
    """The number of lines, and the number of the last one that is not blank."""
    if path.is_fifo():
        raise TolkaError(f"{path} is a pipe, but a corpus is read more than once; save it to a file")
    lines = used = 0
    for lines, line in enumerate(read_lines(path), 1):
        if line.strip():
            used = lines
    if lines == 1 and "\r" in line:
        raise TolkaError(f"{path} ends its lines with carriage returns alone; save it with LF or CRLF line ends")
    return lines, used
