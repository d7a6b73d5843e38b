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
    collector = _Collector()
    try:
        PoFileParser(collector, abort_invalid=True).parse(map(_for_parser, lines, range(1, len(lines) + 1)))
    except (PoFileError, IndexError) as error:
        line = f"line {error.lineno + 1}: " if isinstance(error, PoFileError) else ""
        raise TolkaError(f"{line}{_OUT_OF_ORDER}") from error
    return list(_locate(collector.found, lines))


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
        self.found: list[tuple[Any, Any, str | None, int]] = []

    def __setitem__(self, id: Any, message: Message) -> None:
        self.found.append((id, message.string, message.context, (message.lineno or 1) - 1))


def _for_parser(line: str, number: int) -> str:
    """Babel would accept a broken string, and misread escapes by number."""
    line = line.strip()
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


def _locate(found: list[tuple[Any, Any, str | None, int]], lines: Sequence[str]) -> Iterator[Entry]:
    end = 0
    for original, translation, context, line in found:
        flags: list[str] = []
        flags_line = None
        for at in range(end, line + 1):
            text = lines[at].lstrip()
            if text.startswith("#~"):  # What came before belongs to an obsolete entry.
                flags, flags_line = [], None
            elif text.startswith("#,"):
                flags += text[2:].replace(",", " ").split()
                flags_line = at
            elif flags_line is None and text.startswith(("#|", "msg")):
                flags_line = at
        start = next(at for at in range(line, len(lines)) if lines[at].lstrip().startswith("msgstr"))
        keywords = []
        for at in range(start, len(lines)):
            text = lines[at].lstrip()
            if text.startswith("msgstr"):
                keywords.append(text.partition('"')[0].rstrip())
            if text.startswith(("msgstr", '"')):
                end = at + 1
            elif text.startswith("msg"):
                break
        plural = isinstance(original, tuple)
        if plural:
            translation = translation[: max((at + 1 for at, form in enumerate(translation) if form), default=1)]
        expected = [f"msgstr[{form}]" for form in range(len(keywords))] if plural else ["msgstr"]
        if keywords != expected or (plural and len(original) > 2):
            raise TolkaError(f"line {line + 1}: {_OUT_OF_ORDER}")
        originals, translations = (original, translation) if plural else ((original,), (translation,))
        yield Entry(originals, translations, context, tuple(flags), line, flags_line or 0, range(start, end))
