"""JSON Lines: an object a line, with the texts at the top or under `translation`."""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec

from tolka.errors import TolkaError
from tolka.text.tables.labels import choose_sides, describe_mismatch, read_label
from tolka.text.tables.reader import Entry, Reader, Skipped, one_line, read_lines

_DECODER = msgspec.json.Decoder(dict[str, Any])


class JsonLines(Reader):
    def __iter__(self) -> Iterator[Entry]:
        for line, text in enumerate(read_lines(self.path), 1):
            if not text.strip():
                continue
            try:
                fields = _DECODER.decode(text)
            except (msgspec.DecodeError, RecursionError) as error:
                raise TolkaError(f"{self.path}, line {line}: each line must be one JSON object ({error})") from error
            if isinstance(fields.get("translation"), dict):
                fields = fields["translation"]
            if keys := _choose_keys(tuple(fields), self.source, self.target):
                yield line, self._text(fields, keys[0], line), self._text(fields, keys[1], line)
            else:
                yield Skipped(line, f"with the keys {describe_mismatch(list(fields), self.source, self.target)}")

    def _text(self, fields: dict[str, Any], key: str, line: int) -> str:
        value = fields[key]
        if isinstance(value, list | dict | bool):
            raise TolkaError(f"{self.path}, line {line}: the value of {key!r} is not text")
        return "" if value is None else one_line(str(value))


@functools.lru_cache(maxsize=1024)
def _choose_keys(keys: tuple[str, ...], source: str | None, target: str | None) -> tuple[str, str] | None:
    sides = choose_sides([read_label(key, source, target) for key in keys], source, target)
    return (keys[sides[0]], keys[sides[1]]) if sides else None
