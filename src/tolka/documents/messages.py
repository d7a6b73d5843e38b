"""One message of a program, as the texts that the model sees, and their translations as a message again."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tolka.documents.accelerators import add_accelerator, remove_accelerator
from tolka.documents.breaks import divide, join_lines
from tolka.documents.directives import Syntax, takes_next_argument
from tolka.text.spans import Annotated, Range
from tolka.translation.results import Translation

_LAYOUT = re.compile(r"(?<!\s)(?:\A\s++|\s++\Z|(?= *+[\t-\r]| {3})\s++)|\Z")  # Outer space, line breaks, columns.
_WRAP = re.compile(r" *+\n *+")
_GOES_ON = re.compile(r""" [^\W\dA-Z_]++[,;]?\n|[^.:!?]\n["'`(]?[a-z]""")  # Around a break in mid-sentence.
_WRAPPED_LENGTH = 40  # A shorter line was ended on purpose.
_CONTROL = re.compile(r"[\x00-\x1f]")


class _Line(NamedTuple):
    text: str
    space: str  # What follows it.


class Message:
    """Lines that were wrapped in mid-sentence are translated together, and wrapped again."""

    def __init__(self, original: str, syntax: Syntax, marks: str) -> None:
        self._syntax = syntax
        text, self._accelerator = remove_accelerator(original, syntax.mask(original), marks)
        self._paragraphs: list[list[_Line]] = []
        position = 0
        for found in _LAYOUT.finditer(syntax.mask(text)):
            line, position = _Line(text[position : found.start()], found[0]), found.end()
            if not self._paragraphs or not _continues(self._paragraphs[-1][-1], line):
                self._paragraphs.append([])
            self._paragraphs[-1].append(line)
        self._sources = [self._annotate(paragraph) for paragraph in self._paragraphs]
        self.texts = [source for source in self._sources if source.text]

    def assemble(self, results: Iterator[Translation], language: str) -> str:
        """Takes one result for each of `texts`."""
        written = []
        for paragraph, source in zip(self._paragraphs, self._sources, strict=True):
            text, kept = self._escape(source, next(results)) if source.text else ("", [])
            *parts, last = divide(text, [len(line.text) for line in paragraph], language, kept, leeway=0.2)
            written += [text[start:end] + line.space for (start, end), line in zip(parts, paragraph, strict=False)]
            written.append(text[last[0] :] + paragraph[-1].space)
        message = "".join(written)
        if not self._accelerator:
            return message
        return add_accelerator(message, self._syntax.mask(message), self._accelerator)

    def _annotate(self, paragraph: list[_Line]) -> Annotated:
        text = join_lines([line.text for line in paragraph])
        if self._syntax.doubles_quotes:
            text = text.replace("''", "'")
        return Annotated(text, tuple(found.span() for found in self._syntax.kept.finditer(text)))

    def _escape(self, source: Annotated, result: Translation) -> tuple[str, list[Range]]:
        """The translation, in which only the source's directives are directives, and where those stand."""
        directives = [source.text[start:end] for start, end in source.kept]
        in_order = filter(takes_next_argument, directives)
        text, places = (result.text, result.kept) if result.text.strip() else source
        pieces, kept, position, length = [], [], 0, 0
        for (start, end), directive in sorted(zip(places, directives, strict=True)):
            before = self._as_prose(text[position:start], source)
            directive = next(in_order) if takes_next_argument(directive) else directive
            grown = self._syntax.kept.match(directive + text[end : end + 1])  # As $name would, before a letter.
            pieces.append(before + directive + " " * bool(grown and grown.end() > len(directive)))
            kept.append((length + len(before), length + len(before) + len(directive)))
            position, length = end, length + len(pieces[-1])
        return "".join(pieces) + self._as_prose(text[position:], source), kept

    def _as_prose(self, text: str, source: Annotated) -> str:
        if self._accelerator and (mark := self._accelerator.mark) not in source.text:
            text = text.replace(mark, mark * 2)
        return self._syntax.escape(_CONTROL.sub(" ", text))


def _continues(before: _Line, after: _Line) -> bool:
    wrapped = len(before.text) >= _WRAPPED_LENGTH and after.text and _WRAP.fullmatch(before.space)
    return bool(wrapped and _GOES_ON.search(f"{before.text[-_WRAPPED_LENGTH:]}\n{after.text[:2]}"))
