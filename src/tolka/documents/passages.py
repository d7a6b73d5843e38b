"""Prose among markup: cutting a marked-up document into passages, and putting its markup into their translations.

A format reads its document as blocks of pieces, whose spellings make up the document exactly.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise
from string import punctuation

import regex

from tolka.documents.contract import BLOCK_TEXTS, MAX_DEPTH, Translate
from tolka.errors import TolkaError
from tolka.text.sentences import has_words
from tolka.text.spans import Annotated, Range
from tolka.translation.markup import place_tree
from tolka.translation.results import Translation

_RUN_OF_SPACES = re.compile(r"[ \t\n\r\f]+")
# Where two texts meet as no word does: `spade` and `$20`, `20` and `in stock`, but not `Hel` and `lo`.
_FUSED = regex.compile(r"\p{Ll}[\p{Lu}\p{N}\p{Sc}].?|[\p{N}\p{Sc}%]\p{LC}.?")
_ALNUM = re.compile(r"[^\W_]")
_ESCAPE = re.compile(r"&#?\w+;|\\.")

# Spells text so that it stays text, given how its source spelled the characters that can be spelled in several ways.
Escape = Callable[[str, Mapping[str, str]], str]


class Kind(Enum):
    TEXT = auto()
    OPEN = auto()  # With the CLOSE of the same name, it marks a range of words. Without one, either is a WALL.
    CLOSE = auto()
    KEPT = auto()  # Stands in a sentence like a word: inline code.
    POINT = auto()  # Stands in a sentence, unseen by the model: an image, a comment.
    WALL = auto()  # No sentence crosses it.


@dataclass(slots=True, eq=False)
class Piece:
    kind: Kind
    raw: str
    text: str = ""  # What a reader sees.
    name: str = ""
    parts: "list[Piece]" = field(default_factory=list)  # In place of `raw`, for markup that holds prose of its own.
    escape: Escape | None = None  # For TEXT.
    whole: Kind | None = None  # For an OPEN: what `sealed` makes of it and all up to its CLOSE.


def text_pieces(raw: str, text: str, escape: Escape) -> Iterator[Piece]:
    """If the spelling is as long as the text, the spaces around it are pieces of their own, and can stay in place."""
    cuts = (len(text) - len(text.lstrip()), len(text.rstrip())) if len(raw) == len(text) and text.strip() else ()
    for start, end in pairwise((0, *cuts, None)):
        if raw[start:end]:
            yield Piece(Kind.TEXT, raw[start:end], text[start:end], escape=escape)


def sealed(pieces: list[Piece]) -> list[Piece]:
    """Each element that moves as a whole becomes one piece. So does a superscript without words: a note's number."""
    partners, starts = _partners(pieces), {}
    result: list[Piece] = []
    for index, piece in enumerate(pieces):
        if piece.kind is Kind.OPEN:
            starts[index] = len(result)
        result.append(piece)
        if piece.kind is Kind.CLOSE and index in partners:
            first, start = pieces[partners[index]], starts[partners[index]]
            if first.whole or first.name == "sup":
                parts = result[start:]
                text = "".join(part.text for part in parts)
                if first.whole is Kind.KEPT and text.strip():
                    result[start:] = [Piece(Kind.KEPT, spell(parts), text, parts=parts)]
                elif first.whole or not has_words(text):
                    result[start:] = [Piece(Kind.POINT, spell(parts), parts=parts)]
    return result


def spell(pieces: Iterable[Piece]) -> str:
    return "".join(spell(piece.parts) if piece.parts else piece.raw for piece in pieces)


def too_deep(line: int) -> TolkaError:
    return TolkaError(f"line {line:,}: the markup is nested more than {MAX_DEPTH} deep")


@dataclass(slots=True)
class Block:
    """Pieces that no sentence leaves. Translation changes the list in place."""

    pieces: list[Piece]
    line: int


def translate_blocks[Kind: Block](blocks: Iterable[Kind], translate: Translate) -> Iterator[Kind]:
    waiting: list[Kind] = []
    cuts: list[tuple[list[Piece], list[_Passage]]] = []
    passages: list[_Passage] = []

    def finish() -> Iterator[Kind]:
        _translate(passages, translate)
        for pieces, own in cuts:
            _splice(pieces, own)
        yield from waiting
        for done in waiting, cuts, passages:
            done.clear()

    for block in blocks:
        waiting.append(block)
        for pieces, line in _levels(block.pieces, block.line):
            if own := list(_cut(pieces, line)):
                cuts.append((pieces, own))
                passages += own
        if len(passages) >= BLOCK_TEXTS or len(waiting) >= 8 * BLOCK_TEXTS:
            yield from finish()
    yield from finish()


def _levels(pieces: list[Piece], line: int) -> Iterator[tuple[list[Piece], int]]:
    yield pieces, line
    for piece in pieces:
        if piece.parts:
            yield from _levels(piece.parts, line)
        line += piece.raw.count("\n")


def _translate(passages: list["_Passage"], translate: Translate) -> None:
    """Only passages with markup inside need their words aligned."""
    for align in False, True:
        chosen = [passage for passage in passages if passage.needs_alignment == align]
        for first in range(0, len(chosen), BLOCK_TEXTS):
            some = chosen[first : first + BLOCK_TEXTS]
            results = translate([each.annotated for each in some], [each.line for each in some], align)
            for passage, result in zip(some, results, strict=True):
                passage.adopt(result, translate)


def _splice(pieces: list[Piece], passages: list["_Passage"]) -> None:
    spliced, position = [], 0
    for passage in passages:
        spliced += pieces[position : passage.start] + passage.pieces
        position = passage.end
    pieces[:] = spliced + pieces[position:]


def _cut(pieces: list[Piece], line: int) -> Iterator["_Passage"]:
    if not any(piece.kind is Kind.TEXT and piece.text.strip() for piece in pieces):
        return
    partners, counted = _partners(pieces), 0
    loose = (Kind.OPEN, Kind.CLOSE, Kind.WALL)
    walls = [index for index, piece in enumerate(pieces) if piece.kind in loose and index not in partners]
    for before, after in pairwise([-1, *walls, len(pieces)]):
        for start, end in _sentence_runs(pieces, partners, before + 1, after):
            line += sum(piece.raw.count("\n") for piece in pieces[counted:start])
            counted = start
            yield _Passage(pieces[start:end], start, line)


def _partners(pieces: list[Piece]) -> dict[int, int]:
    """For each OPEN and CLOSE that enclose only such pairs and no wall, the index of the other."""
    partners: dict[int, int] = {}
    opened: list[int] = []
    for index, piece in enumerate(pieces):
        if piece.kind is Kind.OPEN:
            opened.append(index)
        elif piece.kind is Kind.CLOSE and opened and pieces[opened[-1]].name == piece.name:
            partners[index] = opened.pop()
            partners[partners[index]] = index
        elif piece.kind in (Kind.CLOSE, Kind.WALL):
            opened.clear()
    return partners


def _sentence_runs(pieces: list[Piece], partners: dict[int, int], start: int, end: int) -> Iterator[Range]:
    """The stretches to translate, less the markup at their edges, which needs no placing."""

    def is_blank(first: int, last: int) -> bool:
        """An element with only signs, such as a heading's `¶`, counts too."""
        if first == last:
            return not pieces[first].text.strip()
        return not any(piece.kind is Kind.KEPT or _ALNUM.search(piece.text) for piece in pieces[first : last + 1])

    while start < end and is_blank(start, partners.get(start, start)):
        start = partners.get(start, start) + 1
    while start < end and is_blank(partners.get(end - 1, end - 1), end - 1):
        end = partners.get(end - 1, end - 1)
    if not any(piece.kind is Kind.TEXT and has_words(piece.text) for piece in pieces[start:end]):
        return
    if partners.get(start) == end - 1:
        yield from _sentence_runs(pieces, partners, start + 1, end - 1)
    elif pieces[end - 1].kind is Kind.KEPT and _ends_sentence(pieces[end - 2]):
        yield from _sentence_runs(pieces, partners, start, end - 1)
    elif items := _separate_items(pieces, partners, start, end):
        for item in items:
            yield from _sentence_runs(pieces, partners, *item)
    else:
        yield start, end


def _ends_sentence(piece: Piece) -> bool:
    return piece.kind is Kind.TEXT and piece.text.endswith((".", "!", "?", ":"))


def _separate_items(pieces: list[Piece], partners: dict[int, int], start: int, end: int) -> list[Range]:
    """Elements with no words between them are a menu if they are links, if each starts with a capital, or if only a
    style sheet can part their words."""
    items, index = [], start
    while index < end:
        if index not in partners and (pieces[index].kind is Kind.KEPT or has_words(pieces[index].text)):
            return []
        if index in partners:
            items.append((index, partners[index] + 1))
        index = partners.get(index, index) + 1
    texts = ["".join(piece.text for piece in pieces[first:last]) for first, last in items]
    touching = len(items) > 1 and all(one[1] == other[0] for one, other in pairwise(items))
    if touching and all(_FUSED.fullmatch(one[-1:] + other[:2]) for one, other in pairwise(texts)):
        return items
    worded = [
        (pieces[first].name, text.strip()) for (first, _), text in zip(items, texts, strict=True) if has_words(text)
    ]
    is_menu = all(name == "a" for name, _ in worded) or all(text[0].isupper() for _, text in worded)
    return items if len(worded) > 1 and is_menu else []


def _is_sign(text: str) -> bool:
    """Whether this is one character that has a reason to be escaped."""
    return len(text) == 1 and (not text.isascii() or text in punctuation)


@dataclass(slots=True)
class _Mark:
    first: Piece
    parent: int
    start: int
    end: int
    last: Piece | None = None
    spaced: bool = False  # Wordless between two spaces, of which the model sees one.


class _Passage:
    def __init__(self, pieces: list[Piece], start: int, line: int) -> None:
        self.pieces, self.start, self.end, self.line = pieces, start, start + len(pieces), line
        self._marks: list[_Mark] = []
        texts, length, parent, after_space = [], 0, -1, True
        for piece in pieces:
            text = _RUN_OF_SPACES.sub(" ", piece.text)
            if piece.kind is Kind.KEPT:
                text = text.strip()
            elif after_space and text.startswith(" "):
                text = text[1:]
                if self._marks and self._marks[-1].start == length:
                    self._outermost_at(length).spaced = True
            if piece.kind is Kind.CLOSE:
                mark = self._marks[parent]
                mark.last, mark.end, parent = piece, length, mark.parent
            elif piece.kind is not Kind.TEXT:
                self._marks.append(_Mark(piece, parent, length, length + len(text)))
                parent = len(self._marks) - 1 if piece.kind is Kind.OPEN else parent
            if text:
                texts.append(text)
                length, after_space = length + len(text), text.endswith(" ")
        self._kept = [index for index, mark in enumerate(self._marks) if mark.first.kind is Kind.KEPT]
        kept = tuple((self._marks[index].start, self._marks[index].end) for index in self._kept)
        self.annotated = Annotated("".join(texts), kept)
        self.needs_alignment = len(self._marks) > len(kept)

    def _outermost_at(self, position: int) -> _Mark:
        mark = self._marks[-1]
        while mark.parent >= 0 and self._marks[mark.parent].last and self._marks[mark.parent].start == position:
            mark = self._marks[mark.parent]
        return mark

    def adopt(self, result: Translation, translate: Translate) -> None:
        source, marks = self.annotated.text, self._marks
        if not result.text.strip() or result.text == source:
            return
        ranges, parents = [(mark.start, mark.end) for mark in marks], [mark.parent for mark in marks]
        known = dict(zip(self._kept, result.kept, strict=True))
        placed = place_tree(ranges, parents, known, source, result.text, result.alignment) if marks else []
        for mark, (start, end) in zip(marks, placed, strict=True):
            if mark.last and start == end and has_words(words := source[mark.start : mark.end]):
                translate.warn(self.line, f"the markup around {words[:40]!r} is empty: no words were left for it")
        self.pieces = list(self._arranged(result, placed))

    def _arranged(self, result: Translation, placed: list[Range]) -> Iterator[Piece]:
        marks, target = self._marks, result.text
        children: dict[int, list[int]] = {}
        for index in sorted(range(len(marks)), key=placed.__getitem__):
            children.setdefault(marks[index].parent, []).append(index)
        characters = list(target)
        for start, end in result.kept:
            characters[start:end] = [""] * (end - start)
        prose = [piece for piece in self.pieces if piece.kind is Kind.TEXT]
        spellings = {character: character for piece in prose if piece.raw == piece.text for character in piece.text}
        spellings |= {piece.text: piece.raw for piece in prose if _ESCAPE.fullmatch(piece.raw) and _is_sign(piece.text)}

        def written(text: str) -> Iterator[Piece]:
            if (text := _RUN_OF_SPACES.sub(" ", text)) and prose[0].escape:
                yield replace(prose[0], raw=prose[0].escape(text, spellings), text=text)

        def content(parent: int, position: int, end: int) -> Iterator[Piece]:
            for index in children.get(parent, ()):
                mark, (start, stop) = marks[index], placed[index]
                yield from written("".join(characters[position:start]))
                yield mark.first
                yield from content(index, start, stop)
                if mark.last:
                    yield mark.last
                if mark.spaced and mark.start == mark.end and stop < end and target[stop].isalnum():
                    yield from written(" ")
                position = stop
            yield from written("".join(characters[position:end]))

        start = len(target) - len(target.lstrip())
        return content(-1, start, len(target.rstrip()))
