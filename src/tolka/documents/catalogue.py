"""Reading gettext catalogues with Babel's parser, and finding each entry's lines so that the rest can stay as it is."""

import gettext
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from babel.messages import Catalog, Message
from babel.messages.pofile import PoFileError, PoFileParser

from tolka.errors import TolkaError

MAX_PLURAL_FORMS = 16
_SEVERAL = 5  # A count that takes the general plural in languages that have more than one.
_OUT_OF_ORDER = "not a valid PO file: an entry's parts are missing or out of order"
_CHARSET = re.compile(rb'Content-Type: [^"\n]{0,40}charset=((?:ISO|KOI8|CP|WINDOWS|EUC|GB|BIG5|SHIFT|TIS)[\w-]*)', re.I)
_LINE = re.compile(r'(msgctxt|msgid_plural|msgid|msgstr(?:\[[0-9]{1,2}\])?|)\s*+("[^"\\]*+(?:\\.[^"\\]*+)*+")')
_LETTERS = {"#,": ",", "#|": "|", "#~": "~", '"': "+", "msgctxt": "c", "msgid_": "p", "msgid": "i"}
_LETTERS |= {"msgstr[": "n", "msgstr": "s"}
_START = re.compile("|".join(map(re.escape, _LETTERS)))
_OUTLINE = re.compile(  # Flags before an obsolete entry are its own.
    r"(?:[ ,|]*+~)*+(?P<comments>[ ,|]*+)(?:c[ +]*+)?(?P<id>i)[ +]*+(?P<plural>p[ +]*+)?"
    r"(?P<translations>(?(plural)n(?: *+[n+])*+|s(?: *+\+)*+))"
)
_END = re.compile(r"[ ,|~]*+\Z")
_ESCAPE = re.compile(r"(?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{1,2})++|\\.")
_ESCAPES = str.maketrans({**{chr(code): f"\\{code:03o}" for code in range(32)}, "\\": r"\\", '"': r"\""})
_ESCAPES |= str.maketrans(dict(zip("\a\b\f\n\r\t\v", (f"\\{letter}" for letter in "abfnrtv"), strict=True)))


class Entry(NamedTuple):
    """Lines are counted from 0."""

    originals: tuple[str, ...]  # The singular, and the plural if there is one.
    translations: tuple[str, ...]
    context: str | None
    flags: tuple[str, ...]
    line: int  # Of `msgid`.
    flags_line: int  # The one that has the flags, or that they would go before.
    translation_lines: range

    @property
    def is_header(self) -> bool:
        return self.originals == ("",) and self.context is None


class PluralRule(NamedTuple):
    forms: int
    form_of: Callable[[int], int]

    @property
    def singular(self) -> int:
        """In Arabic the first form is for zero."""
        return self.form_of(1)

    @property
    def plural(self) -> int:
        return self.form_of(_SEVERAL)


def encoding_of(content: bytes) -> str:
    """The charset that the header names."""
    found = _CHARSET.search(content, 0, 2**16)
    try:
        return found[1].decode() if found and b" ".decode(found[1].decode()) else "UTF-8"
    except LookupError as error:
        raise TolkaError(f"the catalogue's header names an {error}; save it as UTF-8") from error


def read_entries(lines: Sequence[str]) -> list[Entry]:
    """All but the obsolete ones."""
    collector, checked = _Collector(), [_for_parser(line, number) for number, line in enumerate(lines, 1)]
    outlines = list(_outlines(lines))
    try:
        PoFileParser(collector, abort_invalid=True).parse(checked)
    except PoFileError as error:
        raise TolkaError(f"line {error.lineno + 1}: {_OUT_OF_ORDER}") from error
    return [_entry(message, outline, lines) for message, outline in zip(collector.found, outlines, strict=True)]


def header_fields(entries: Sequence[Entry]) -> dict[str, str]:
    """By their names in lower case."""
    header = next((entry.translations[0] for entry in entries if entry.is_header), "")
    return {
        name.strip().lower(): value.strip() for name, _, value in (each.partition(":") for each in header.split("\n"))
    }


def plural_rule(field: str) -> PluralRule | None:
    """None if the Plural-Forms field is empty, or as a template has it."""
    forms, formula = re.search(r"\bnplurals *= *([0-9]{1,9})", field), re.search(r"\bplural *=([^;]+)", field)
    if not formula or "EXPRESSION" in formula[1]:
        return None
    try:
        form_of = gettext.c2py(formula[1])
        chosen = {form_of(count) for count in range(200)}
        rule = PluralRule(int(forms[1]) if forms else max(chosen) + 1, form_of)
        if 0 <= min(chosen) <= max(chosen) < rule.forms <= MAX_PLURAL_FORMS:
            return rule
    except (ValueError, ZeroDivisionError):
        pass
    raise TolkaError(f"not a valid PO file: its Plural-Forms, {field[:80]!r}, choose no form for some counts")


def field_lines(keyword: str, text: str) -> list[str]:
    """`msgstr "text"`, with a line for each of the text's."""
    strings = [f'"{line.translate(_ESCAPES)}"' for line in re.findall(r"[^\n]*\n|[^\n]+", text)] or ['""']
    return [f"{keyword} {strings[0]}"] if len(strings) == 1 else [f'{keyword} ""', *strings]


class _Collector(Catalog):
    """A real catalogue would merge duplicates, rewrite the header and guess flags."""

    num_plurals = MAX_PLURAL_FORMS

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[Any, Any, str | None]] = []

    def __setitem__(self, id: Any, message: Message) -> None:
        self.found.append((id, message.string, message.context))


def _for_parser(line: str, number: int) -> str:
    """Babel would accept a broken string, and misread escapes by number."""
    line = line.strip()
    if "\r" in line:
        raise TolkaError(f"line {number}: a carriage return alone ends a line; save the file with LF or CRLF line ends")
    if not line or line[0] == "#":
        return ""
    if not (found := _LINE.fullmatch(line)):
        raise TolkaError(f"line {number}: not a valid PO file: {line[:40]!r} is no comment, field or quoted string")
    try:
        return f"{found[1]} {_ESCAPE.sub(_spell_out, found[2])}"
    except UnicodeError as error:
        raise TolkaError(f"line {number}: the escaped bytes are not UTF-8 text") from error


def _spell_out(escape: re.Match[str]) -> str:
    if escape[0][1] not in "01234567x":
        return escape[0]
    text = escape[0].encode().decode("unicode_escape").encode("latin-1").decode()
    return text.replace("\\", r"\\").replace('"', r"\"")


def _outlines(lines: Sequence[str]) -> Iterator[re.Match[str]]:
    """Each entry's place, in a string that has a letter for each line."""
    starts = (_START.match(line.lstrip()) for line in lines)
    outline = "".join(_LETTERS[start[0]] if start else " " for start in starts)
    position = 0
    while not _END.match(outline, position):
        if not (found := _OUTLINE.match(outline, position)):
            line = len(outline) - len(outline[position:].lstrip(" ,|~"))
            raise TolkaError(f"line {line + 1}: {_OUT_OF_ORDER}")
        yield found
        position = found.end()


def _entry(message: tuple[Any, Any, str | None], outline: re.Match[str], lines: Sequence[str]) -> Entry:
    originals, translations, context = message
    if isinstance(originals, tuple):
        translations = translations[: max((at + 1 for at, form in enumerate(translations) if form), default=1)]
    else:
        originals, translations = (originals,), (translations,)
    comments = range(*outline.span("comments"))
    flag_lines = [at for at in comments if outline.string[at] == ","]
    flags = tuple(flag for at in flag_lines for flag in lines[at].replace(",", " ").split()[1:])
    previous = next((at for at in comments if outline.string[at] == "|"), comments.stop)
    places = range(*outline.span("translations"))
    return Entry(
        originals, translations, context, flags, outline.start("id"), max(flag_lines, default=previous), places
    )
