"""Reading UTF-8 text a line at a time. Only a line feed ends a line, so that files stay aligned."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tolka.errors import TolkaError

MAX_LINE_BYTES = 4 * 2**20
_BLOCK_BYTES = 2**19


def read_chunks(stream: io.BufferedIOBase, name: str) -> Iterator[str]:
    """The text as it is, in whole lines: as many as have arrived, so that a terminal or a pipe is answered at once."""
    line = 1
    while block := stream.read1(_BLOCK_BYTES):
        if not block.endswith(b"\n"):
            block += stream.readline(MAX_LINE_BYTES + 1)
        ended = block.removesuffix(b"\n")
        if len(ended) - ended.rfind(b"\n") - 1 > MAX_LINE_BYTES:  # Only the last line can be longer than a block.
            line += ended.count(b"\n")
            raise TolkaError(f"{name}, line {line}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB a line")
        yield decode(block, name, line)
        line += block.count(b"\n")


def read_blocks(stream: io.BufferedIOBase, name: str) -> Iterator[list[str]]:
    """Lists of lines, without their line ends and byte-order marks."""
    for chunk in read_chunks(stream, name):
        yield [line.removeprefix("\ufeff").removesuffix("\r") for line in chunk.removesuffix("\n").split("\n")]


def read_lines(path: Path) -> Iterator[str]:
    with open_input(path) as stream:
        for block in read_blocks(stream, str(path)):
            yield from block


def open_input(path: Path) -> io.BufferedIOBase:
    try:
        return path.open("rb")
    except OSError as error:
        raise TolkaError(f"cannot read {path}: {error.strerror}") from error


def decode(content: bytes, name: str, line: int = 1, encoding: str = "UTF-8") -> str:
    """`line` is the number of the content's first line."""
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line += content.count(b"\n", 0, error.start)
        raise TolkaError(f"{name}, line {line}: not {encoding} text; save the file as UTF-8") from error
    if "\0" in text:
        line += text.count("\n", 0, text.index("\0"))
        raise TolkaError(f"{name}, line {line}: holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8")
    return text


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Errors from the block, which may start with a line number, start with the file's name."""
    try:
        yield
    except TolkaError as error:
        raise TolkaError(f"{name}{',' if str(error).startswith('line ') else ':'} {error}") from error
