"""What a format is given, and the limits that all formats share.

A format is a module with `translate(text: str, translate: Translate) -> str`. It gets the document without its
byte-order mark and with its own line ends, and raises `TolkaError` if it cannot read it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tolka.text.spans import Annotated
    from tolka.translation.results import Translation

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100  # Elements, lists or quotes inside one another.
BLOCK_TEXTS = 4096  # Enough to keep batches full, and few enough to bound the memory that results take.


class Translate(Protocol):
    source: str
    target: str

    def __call__(
        self, texts: "Sequence[str | Annotated]", lines: Sequence[int], align: bool = False
    ) -> "list[Translation]":
        """The results' warnings are gathered. `lines` says where each text starts in the document, counted from 1."""

    def warn(self, line: int | None, message: str) -> None:
        """A warning of the format's own."""


def blocks[Item](items: Iterable[Item]) -> Iterator[list[Item]]:
    iterator = iter(items)
    while block := list(islice(iterator, BLOCK_TEXTS)):
        yield block
