"""TSV and CSV."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, tee
from typing import NamedTuple

from tolka.errors import TolkaError
from tolka.text.tables.labels import Label, choose_sides, describe_mismatch, read_label
from tolka.text.tables.reader import Entry, Reader, Skipped, extension, one_line, read_lines

type Row = tuple[int, list[str]]  # The line on which it starts, and its cells.

ABOVE_TABLE = "above the table"

_PLAIN_SEPARATORS = ("\t", "|||")
_CSV_SEPARATORS = (",", ";", "|")
_SAMPLE_ROWS = 200
_HEADER_ROWS = 10
_MOST_RAGGED = 0.01
_NOT_TEXT = re.compile(r"[\W\d_]*|[!-~]*\d[!-~]*|https?://\S+|CC[- ]BY.*")  # Numbers, ids, links, Tatoeba's credits.

logger = logging.getLogger(__name__)


class _Layout(NamedTuple):
    separator: str
    quoted: bool
    start: int  # The first line that may hold a pair.
    header: list[str] | None
    width: int
    sides: tuple[int, int]


@dataclass
class Table(Reader):
    advice: str = "a corpus is two aligned files, or one .tsv, .csv, .jsonl, .tmx or .po file"

    def __iter__(self) -> Iterator[Entry]:
        separator, quoted, start, header, width, (source, target) = self._layout
        needed, rows, ragged, example = max(source, target) + 1, 0, 0, ""
        for line, cells in self._rows(separator, quoted):
            if line < start or cells == header:
                if cells != header and (_filled(cells) > 1 or not header):
                    yield Skipped(line, ABOVE_TABLE)
                continue
            rows += 1
            if len(cells) == width or (len(cells) >= needed and not _filled(cells[width:])):
                yield line, one_line(cells[source]), one_line(cells[target])
            else:
                ragged += 1
                example = example or f"line {line}: {len(cells)} cell(s) where the table has {width}"
                yield Skipped(line, f"without the table's {width} cells")
        if ragged > _MOST_RAGGED * rows:
            raise TolkaError(
                f"{self.path}, {example}, and {ragged:,} of {rows:,} rows are uneven; "
                f"put cells that hold {separator!r} or a line break in double quotes"
            )

    @cached_property
    def _layout(self) -> _Layout:
        separator = self._separator()
        quoted = separator in _CSV_SEPARATORS or (separator == "\t" and self._tabs_are_quoted())
        sample = list(islice(self._rows(separator, quoted), _SAMPLE_ROWS))
        if found := self._header(sample):
            (line, names), sides = found
            if sides is None:
                mismatch = describe_mismatch(names, self.source, self.target)
                raise TolkaError(f"{self.path}, line {line}: the columns are {mismatch}")
            return _Layout(separator, quoted, line + 1, names, len(names), sides)
        start = next((line for line, cells in sample if _filled(cells) > 1), 0)
        width = _usual_width([cells for line, cells in sample if line >= start])
        rows = [cells[:width] for line, cells in sample if line >= start and len(cells) >= width]
        source, target = self._text_columns(rows)
        logger.info("%s has no header, so the source is the first column of text: %.60r", self.path, rows[0][source])
        return _Layout(separator, quoted, start, None, width, (source, target))

    def _separator(self) -> str:
        """The one that gives a header; or else the one that gives rows of even width."""
        lines = list(islice(filter(str.strip, read_lines(self.path)), _SAMPLE_ROWS))
        if not lines:
            raise TolkaError(f"{self.path} holds no text")
        samples = {each: _leniently(lines, each) for each in (*_PLAIN_SEPARATORS, *_CSV_SEPARATORS)}
        for separator, rows in samples.items():
            if self._header(list(enumerate(rows))):
                return separator
        shares = {separator: _even_share(rows) for separator, rows in samples.items()}
        for separator in _PLAIN_SEPARATORS:
            if sum(len(cells) > 1 for cells in samples[separator]) > len(lines) / 2:
                return separator
        best, second = sorted(_CSV_SEPARATORS, key=shares.__getitem__, reverse=True)[:2]
        if extension(self.path) not in (".csv", ".tsv") or shares[best] <= 0.5:
            raise TolkaError(f"{self.path} has no even columns; {self.advice}")
        if shares[best] == shares[second]:
            raise TolkaError(f"{self.path} may be separated by {best!r} or by {second!r}; add a header row")
        return best

    def _header(self, rows: Sequence[Row]) -> tuple[Row, tuple[int, int] | None] | None:
        """The row that names both sides. The first full row also counts if it names other things than those."""
        languages = self.source, self.target
        full = [row for row in rows[:_HEADER_ROWS] if _filled(row[1]) > 1]
        # A language code that stands in row after row tags its row, and is no name of a column.
        counts = Counter(cell for cells in {tuple(cells) for _, cells in full} for cell in enumerate(cells))
        labels = [
            [read_label(cell if counts[at, cell] < 3 else "", *languages) for at, cell in enumerate(cells)]
            for _, cells in full
        ]
        for row, named in zip(full, labels, strict=True):
            if sides := choose_sides(named, *languages):
                return row, sides
        return (full[0], None) if full and len(set(labels[0]) - {Label()}) > 1 else None

    def _text_columns(self, rows: Sequence[list[str]]) -> tuple[int, int]:
        columns = list(zip(*(map(str.strip, cells) for cells in rows), strict=True))
        if len(columns) == 2 and not any(map(_is_numbers, columns)):
            return 0, 1
        texts = [at for at, column in enumerate(columns) if _is_text(column)]
        if len(texts) != 2:
            raise TolkaError(
                f"{self.path} has {len(texts)} column(s) of text; add a header row that names two of them "
                f"{self.source or 'source'} and {self.target or 'target'}"
            )
        return texts[0], texts[1]

    def _tabs_are_quoted(self) -> bool:
        """Quotes between tabs are text, unless the whole file uses them as only a CSV writer would."""
        parsed, raw = tee(self._lines())
        reader = csv.reader(parsed, delimiter="\t", strict=True)
        done, needed, always = 0, False, True
        try:
            for cells in reader:
                lines, done = list(islice(raw, reader.line_num - done)), reader.line_num
                written = "".join(lines)
                if '"' not in written:
                    always = always and "\t" not in written.strip()
                    continue
                if len(lines) > 1 and all("\t" in line for line in lines if line.strip()):
                    return False  # Whole rows, which a stray quote would swallow.
                if any('"' in cell and '"' + cell.replace('"', '""') + '"' not in written for cell in cells):
                    return False
                needed = needed or any(mark in cell for cell in cells for mark in '"\t\n')
                always = always and written.count('"') >= 2 * _filled(cells)
        except csv.Error:
            return False
        return needed or (always and done > 1)

    def _lines(self) -> Iterator[str]:
        return (line.replace("\r", " ") + "\n" for line in read_lines(self.path))

    def _rows(self, separator: str, quoted: bool) -> Iterator[Row]:
        """Those that are not blank."""
        rows = self._quoted_rows(separator) if quoted else enumerate(_split(read_lines(self.path), separator), 1)
        return (row for row in rows if any(map(str.strip, row[1])))

    def _quoted_rows(self, separator: str) -> Iterator[Row]:
        reader = csv.reader(self._lines(), delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise TolkaError(
                f'{self.path}, line {line}: a quoted cell does not end properly ({error}); write a quote in one as ""'
            ) from error


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return (line.split(separator) for line in lines)


def _leniently(lines: Sequence[str], separator: str) -> list[list[str]]:
    """The rows that a separator would give. It may be the wrong one, so nothing is an error."""
    if separator in _PLAIN_SEPARATORS:
        return list(_split(lines, separator))
    try:
        return list(csv.reader((line.replace("\r", " ") for line in lines), delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _usual_width(rows: Sequence[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(sorted(widths), key=widths.__getitem__, default=0)


def _even_share(rows: Sequence[list[str]]) -> float:
    width = _usual_width(rows)
    return sum(len(cells) == width for cells in rows) / max(len(rows), 1)


def _is_numbers(column: Sequence[str]) -> bool:
    """Under a first cell that may be its name."""
    return len(column) > 1 and all(map(str.isdigit, column[1:]))


def _is_text(column: Sequence[str]) -> bool:
    if _is_numbers(column) or (len(column) > 1 and len(set(column)) == 1):
        return False
    return sum(not _NOT_TEXT.fullmatch(cell[:200]) for cell in column) > len(column) / 10
