"""HTML pages and fragments. An element that HTML does not know counts as inline, as it does in a browser."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

from turbohtml import Token, TokenType, tokenize

from tolka.documents.contract import MAX_DEPTH, Translate
from tolka.documents.passages import Block, Kind, Piece, sealed, spell, text_pieces, too_deep, translate_blocks
from tolka.text.languages import base_language


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_VOID = _names("area base br col embed hr img input link meta param source track wbr")
_BLOCKS = _names(
    """address area article aside base blockquote body br button caption center col colgroup datalist dd details dialog
    dir div dl dt fieldset figcaption figure footer form frame frameset h1 h2 h3 h4 h5 h6 head header hgroup hr html
    iframe legend li link listing main menu meta nav noembed noframes noscript ol optgroup option p plaintext pre
    script search section select style summary table tbody td template textarea tfoot th thead title tr ul xmp"""
)
_RAW = _names("iframe noembed noframes plaintext script style textarea xmp")  # They hold no elements.
_CODE = _RAW | _names("code kbd listing math pre rp rt samp svg tt var")
# The open elements that each start tag ends, since their end tags may be left out.
_ENDS = {
    **dict.fromkeys(_BLOCKS - _VOID - _RAW - _names("button select template noscript") | {"hr"}, _names("p")),
    **dict.fromkeys(["dd", "dt"], _names("p dd dt")),
    **dict.fromkeys(["td", "th"], _names("p td th")),
    **dict.fromkeys(["rp", "rt"], _names("rp rt")),
    **dict.fromkeys(["tbody", "tfoot", "thead"], _names("p td th tr tbody thead tfoot caption colgroup")),
    "tr": _names("p td th tr caption colgroup"),
    "li": _names("p li"),
    "option": _names("option"),
    "optgroup": _names("option optgroup"),
    "body": _names("head"),
    "a": _names("a"),
}
_CONTAINERS = _BLOCKS - _names("p dd dt li td th tr option")
_PROSE_ATTRIBUTES = _names("alt title placeholder aria-label aria-description aria-placeholder aria-roledescription")
_LANG = _names("lang xml:lang")
_PROSE_META = _names(
    "description keywords og:title og:description og:image:alt twitter:title twitter:description twitter:image:alt"
)
_RIGHT_TO_LEFT = _names("Adlm Arab Hebr Mand Nkoo Rohg Samr Syrc Thaa")
_ICON_CLASS = re.compile(r"(?<!\S)material-(?:icons|symbols)")  # Their fonts draw a word such as `home` as a picture.

# What the tokenizer would misread. It takes all for text up to the end tag of `noscript`, or of XHTML's `<script/>`.
_SERVER_CODE = re.compile(r"(<\?(?:php|=)(?:(?!<\?).)*?\?>|<%(?:(?!<%).)*?%>)", re.DOTALL | re.IGNORECASE)
_NOSCRIPT = re.compile(r"(</?)noscript(?=[\s/>])", re.IGNORECASE)
_EMPTY_RAW = re.compile(
    r"<(iframe|script|style|textarea|title)(?=[\s/][^<>]*+(?<=/)>(?!(?:(?!<\1).)*?</\1))", re.DOTALL | re.IGNORECASE
)
_PRINTS_VALUE = re.compile(r"<[?%]=|<%-\s|<\?php\s++echo\b", re.IGNORECASE)

# The tokenizer gives attributes' values but not their places. This is the standard's grammar for one of them.
_ATTRIBUTE = re.compile(r"""([^\s/>][^\s/>=]*+)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s>]*+)))?""", re.ASCII)
_LOOKS_LIKE_MARKUP = re.compile(r"&(?![ &])|<(?![ =])")
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def translate(text: str, translate: Translate) -> str:
    reader = Reader(translate.source, translate.target, translate.warn)
    reader.survey(text)
    return "".join(spell(block.pieces) for block in translate_blocks(_blocks(reader.read(text, text, 1)), translate))


def _blocks(pieces: Iterable[Piece]) -> Iterator[Block]:
    run: list[Piece] = []
    line = 1
    for piece in pieces:
        run.append(piece)
        if piece.kind is Kind.WALL:
            yield Block(sealed(run), line)
            run, line = [], line + sum(each.raw.count("\n") for each in run)
    yield Block(sealed(run), line)


class _Element(NamedTuple):
    name: str
    line: int = 0
    barred: bool = False  # By `translate="no"`, or by being in another language.
    code: bool = False
    foreign: bool = False  # In SVG or MathML, where HTML's names mean other things.


class Reader:
    """Reads a document's HTML in one stretch or in several, and knows which elements are open."""

    def __init__(self, source: str, target: str, warn: Callable[[int, str], None]) -> None:
        self._source, self._target, self._warn = _language_tag(source), _language_tag(target), warn
        self._direction = _direction(self._target)
        self._turns = self._direction not in ("", _direction(self._source))
        self._open = [_Element("")]
        self._ascii_only = False

    @property
    def in_prose(self) -> bool:
        return not (self._open[-1].barred or self._open[-1].code)

    def survey(self, text: str) -> None:
        """Before any work: refuse deep nesting, and see whether the page declares an encoding that is not ours."""
        with self.scope():
            for token in tokenize(_masked(text)):
                if token.type is TokenType.START_TAG:
                    outer = self._open[-1]
                    if self._enter(token, token.line).barred and not outer.barred and token.tag in ("html", "body"):
                        self._warn(token.line, f"<{token.tag}> asks not to be translated, so it was left as it is")
                    if token.tag == "meta" and (charset := _charset(token)):
                        self._ascii_only = not charset.startswith("utf")
                elif token.type is TokenType.END_TAG:
                    self._leave(token.tag)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Elements that are opened inside end with it."""
        depth = len(self._open)
        yield
        if unclosed := next((each for each in self._open[depth:] if each.name in _CODE), None):
            self._warn(unclosed.line, f"<{unclosed.name}> has no end tag, so what follows was left as it is")
        del self._open[depth:]

    def read(self, raw: str, text: str, line: int) -> Iterator[Piece]:
        """`text` is what HTML sees of `raw`: the same, but for any characters that are replaced by spaces."""
        masked = _masked(text)
        for token, start, end in _tokens(masked):
            spelling, element = raw[start:end], self._open[-1]
            if token is None:
                yield Piece(Kind.WALL, spelling)
            elif token.type is TokenType.START_TAG:
                yield self._start_tag(token, spelling, masked[start:end], line + token.line - 1)
            elif token.type is TokenType.END_TAG:
                self._leave(name := token.tag or "")
                yield Piece(Kind.WALL if name in _BLOCKS and not element.foreign else Kind.CLOSE, spelling, name=name)
            elif token.type not in (TokenType.TEXT, TokenType.CHARACTER_REFERENCE):
                yield Piece(Kind.POINT, spelling)
            elif masked[start:end] != text[start:end]:
                yield from self._text_with_code(spelling, text[start:end])
            else:
                yield from self._text(spelling, token.data or "")

    def _text(self, raw: str, text: str) -> Iterable[Piece]:
        return text_pieces(raw, text, self._escape) if self.in_prose else [Piece(Kind.KEPT, raw, text)]

    def _text_with_code(self, raw: str, text: str) -> Iterator[Piece]:
        """A value stands in its sentence like a word. Statements must keep their order, so they end it."""
        position = 0
        for number, part in enumerate(_SERVER_CODE.split(text)):
            spelling = raw[position : (position := position + len(part))]
            if not number % 2:
                yield from self._text(spelling, part)
            else:
                yield Piece(Kind.KEPT, spelling, part) if _PRINTS_VALUE.match(part) else Piece(Kind.WALL, spelling)

    def _start_tag(self, token: Token, raw: str, text: str, line: int) -> Piece:
        outer, element = self._open[-1], self._enter(token, line)
        if element.name in _BLOCKS and not outer.foreign:
            kind = Kind.WALL
        else:
            kind = Kind.OPEN if self._open[-1] is element else Kind.POINT
        piece = Piece(kind, raw, name=element.name)
        if element.barred or element.code:
            piece.whole = Kind.POINT if element.name in ("svg", "rp", "rt") or _is_icon(token) else Kind.KEPT
        if element.barred:
            return piece
        if element.name == "html" and token.attr("dir") is None and self._direction == "rtl":
            piece.raw = raw = f'{raw[:5]} dir="rtl"{raw[5:]}'
            text = f'{text[:5]} dir="rtl"{text[5:]}'
        if token.attrs:
            piece.parts = self._attributes(token, raw, text)
        return piece

    def _enter(self, token: Token, line: int) -> _Element:
        name = token.tag or ""
        for depth in range(len(self._open) - 1, 0, -1) if name in _ENDS and not self._open[-1].foreign else ():
            if self._open[depth].name in _ENDS[name]:
                del self._open[depth:]
            elif self._open[depth].name in _CONTAINERS:
                break
        _, _, barred, code, foreign = self._open[-1]
        if token.attrs:
            code = code or _is_icon(token)
            language = token.attr("lang") or token.attr("xml:lang")
            wish = (token.attr("translate", "inherit") or "yes").lower()
            if wish == "no" or "notranslate" in (token.attr("class") or "").split():
                barred = True
            elif wish == "yes":
                barred = False
            elif language and self._source and name not in ("html", "body"):
                barred = barred or base_language(language) != base_language(self._source)
        element = _Element(name, line, barred, code or name in _CODE, foreign or name in ("svg", "math"))
        if name not in _VOID and (not token.self_closing or (name in _RAW and not foreign)):
            self._open.append(element)
            if len(self._open) - 1 > MAX_DEPTH:
                raise too_deep(line)
        return element

    def _leave(self, name: str | None) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].name == name:
                del self._open[depth:]
                return

    def _attributes(self, token: Token, raw: str, text: str) -> list[Piece]:
        """The tag in parts, if it holds prose or names a language or its direction."""
        wanted = {name for name, value in token.attrs or () if value and (name in _LANG or _is_prose(token, name))}
        turned = self._turns and self.in_prose and token.tag in _BLOCKS
        if turned and (token.attr("dir") or "").lower() in {"ltr", "rtl"} - {self._direction}:
            wanted.add("dir")
        parts, position = [], 0
        for match in _ATTRIBUTE.finditer(text, 1 + len(token.tag or "")) if wanted else ():
            if (name := match[1].lower()) not in wanted or not match.lastindex or match.lastindex == 1:
                continue
            wanted.remove(name)  # Only the first of a name counts.
            (start, end), quote = match.span(match.lastindex), ('"', "'", "")[match.lastindex - 2]
            if _masked(raw[start:end]) != raw[start:end]:  # It holds code.
                continue
            if name in _LANG:
                value = Piece(Kind.WALL, self._target or raw[start:end])
            elif name == "dir":
                value = Piece(Kind.WALL, self._direction)
            else:
                escape = partial(self._escape_value, quote, "|" in match[0])
                value = Piece(Kind.TEXT, raw[start:end], token.attr(name) or "", escape=escape)
            parts += [Piece(Kind.WALL, raw[position:start]), value]
            position = end
        return [*parts, Piece(Kind.WALL, raw[position:])] if parts else []

    def _escape(self, text: str, spellings: Mapping[str, str]) -> str:
        """A sign that the source left bare, as in a template's `a < b`, stays bare where that is safe."""
        stretches, signs = _LOOKS_LIKE_MARKUP.split(text), [*_LOOKS_LIKE_MARKUP.findall(text), ""]
        table = str.maketrans({**_ESCAPES, **spellings})
        spelled = (each.translate(table) + _ESCAPES.get(sign, "") for each, sign in zip(stretches, signs, strict=True))
        return self._encodable("".join(spelled))

    def _escape_value(self, quote: str, had_bar: bool, text: str, spellings: Mapping[str, str]) -> str:
        """A new bar would end a Markdown table's cell, but a template's `{{ name|upper }}` needs its own."""
        escapes = {**_ESCAPES, **({"'": "&#39;"} if quote == "'" else {'"': "&quot;"})}
        escapes |= {} if had_bar else {"|": "&#124;"}
        value = self._encodable(text.translate(str.maketrans(escapes)))
        return value if quote else f'"{value}"'

    def _encodable(self, text: str) -> str:
        return text.encode("ascii", "xmlcharrefreplace").decode() if self._ascii_only else text


def _masked(text: str) -> str:
    """As long as the text, with server code blanked out and troublesome tags renamed to blocks that are read well."""
    text = _SERVER_CODE.sub(lambda match: "_" * len(match[0]), text)
    text = _NOSCRIPT.sub(r"\1button  ", text)
    return _EMPTY_RAW.sub(lambda match: "<area".ljust(len(match[0])), text)


def _tokens(text: str) -> Iterator[tuple[Token | None, int, int]]:
    """Each token with its start and end. What the tokenizer drops, such as an unfinished tag, has no token."""
    text = text.replace("\r", " ")  # The tokenizer would shorten CRLF.
    position = 0
    for (token, start), (_, following) in pairwise(_starts(text)):
        assert token
        content = token.source or token.data or ""
        end = start + len(content) if text.startswith(content, start) else following
        if position < start:
            yield None, position, start
        yield token, start, (position := end)
    if position < len(text):
        yield None, position, len(text)


def _starts(text: str) -> Iterator[tuple[Token | None, int]]:
    line, line_start = 1, 0
    for token in tokenize(text, resolve_references=False, capture_source=True):
        for _ in range(token.line - line):
            line_start = text.index("\n", line_start) + 1
        line = token.line
        yield token, line_start + token.col
    yield None, len(text)


def _is_prose(token: Token, attribute: str) -> bool:
    match token.tag, attribute:
        case "meta", "content":
            return (token.attr("name") or token.attr("property") or "").lower() in _PROSE_META
        case "input", "value":  # With a name, the value is also what the form sends.
            return (token.attr("type") or "").lower() in ("button", "reset", "submit") and not token.attr("name")
        case ("option" | "optgroup" | "track", "label") | ("th", "abbr"):
            return True
    return attribute in _PROSE_ATTRIBUTES and token.tag not in ("link", "style")


def _is_icon(token: Token) -> bool:
    return _ICON_CLASS.search(token.attr("class") or "") is not None


def _charset(meta: Token) -> str:
    declared = meta.attr("charset") or (meta.attr("content") or "").lower().partition("charset=")[2]
    return declared.strip(" \"'").lower()


@lru_cache(64)
def _language_tag(code: str) -> str:
    """As HTML names a language: `de` for a model's `deu_Latn`. Empty for a code that names none."""
    from langcodes import standardize_tag, tag_is_valid

    code = code.removesuffix("_XX")
    return standardize_tag(code) if tag_is_valid(code) and code != "und" else ""


@lru_cache(64)
def _direction(tag: str) -> str:
    from langcodes import Language

    return tag and ("rtl" if Language.get(tag).maximize().script in _RIGHT_TO_LEFT else "ltr")
