"""The text that compression learns from and is measured on, and the teacher's translations of it."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from tolka.compression.samples import sample_text
from tolka.data.corpus import Corpus
from tolka.data.formats import holds_pairs
from tolka.errors import TolkaError
from tolka.files import atomic_write
from tolka.text.tables.reader import one_line, read_lines

type Pair = tuple[str, str]
type Translate = Callable[[Sequence[str]], list[str]]

_HELD_OUT_EVERY, _MOST_HELD_OUT = 20, 1000
_MOST_DEV_PAIRS = 3000
_LINES_LOOKED_AT = 200
_FIRST_BLOCK, _LARGEST_BLOCK, _BLOCK_SECONDS = 32, 8192, 10

logger = logging.getLogger(__name__)


class Texts:
    """Without a dev set, one is held out from the training text, or else the built-in text stands in for it."""

    def __init__(
        self,
        train: Sequence[Path],
        source_text: Path | None,
        dev: Sequence[Path],
        source: str | None,
        target: str | None,
    ) -> None:
        self._plain = plain_files(train, source_text)
        train = [] if len(self._plain) > bool(source_text) else train
        for path in self._plain:
            if next(_lines(path), None) is None:
                raise TolkaError(f"{path} holds no text")
        self.parallel = Corpus(train, source, target) if train else None
        self.held_out: set[str] = set()
        self.has_references = bool(dev or train)
        if dev:
            self.dev = _spread(_whole(Corpus(dev, source, target)), 1, _MOST_DEV_PAIRS)
        elif train or self._plain:
            pairs = _whole(self.parallel) if self.parallel else ((text, "") for text in self.sources())
            self.dev = _spread(pairs, _HELD_OUT_EVERY, _MOST_HELD_OUT)
            self.held_out = {text for text, _ in self.dev}
        else:
            self.dev = [(text, "") for text in sample_text(source)]
        if not self.dev:
            raise TolkaError(
                "every pair has an empty side" if dev else "there is too little text to hold out a dev set"
            )

    def pairs(self) -> Iterator[Pair]:
        return (pair for pair in _whole(self.parallel or ()) if pair[0] not in self.held_out)

    def sources(self) -> Iterator[str]:
        """Text without references comes first: the teacher's translation is its only way into training."""
        plain = (text for path in self._plain for text in _lines(path) if text not in self.held_out)
        return chain(plain, (text for text, _ in self.pairs()))


def plain_files(train: Sequence[Path], source_text: Path | None) -> list[Path]:
    """Those of sources alone. A corpus of one file without columns is one too."""
    if source_text and _has_columns(source_text):
        raise TolkaError(
            f"{source_text} is a table or a corpus, but --source-text takes plain lines; give pairs with --train"
        )
    plain = len(train) == 1 and not _has_columns(train[0])
    return [*(train if plain else ()), *([source_text] if source_text else ())]


def write_pairs(stem: Path, pairs: Iterable[Pair]) -> list[Path]:
    paths = [stem.with_suffix(".source"), stem.with_suffix(".target")]
    with atomic_write(paths[0]) as sources, atomic_write(paths[1]) as targets:
        for source, target in pairs:
            sources.write(f"{source}\n".encode())
            targets.write(f"{target}\n".encode())
    return paths


def translate_into(path: Path, sources: Iterator[str], translate: Translate, seconds: float) -> int:
    """Appends a line for each source that `path` has none for, while `seconds` last. Returns the number of lines."""
    deadline, size = time.monotonic() + seconds, _FIRST_BLOCK
    with path.open("a+b") as file:
        file.seek(0)
        done = whole = 0
        for line in (line for line in file if line.endswith(b"\n")):
            done, whole = done + 1, whole + len(line)
        file.truncate(whole)
        sources = islice(sources, done, None)
        while block := list(islice(sources, size)):
            started = time.monotonic()
            file.write("".join(f"{one_line(text)}\n" for text in translate(block)).encode())
            file.flush()
            done, now = done + len(block), time.monotonic()
            pace = len(block) / max(now - started, 1e-6)
            size = min(4 * size, _LARGEST_BLOCK, int(pace * min(_BLOCK_SECONDS, deadline - now)))
            logger.info("the teacher has translated %s sentences", f"{done:,}")
            if size < 1 and now + 1 / pace > deadline:
                logger.info("its share of the time is used up")
                break
            size = max(size, 1)
    return done


def _has_columns(path: Path) -> bool:
    """Most lines decide, since a table may have a title, and a sentence may hold a tab."""
    if holds_pairs(path):
        return True
    tabbed = ["\t" in line for line in islice(_lines(path), _LINES_LOOKED_AT)]
    return 2 * sum(tabbed) > len(tabbed)


def _lines(path: Path) -> Iterator[str]:
    return filter(None, map(_tidy, read_lines(path)))


def _whole(pairs: Iterable[Pair]) -> Iterator[Pair]:
    return filter(all, ((_tidy(source), _tidy(target)) for source, target in pairs))


def _tidy(text: str) -> str:
    return one_line(text).strip()


def _spread(pairs: Iterable[Pair], stride: int, most: int) -> list[Pair]:
    """The last pair of every `stride`, or of a multiple of that if they would be too many."""
    chosen: list[Pair] = []
    for number, pair in enumerate(pairs, 1):
        if number % stride == 0:
            chosen.append(pair)
        if len(chosen) > most:
            chosen, stride = chosen[1::2], 2 * stride
    return chosen
