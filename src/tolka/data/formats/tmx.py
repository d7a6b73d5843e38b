"""TMX translation memories, parsed as a stream."""

import functools
from collections.abc import Iterator
from typing import NoReturn
from xml.parsers import expat

from tolka.errors import TolkaError
from tolka.text.tables.labels import Label, choose_sides, describe_mismatch
from tolka.text.tables.reader import Entry, Reader, Skipped, one_line, open_bytes

_CODES = frozenset(("bpt", "ept", "it", "ph", "ut"))  # They hold the original document's markup, not text.
_BLOCK_BYTES = 2**18


class TranslationMemory(Reader):
    def __iter__(self) -> Iterator[Entry]:
        units = _Units(self)
        with open_bytes(self.path) as stream:
            while True:
                block = stream.read(_BLOCK_BYTES)
                yield from units.feed(block)
                if not block:
                    return


class _Units:
    """Expat fetches nothing, and entities are refused before they can expand."""

    def __init__(self, file: Reader) -> None:
        self._file = file
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        self._entries: list[Entry] = []
        self._original = ""  # The header's source language.
        self._line = 0
        self._variants: list[tuple[str, list[str]]] = []  # Of the open unit: a language, and the parts of its text.
        self._in_segment = False
        self._open_codes = 0

    def feed(self, block: bytes) -> list[Entry]:
        """The units that end in this block. An empty block ends the file."""
        self._entries = []
        try:
            self._parser.Parse(block, not block)
        except (expat.ExpatError, ValueError, LookupError) as error:  # The last two are for unsupported encodings.
            raise TolkaError(f"{self._file.path} is not well-formed XML in UTF-8 or UTF-16: {error}") from error
        return self._entries

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "tu":
            self._line, self._variants, self._in_segment = self._parser.CurrentLineNumber, [], False
        elif tag == "tuv":
            self._variants.append((attributes.get("xml:lang", attributes.get("lang", "")).strip(), []))
        elif tag == "seg":
            self._in_segment = bool(self._variants)
        elif tag in _CODES:
            if tag == "ph":  # It may be all that parts two words, as a line break does.
                self._text("\n")
            self._open_codes += 1
        elif tag == "header":
            self._original = attributes.get("srclang", "").lower()

    def _text(self, text: str) -> None:
        if self._in_segment and not self._open_codes:
            self._variants[-1][1].append(text)

    def _end(self, tag: str) -> None:
        if tag == "seg":
            self._in_segment = False
        elif tag in _CODES:
            self._open_codes -= 1
        elif tag == "tu":
            self._entries.append(self._entry())

    def _entry(self) -> Entry:
        source, target = self._file.source, self._file.target
        codes = tuple(code for code, _ in self._variants)
        if sides := _choose_variants(codes, self._original, source, target):
            one, other = (one_line("".join(self._variants[side][1])) for side in sides)
            return self._line, one, other
        return Skipped(self._line, f"in {describe_mismatch(sorted(codes), source, target)}")

    def _refuse_entity(self, name: str, *_: object) -> NoReturn:
        line = self._parser.CurrentLineNumber
        raise TolkaError(f"{self._file.path}, line {line}: TMX does not allow the entity {name!r}; write its text")


@functools.lru_cache(maxsize=1024)
def _choose_variants(
    codes: tuple[str, ...], original: str, source: str | None, target: str | None
) -> tuple[int, int] | None:
    by_language = choose_sides([Label(code) for code in codes], source, target)
    roles = [Label(code, "source" if code.lower() == original else None) for code in codes]
    return by_language or choose_sides(roles, source, target)
