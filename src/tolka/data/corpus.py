"""Parallel text, in two aligned files or in one file."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple, Self

from tolka.data.formats import holds_pairs, open_reader
from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.text.tables.reader import Reader, Skipped, read_lines

_MOST_WARNINGS = 3

logger = logging.getLogger(__name__)


class Corpus:
    """Checks the files at once, and reads them again for each pass, so that their text is never all in memory.

    `source` and `target` are language codes, which choose among the columns or languages of a single file.
    No text holds a line feed.
    """

    def __init__(
        self, paths: PathLike | Sequence[PathLike], source: str | None = None, target: str | None = None
    ) -> None:
        self.paths = as_paths(paths)
        self.source, self.target = source, target
        self.name = " and ".join(map(str, self.paths))
        if len(self.paths) not in (1, 2):
            raise TolkaError(f"a corpus is one file or two aligned files, not {len(self.paths)} files")
        self._reader = open_reader(self.paths[0], source, target) if len(self.paths) == 1 else None
        self._pairs = _count_entries(self._reader) if self._reader else _count_aligned(*self.paths)

    def __len__(self) -> int:
        return self._pairs

    def __iter__(self) -> Iterator[tuple[str, str]]:
        if self._reader:
            return ((source, target) for _, source, target in self.numbered())
        sources, targets = map(read_lines, self.paths)
        return islice(zip(sources, targets, strict=False), self._pairs)

    def numbered(self) -> Iterator[tuple[int, str, str]]:
        """Each pair behind the number of the line on which it starts."""
        if self._reader:
            return (entry for entry in self._reader if not isinstance(entry, Skipped))
        sources, targets = map(read_lines, self.paths)
        return islice(zip(count(1), sources, targets, strict=False), self._pairs)


def as_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _count_entries(reader: Reader) -> int:
    pairs, skipped, first_lines = 0, Counter[str](), dict[str, int]()
    for entry in reader:
        if isinstance(entry, Skipped):
            skipped[entry.reason] += 1
            first_lines.setdefault(entry.reason, entry.line)
        else:
            pairs += 1
    if not pairs:
        only = "".join(f", only entries {reason}" for reason, _ in skipped.most_common(1))
        raise TolkaError(f"{reader.path} holds no pairs{only}")
    for reason, number in skipped.most_common(_MOST_WARNINGS):
        logger.warning(
            "%s: passed over entries %s: %s, first on line %d", reader.path, reason, f"{number:,}", first_lines[reason]
        )
    if others := sum(number for _, number in skipped.most_common()[_MOST_WARNINGS:]):
        logger.warning("%s: passed over other entries: %s", reader.path, f"{others:,}")
    return pairs


def _count_aligned(source: Path, target: Path) -> int:
    if holds_pairs(source) and holds_pairs(target):
        raise TolkaError(f"by their extensions, {source} and {target} are two corpora; give each one by itself")
    return aligned_pairs(*(Extent.of(str(path), read_lines(path)) for path in (source, target)))


class Extent(NamedTuple):
    name: str
    lines: int
    used: int  # The number of the last line that is not blank.

    @classmethod
    def of(cls, name: str, texts: Iterable[str]) -> Self:
        lines = used = 0
        for lines, text in enumerate(texts, 1):
            if text.strip():
                used = lines
        return cls(name, lines, used)


def aligned_pairs(one: Extent, other: Extent) -> int:
    pairs = max(one.used, other.used)
    if pairs > min(one.lines, other.lines):  # Blank lines at the end of one file are harmless.
        raise TolkaError(f"the files are not aligned: {one.name} has {one.lines} lines, {other.name} has {other.lines}")
    if not one.used or not other.used:
        raise TolkaError(f"{other.name if one.used else one.name} holds no text")
    return pairs
