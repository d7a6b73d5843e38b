"""The directives of the format strings that a gettext flag, such as `c-format`, announces."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

_PRINTF = (
    r"%(?:[0-9]++\$|\([^()\n]{0,200}+\)|<\w{1,200}+>(?!\s))?+[-+ #0'I]{0,8}+(?:\*(?:[0-9]++\$)?+|[0-9]*+)"
    r"(?:\.(?:\*(?:[0-9]++\$)?+|[0-9]*+))?+(?:(?:hh|ll|[hlLqjzt])?[a-zA-Z@%]|<PRI\w{1,20}>)"
)
_BRACES = r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*+\})*+\}"


class _Kind(NamedTuple):
    directive: str
    escapes: dict[str, str]  # How to write a character that would otherwise start one.
    before: str = ""  # A pattern for what must follow the character for that to happen.


_PERCENT = {"%": "%%"}
_C = _Kind(rf"%<PRI\w{{1,20}}>|{_PRINTF}", _PERCENT)
_NUMBERED = _Kind(r"%L?(?:[0-9]{1,2}|n)", {"%": "％"}, "L?[0-9n]")
_DOUBLED_BRACES = _Kind(_BRACES, {"{": "{{", "}": "}}"})
_TILDE = _Kind(r"~[-+0-9,:@#vV]{0,20}+.", {"~": "~~"})
_KINDS = {
    "boost": _Kind(rf"%[0-9]++%|%\|[^|%]*+\||{_PRINTF}", _PERCENT),
    "c++": _DOUBLED_BRACES,
    "csharp": _DOUBLED_BRACES,
    "gcc-internal": _Kind(rf"%[<>']|%q[+#]?l*+[a-zA-Z]|{_PRINTF}", _PERCENT),
    "java": _Kind(r"\{(?:[^{}]|\{[^{}]*+\})*+\}|'[{}]++'", {"'": "''", "{": "'{'", "}": "'}'"}),
    "kde": _NUMBERED,
    "lisp": _TILDE,
    "object-pascal": _Kind(rf"%[0-9]++:-?[0-9.*]*+[a-zA-Z]|{_PRINTF}", _PERCENT),
    "perl-brace": _Kind(r"\{\w++\}", {"{": "(", "}": ")"}),
    "python-brace": _DOUBLED_BRACES,
    "qt": _NUMBERED,
    "qt-plural": _NUMBERED,
    "ruby": _Kind(rf"%\{{\w++\}}|{_PRINTF}", _PERCENT),
    "rust": _DOUBLED_BRACES,
    "scheme": _TILDE,
    "sh": _Kind(r"\$[a-zA-Z_][a-zA-Z0-9_]*+", {"$": "＄"}),
    "smalltalk": _Kind(r"%[1-9%]", _PERCENT),
    "ycp": _Kind(r"%[1-9%]", _PERCENT),
}
_ENTITY = r"&(?:[a-zA-Z][a-zA-Z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});"
_CONTROL = r"\x1b\[[0-9;]{0,40}[a-zA-Z]|[\x00-\x08\x0e-\x1f]"
_BY_POSITION = re.compile(r"%(?![0-9]++[$%:]|[({]|<(?!PRI)|L?[0-9]++$|%$)|\{[!:}]|~")
ANY_DIRECTIVE = re.compile(rf"{_PRINTF}|%L?[0-9]|{_BRACES}|\$\w++")


class Syntax(NamedTuple):
    kept: re.Pattern[str]  # Directives, and what is not prose under any flag.
    special: re.Pattern[str]
    escapes: dict[str, str]
    doubles_quotes: bool

    def escape(self, prose: str) -> str:
        return self.special.sub(lambda found: self.escapes[found[0]], prose)

    def mask(self, text: str) -> str:
        """The text with signs in place of what is kept, so that nothing takes that for words or space."""
        return self.kept.sub(lambda found: "%" * len(found[0]), text)


def syntax_of(flags: Iterable[str]) -> Syntax:
    """Most languages follow C, so that stands for those that are not listed."""
    names = {flag.removesuffix("-format").removeprefix("possible-") for flag in flags if flag.endswith("-format")}
    return _syntax(frozenset(name if name in _KINDS else "c" for name in names if not name.startswith("no-")))


def takes_next_argument(directive: str) -> bool:
    """`%s` and `{}` do, so their order is their meaning."""
    return _BY_POSITION.match(directive) is not None


@functools.lru_cache(maxsize=64)
def _syntax(names: frozenset[str]) -> Syntax:
    kinds = [_KINDS.get(name, _C) for name in sorted(names)]
    # JavaScript's ${name} is often flagged as Python's {name}.
    directives = [r"\$\{\w++\}", *(kind.directive for kind in kinds), _ENTITY, _CONTROL]
    escapes = {character: escape for kind in kinds for character, escape in kind.escapes.items()}
    special = "|".join(f"[{''.join(kind.escapes)}](?={kind.before})" for kind in kinds) or "(?!)"
    return Syntax(re.compile("|".join(directives)), re.compile(special), escapes, "java" in names)
