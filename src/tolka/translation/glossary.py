"""Glossaries: which terms a sentence holds, and whether its translation uses them."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.text.alphabet import UNSPACED
from tolka.text.patterns import pattern
from tolka.text.sentences import BREAKS
from tolka.translation.spellings import find_uses

MAX_TERM_LENGTH = 200
MAX_TERMS = 1_000_000

# What terms are made of: a word, or one character of a script that does not set words apart. Katakana runs are words.
# A line break counts too, so that no term reaches across one.
_WORD = rf"(?:[\w\xad--[{UNSPACED}]]|(?<=\d)[.,](?=\d))+"
_UNIT = rf"[\p{{Katakana}}ーｰﾞﾟ]+|[{UNSPACED}]\p{{M}}*|{_WORD}|(?=\S)\X|[{BREAKS}]"
_WITHIN_KOREAN = r"(?<=\p{Hangul})\p{Hangul}"  # A particle may follow a Korean term, but nothing precedes it.
_LOOK_ALIKES = str.maketrans("’ʼ‐İı", "''-ii", "\xad\ufe0f")


class Term(NamedTuple):
    """One occurrence of a source term."""

    start: int
    end: int
    source: str  # As the sentence has it.
    target: str

    def uses(self, translation: str) -> list[tuple[int, int]]:
        """Where the target term starts a word, as it is or in capitals, with the ending that the word may have."""
        return find_uses(self.target, translation)


class Glossary:
    """Source terms and their translations. It never changes, so threads may share it."""

    def __init__(self, entries: Iterable[tuple[str, str, str]]) -> None:
        """Each entry is where it stands, a source term and its translation."""
        self._terms: dict[str, dict[str, str]] = {}  # Targets, by the source's folded units, then by its own spelling.
        self._beginnings: set[str] = set()  # Of the keys with several units.
        for count, (place, *sides) in enumerate(entries, 1):
            if count > MAX_TERMS:
                raise TolkaError(f"{place}: past the limit of {MAX_TERMS:,} terms in a glossary")
            source, target = (_checked(side, place) for side in sides)
            key = ""
            for unit in pattern(_UNIT).findall(source):
                self._beginnings.add(key)
                key += _folded(unit) + " "
            if (known := self._terms.setdefault(key, {}).setdefault(source, target)) != target:
                raise TolkaError(f"{place}: {source!r} has two translations, {known!r} and {target!r}; keep one")

    def __len__(self) -> int:
        return sum(map(len, self._terms.values()))

    def find(self, sentence: str) -> list[Term]:
        """Whole words whatever their case, in order. Where terms overlap, the longest wins."""
        units = list(pattern(_UNIT).finditer(sentence))
        folded = [_folded(unit[0]) + " " for unit in units]
        matches = []
        for first, unit in enumerate(units):
            key = ""
            for last in range(first, len(units)):
                key += folded[last]
                if key in self._terms:
                    matches.append((unit.start(), units[last].end(), key))
                if key not in self._beginnings:
                    break
        taken, terms = bytearray(len(sentence)), []
        for start, end, key in sorted(matches, key=lambda match: match[0] - match[1]):
            if not taken[start] and not taken[end - 1] and not pattern(_WITHIN_KOREAN).match(sentence, start):
                taken[start:end] = b"\1" * (end - start)
                source, targets = sentence[start:end], self._terms[key]
                terms.append(Term(start, end, source, targets.get(source) or next(iter(targets.values()))))
        return sorted(terms)


def load_glossary(
    glossary: Mapping[str, str] | PathLike | Glossary, source: str | None = None, target: str | None = None
) -> Glossary:
    """From a dict, or a TSV or CSV file. Pass the languages: they choose the columns of a file with a header."""
    if isinstance(glossary, Glossary):
        return glossary
    if isinstance(glossary, Mapping):
        return Glossary((f"glossary entry {at}", *entry) for at, entry in enumerate(glossary.items(), 1))
    if not isinstance(glossary, str | os.PathLike):
        raise TolkaError(f"a glossary is a dict or the path of a TSV or CSV file, not {type(glossary).__name__}")
    if not (loaded := Glossary(_read(Path(glossary), source, target))):
        raise TolkaError(f"{glossary} holds no term with a translation")
    return loaded


def _read(path: Path, source: str | None, target: str | None) -> Iterator[tuple[str, str, str]]:
    from tolka.text.tables.reader import Skipped
    from tolka.text.tables.table import ABOVE_TABLE, Table

    for entry in Table(
        path, source, target, "a glossary is a .tsv or .csv file with a term and its translation in each row"
    ):
        if not isinstance(entry, Skipped):
            if entry[1] and entry[2]:  # A term that is not translated yet asks for nothing.
                yield f"{path}, line {entry[0]}", entry[1], entry[2]
        elif entry.reason != ABOVE_TABLE:
            raise TolkaError(f"{path}, line {entry.line}: a row {entry.reason}")


def _checked(term: object, place: str) -> str:
    if not isinstance(term, str):
        raise TolkaError(f"{place}: a term is {type(term).__name__}, not a string")
    if len(term) > MAX_TERM_LENGTH:
        raise TolkaError(f"{place}: {term[:30]!r}... is past the limit of {MAX_TERM_LENGTH} characters a term")
    words = unicodedata.normalize("NFC", " ".join(term.split()))
    if not words or (not words.isprintable() and pattern(r"[\p{Cc}\p{Cs}]").search(words)):
        raise TolkaError(f"{place}: {term!r} is empty, or is not text")
    return words


def _folded(unit: str) -> str:
    return unit.lower() if unit.isascii() else unicodedata.normalize("NFKC", unit).translate(_LOOK_ALIKES).casefold()
