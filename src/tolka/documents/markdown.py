"""Markdown: CommonMark with GitHub's extensions, footnotes, formulas and front matter."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, takewhile
from typing import Any
from urllib.parse import unquote

from pyromark import Options, events_with_range

from tolka.documents import html
from tolka.documents.contract import MAX_DEPTH, Translate
from tolka.documents.passages import Block, Kind, Piece, sealed, spell, text_pieces, too_deep, translate_blocks

_OPTIONS = (
    Options.ENABLE_TABLES
    | Options.ENABLE_FOOTNOTES
    | Options.ENABLE_STRIKETHROUGH
    | Options.ENABLE_TASKLISTS
    | Options.ENABLE_HEADING_ATTRIBUTES
    | Options.ENABLE_MATH
    | Options.ENABLE_GFM
)
_EMPHASES = {"Emphasis": "em", "Strong": "strong", "Strikethrough": "del"}
_RANGES = {**_EMPHASES, "Link": "a", "Image": "img"}
_ATOMS = {"Code": Kind.KEPT, "InlineMath": Kind.KEPT, "DisplayMath": Kind.WALL, "FootnoteReference": Kind.POINT}
_INLINE = {*_RANGES, *_ATOMS, "Text", "InlineHtml", "SoftBreak", "HardBreak"}

# The parser's own option would also find front matter between two rules in the middle of a document.
_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\r?\n(?![ \t]*\r?\n)(?s:.*?)^(?:\1|\.\.\.)[ \t]*\r?$", re.MULTILINE)
_EXTENSION = re.compile(  # A site generator's line, such as one that opens a box or holds one tag; or a wiki's link.
    r"(?<![^\r\n])[ \t>]*+(?P<line>(?::::|!!!|\?\?\?\+? |\{:|\*\[[^\[\]\r\n]++\]:)(?:[ \t]*+[^\s])*+"
    r"|(?:\{%(?:(?!%\}).)*+%\}|\{\{[<%](?:(?!\}\}).)*+\}\}|\[TOC\]|\[\[_TOC_\]\])(?=[ \t]*+(?![^\r\n])))"
    r"|(?P<link>\[\[[^\[\]\r\n]++\]\])"
)
_ANCHOR_LINK = re.compile(r"""(?:\]\(|\]:[ \t]*+|href=["']?)#([^\s"'()<>]++)""")
_ANCHOR = re.compile(r"""(?:\{#|\b(?:id|name)=["']?)([^\s"'{}<>]++)""")
_LABEL = r"\[((?:[^\[\]\\]|\\.){1,999}+)\]"
_TITLE = re.compile(r"""\s(?:"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)')\s*+\)$""")
_LINE_PREFIX = re.compile(r"(?<=[\r\n])[ \t>]+")
_ANY_MARKUP = re.compile(r"[\\`*\[\]<~$|]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^ ?[-+>#=:(!\"']|[!#}]$|^\d++[.)]")
# What is only text on its own, but markup after a list's or a quote's marker.
_MARKUP_IN_CONTEXT = re.compile(r"[-+*_ ]+$|\[[ xX]\]|\[!\w+\]$")


@dataclass(slots=True)
class _Leaf(Block):
    """The inline content of a paragraph, heading or cell."""

    source: str
    frame: str = ""  # Makes a document of it, in which it is read as it is here. Empty for what is not Markdown.
    after_definition: bool = False  # A first line in quotes would become the title of the link defined above.
    slug: str | None = None  # Of a heading, before its translation.


def translate(text: str, translate: Translate) -> str:
    if "\r" in text and "\n" not in text:  # The parser would not find the end of a block of HTML or code.
        return _translate(text.replace("\r", "\n"), translate).replace("\n", "\r")
    return _translate(text, translate)


def _translate(text: str, translate: Translate) -> str:
    front = match[0] if (match := _FRONT_MATTER.match(text)) else ""
    body, line = text[len(front) :], 1 + front.count("\n")
    _check_depth(body, line)
    labels = {_label_key(label) for label in re.findall(f"{_LABEL}:", body)}
    linked = {_slug(unquote(each)) for each in {*_ANCHOR_LINK.findall(body)} - {*_ANCHOR.findall(body)}}
    leaves = _Reader(body, line, html.Reader(translate.source, translate.target, translate.warn)).leaves()
    written = [front]
    for leaf in translate_blocks(leaves, translate):
        written.append(_written(leaf, labels, translate))
        if leaf.slug in linked and written[-1] != leaf.source and leaf.slug != _slug(_text_of(leaf.pieces)):
            translate.warn(leaf.line, f'links to this heading no longer find it; add <a id="{leaf.slug}"></a> to it')
    return "".join(written)


def _slug(heading: str) -> str:
    """The anchor that GitHub makes of it."""
    return re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")


def _text_of(pieces: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _events(text: str) -> Iterator[tuple[int, str, Any, int, int]]:
    """1 for a start, -1 for an end, else 0; the name; the details; and the range in UTF-8."""
    event: Any
    for event, place in events_with_range(text, options=_OPTIONS):
        step = 0
        if isinstance(event, dict) and (step := ("Start" in event) - ("End" in event)):
            (event,) = event.values()
        name, details = next(iter(event.items())) if isinstance(event, dict) else (event, None)
        yield step, name, details, place["start"], place["end"]


def _check_depth(text: str, line: int) -> None:
    depth = 0
    for step, name, _, start, _ in _events(text):
        depth += step * (name not in ("Item", "Paragraph"))
        if depth > MAX_DEPTH:
            raise too_deep(line + text.encode().count(b"\n", 0, start))


class _Reader:
    def __init__(self, text: str, line: int, tags: html.Reader) -> None:
        self._events, self._data, self._tags = _events(text), text.encode(), tags
        self._position, self._line = 0, line

    def leaves(self) -> Iterator[_Leaf]:
        """All of the document. The markers of blocks, and code, come as walls."""
        with self._tags.scope():
            yield from self._blocks()

    def _blocks(self) -> Iterator[_Leaf]:
        frame, in_code = "{}", False
        for is_inline, events in groupby(self._events, lambda event: event[1] in _INLINE):
            if is_inline and not in_code:
                yield from self._inline(events, frame)
                continue
            lines = []
            for step, name, _, start, end in events:
                if name == "Html" and start < end:
                    lines.append((start, end))
                elif name == "HtmlBlock" and lines:
                    yield from self._html_block(lines)
                    lines = []
                in_code = step > 0 if name == "CodeBlock" else in_code
                frame = self._frame(name, start, end) if step > 0 else "{}"
        yield self._wall(len(self._data))

    def _frame(self, name: str, start: int, end: int) -> str:
        if name == "Heading":
            return "{}\n===" if b"\n" in self._data[start:end].rstrip() else "# {}"
        return "|{}|\n|-|" if name == "TableCell" else "{}"

    def _take(self, end: int) -> str:
        raw = self._data[self._position : end].decode()
        self._position, self._line = max(end, self._position), self._line + raw.count("\n")
        return raw

    def _wall(self, end: int) -> _Leaf:
        raw = self._take(end)
        return _Leaf([Piece(Kind.WALL, raw)], self._line, raw)

    def _html_block(self, lines: list[tuple[int, int]]) -> Iterator[_Leaf]:
        yield self._wall(lines[0][0])
        line, raws, texts = self._line, [], []
        for start, end in lines:
            prefix, content = self._take(start), self._take(end)
            raws += [prefix, content]
            texts += [" " * len(prefix), content]
        pieces = list(self._tags.read("".join(raws), "".join(texts), line))
        # The first tag makes this a block of HTML, so it must stay first.
        next(piece for piece in pieces if piece.raw.strip()).kind = Kind.WALL
        yield _Leaf(sealed(pieces), line, "".join(raws))

    def _inline(self, events: Iterator[tuple[int, str, Any, int, int]], frame: str) -> Iterator[_Leaf]:
        pieces: list[Piece] = []
        wall, links = None, []
        with self._tags.scope():
            for step, name, details, start, end in events:
                escaped = name == "Text" and start > self._position and self._data[start - 1 : start] == b"\\"
                if wall is None:
                    yield (wall := self._wall(start - escaped))
                elif step >= 0 and (gap := self._take(start - escaped)):  # Indentation, or a quote's markers.
                    pieces.append(Piece(Kind.TEXT if self._tags.in_prose else Kind.KEPT, gap, escape=_escape))
                if step > 0 and name == "Link" and details["link_type"] in ("Autolink", "Email"):
                    text = "".join(event[2] for event in takewhile(lambda event: not event[0], events))
                    pieces.append(Piece(Kind.KEPT, self._take(end), text))
                elif step > 0:
                    links.append(details)
                    pieces.append(self._opening(name, start))
                elif step < 0:
                    pieces.append(self._closing(name, links.pop(), end))
                else:
                    pieces += self._content(name, details, end, escaped)
        assert wall
        follows = "]:" in wall.source and wall.source.rstrip(" \t>").count("\n", wall.source.rfind("]:")) == 1
        source = "".join(piece.raw for piece in pieces)
        pieces = sealed(_with_extensions(pieces, source))
        slug = _slug(_text_of(pieces)) if frame in ("# {}", "{}\n===") else None
        yield _Leaf(pieces, wall.line, source, frame, follows, slug)

    def _opening(self, name: str, start: int) -> Piece:
        double = name in ("Strong", "Image") or self._data.startswith(b"~~", start)
        whole = Kind.POINT if name == "Image" else None
        return Piece(Kind.OPEN, self._take(start + 1 + double), name=_RANGES[name], whole=whole)

    def _closing(self, name: str, link: Any, end: int) -> Piece:
        kind = link["link_type"] if link else None
        if kind == "Collapsed" and self._data.startswith(b"[]", end):
            end += 2
        piece = Piece(Kind.CLOSE, self._take(end), name=_RANGES[name])
        if kind in ("Collapsed", "Shortcut"):
            return _LabelEnd(piece.kind, piece.raw, name=piece.name, label=link["id"])
        if kind == "Inline" and link["title"] and self._tags.in_prose and (match := _TITLE.search(piece.raw)):
            start, end = match.span(match.lastindex or 0)
            title = Piece(Kind.TEXT, piece.raw[start:end], link["title"], escape=partial(_escape_title, piece.raw[end]))
            piece.parts = [Piece(Kind.WALL, piece.raw[:start]), title, Piece(Kind.WALL, piece.raw[end:])]
        return piece

    def _content(self, name: str, text: str, end: int, escaped: bool) -> Iterator[Piece]:
        start, line = self._position, self._line
        starts_line = not self._data[max(start - 1, 0) : start].strip(b"\r\n")
        raw = self._take(end)
        if name == "InlineMath" and self._data[end : end + 1].isdigit():  # Two prices, as in `US$5 or US$9`.
            name, text = "Text", _LINE_PREFIX.sub("", raw)
        if name == "InlineHtml":
            yield from self._tags.read(raw, _LINE_PREFIX.sub(_blanked, raw) if raw != text else raw, line)
        elif name in _ATOMS:
            kind = Kind.POINT if _ATOMS[name] is Kind.KEPT and not text.strip() else _ATOMS[name]
            yield Piece(kind, raw, text if kind is Kind.KEPT else "")
        elif name == "HardBreak":
            yield Piece(Kind.WALL, raw)
        elif not self._tags.in_prose:
            yield Piece(Kind.KEPT, raw, text or " ")
        elif name == "SoftBreak":
            yield Piece(Kind.TEXT, raw, " ", escape=_escape)
        elif starts_line and raw.startswith(": ") and raw == text:  # A definition, below its term.
            yield Piece(Kind.WALL, raw[:2])
            yield from text_pieces(raw[2:], text[2:], _escape)
        else:
            if escaped:
                yield Piece(Kind.TEXT, raw[:2], text[:1], escape=_escape)
            yield from text_pieces(raw[2 * escaped :], text[escaped:], _escape)


@dataclass(slots=True, eq=False)
class _LabelEnd(Piece):
    """Ends a link whose text is also its label, which must be spelled out once the text changes."""

    label: str = ""


def _with_extensions(pieces: list[Piece], source: str) -> list[Piece]:
    """What the parser does not know, and took for prose, becomes one piece."""
    if not (found := list(_EXTENSION.finditer(source))):
        return pieces
    index = {start: at for at, start in enumerate(accumulate((len(piece.raw) for piece in pieces), initial=0))}
    merged, done = [], 0
    for match in found:
        first, last = (index.get(place) for place in match.span(match.lastgroup or 0))
        if first is None or last is None or any(piece.name in ("a", "img") for piece in pieces[first:last]):
            continue
        whole = Piece(Kind.WALL, match["line"]) if match["line"] else Piece(Kind.KEPT, match[0], match[0])
        merged += [*pieces[done:first], whole]
        done = last
    return merged + pieces[done:]


def _blanked(prefix: re.Match[str]) -> str:
    """A last `>` with nothing after it ends the tag."""
    return " " * (len(prefix[0]) - 1) + (prefix[0][-1] if prefix.end() == len(prefix.string) else " ")


def _label_key(label: str) -> str:
    return " ".join(label.replace(">", " ").split()).casefold()


def _escape(text: str, spellings: Mapping[str, str]) -> str:
    """As the source spelled each character, which leaves addresses and placeholders alone. `_written` checks it."""
    return text.translate(str.maketrans({"|": r"\|", **spellings}))


def _escape_fully(text: str) -> str:
    return _ANY_MARKUP.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", text)


def _escape_title(quote: str, text: str, spellings: Mapping[str, str]) -> str:
    return re.sub(rf"[\\&|{quote}]", r"\\\g<0>", text)


def _written(leaf: _Leaf, labels: set[str], translate: Translate) -> str:
    """The plainest spelling that a parser reads as the same text and markup."""
    written = spell(leaf.pieces)
    if written == leaf.source or not leaf.frame:
        return written
    pieces = list(_flat(leaf.pieces))
    _spell_out_labels(pieces)
    wanted = _outline(pieces)
    for _ in _spellings(pieces, leaf.after_definition):
        if _outline(_read_back(pieces, leaf.frame, labels)) == wanted:
            return "".join(piece.raw for piece in pieces)
    translate.warn(leaf.line, "left as it is: its translation cannot be written with the same markup")
    return leaf.source


def _flat(pieces: Iterable[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        if piece.parts and piece.parts[0].kind is Kind.OPEN:
            yield from _flat(piece.parts)
        else:
            piece.raw = spell([piece])
            yield piece


def _spell_out_labels(pieces: list[Piece]) -> None:
    starts = []
    for index, piece in enumerate(pieces):
        if piece.kind is Kind.OPEN and piece.raw.endswith("["):
            starts.append(index + 1)
        elif piece.kind is Kind.CLOSE and piece.name in ("a", "img") and not piece.raw.startswith("<"):
            start = starts.pop()
            if isinstance(piece, _LabelEnd) and _label_key(spell(pieces[start:index])) != _label_key(piece.label):
                piece.raw = f"][{piece.label}]"


def _spellings(pieces: list[Piece], after_definition: bool) -> Iterator[None]:
    """Each step changes the pieces to a safer spelling."""
    first = pieces[0]
    if not (_MARKUP_IN_CONTEXT.match(first.text) or (after_definition and first.text.startswith(tuple("\"'(")))):
        yield
    for piece in pieces:
        if piece.kind is Kind.TEXT and piece.text.strip():
            piece.raw = _escape_fully(piece.text)
    yield
    for piece in pieces:  # Whether `*` marks emphasis depends on its neighbours, but a tag always does.
        if piece.name in _EMPHASES.values() and not piece.raw.startswith("<"):
            piece.raw = f"<{piece.name}>" if piece.kind is Kind.OPEN else f"</{piece.name}>"
    yield
    first.raw = f"&#32;{first.raw}"  # A comment that came to stand first would start a block of HTML.
    yield


def _read_back(pieces: list[Piece], frame: str, labels: set[str]) -> Iterator[Piece]:
    own = (piece for piece in pieces if piece.text or piece.kind not in (Kind.TEXT, Kind.KEPT))
    content = "".join(_LINE_PREFIX.sub("", piece.raw) for piece in own)
    used = {label for label in re.findall(_LABEL, content) if _label_key(label) in labels}
    definitions = "".join(f"\n\n[{label}]: #" for label in used)
    before, after = frame.split("{}")
    leaves = _Reader(before + content + after + definitions, 1, html.Reader("", "", lambda *_: None)).leaves()
    if next(leaves).source == before and (leaf := next(leaves, None)) and leaf.source == content and leaf.frame:
        yield from _flat(leaf.pieces)


def _outline(pieces: Iterable[Piece]) -> list[str]:
    """Each character that is not a space, and each piece of markup."""
    outline: list[str] = []
    for piece in pieces:
        if piece.kind is Kind.TEXT:
            outline += "".join(piece.text.split())
        elif piece.kind is not Kind.KEPT or piece.text.strip():
            outline.append(f"{piece.kind.name} {piece.name}")
    return outline
