"""Corpora in one file: a module for each format, chosen by the file's extension."""

from pathlib import Path

from tolka.data.formats.json_lines import JsonLines
from tolka.data.formats.po import Catalogue
from tolka.data.formats.tmx import TranslationMemory
from tolka.text.tables.reader import Reader, extension
from tolka.text.tables.table import Table

READERS: dict[str, type[Reader]] = {
    ".tsv": Table,
    ".csv": Table,
    ".jsonl": JsonLines,
    ".ndjson": JsonLines,
    ".json": JsonLines,
    ".tmx": TranslationMemory,
    ".po": Catalogue,
}


def holds_pairs(path: Path) -> bool:
    return extension(path) in READERS


def open_reader(path: Path, source: str | None, target: str | None) -> Reader:
    return READERS.get(extension(path), Table)(path, source, target)
