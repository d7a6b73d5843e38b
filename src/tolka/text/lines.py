"""Reading UTF-8 text a line at a time. Only a line feed ends a line, so that files stay aligned."""

import io
from collections.abc import Iterator
from pathlib import Path

from tolka.errors import TolkaError

MAX_LINE_BYTES = 4 * 2**20
_BLOCK_BYTES = 2**19


def read_blocks(stream: io.BufferedIOBase, name: str) -> Iterator[list[str]]:
    """Lists of whole lines: as many as have arrived, so that a terminal or a pipe is answered at once."""
    number = 0
    while block := stream.read1(_BLOCK_BYTES):
        if not block.endswith(b"\n"):
            block += stream.readline(MAX_LINE_BYTES + 1)
        lines = [_decode(line, name, at) for at, line in enumerate(block.removesuffix(b"\n").split(b"\n"), number + 1)]
        number += len(lines)
        yield lines


def read_lines(path: Path) -> Iterator[str]:
    with open_input(path) as stream:
        for block in read_blocks(stream, str(path)):
            yield from block


def open_input(path: Path) -> io.BufferedIOBase:
    try:
        return path.open("rb")
    except OSError as error:
        raise TolkaError(f"cannot read {path}: {error.strerror}") from error


def _decode(line: bytes, name: str, number: int) -> str:
    if len(line) > MAX_LINE_BYTES:
        raise TolkaError(f"{name}, line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB a line")
    try:
        text = line.decode()
    except UnicodeDecodeError as error:
        raise TolkaError(f"{name}, line {number}: not UTF-8 text; save the file as UTF-8") from error
    if "\0" in text:
        raise TolkaError(f"{name}, line {number}: holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8")
    return text.removeprefix("\ufeff").removesuffix("\r")
