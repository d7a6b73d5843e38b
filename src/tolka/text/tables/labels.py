"""Finding the source and the target among the names of columns, keys or language variants."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tolka.config.manifest import Language
from tolka.text.languages import base_language, closest_languages

_ROLES = {
    **dict.fromkeys(("source", "src", "original", "input", "msgid"), "source"),
    **dict.fromkeys(("target", "tgt", "trg", "translation", "translated", "reference", "output", "msgstr"), "target"),
}
_FILLERS = ("text", "sentence", "sentences", "segment", "string", "phrase", "term", "terms", "word")
_COUNTERS = ("id", "no", "nr")  # Also Indonesian, Norwegian and Ndebele.
_CODE = re.compile(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?", re.IGNORECASE)
_REGION = re.compile(r"[-_]([a-z]{2}|\d{3})$")


class Label(NamedTuple):
    language: str | None = None
    role: str | None = None


def read_label(name: str, source: str | None, target: str | None) -> Label:
    """What `de`, `de-AT`, `German`, `Deutsch`, `text_de`, `Target` or `target (de)` says of its column."""
    asked = tuple(code for code in (source, target) if code)
    name = name.strip()
    if language := _language(name, asked):
        return Label(language)
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    roles = [_ROLES[word] for word in words if word in _ROLES]
    rest = [word for word in words if word not in _ROLES and word not in _FILLERS]
    if not rest:
        return Label(role=roles[0] if roles else "source" if words in (["text"], ["term"], ["word"]) else None)
    bracketed = re.fullmatch(r"(.+?) *\((.+)\)", name)
    trimmed = ("-".join(rest), " ".join(rest)) if rest != words else ()
    for candidate in (*trimmed, *(bracketed.groups()[::-1] if bracketed else ())):
        if language := _language(candidate, asked):
            return Label(language, roles[0] if roles else None)
    return Label()


def choose_sides(labels: Sequence[Label], source: str | None, target: str | None) -> tuple[int, int] | None:
    """The places of the source and the target: by language, else by role, else the only other language."""
    sides = [_find(labels, source, "source"), _find(labels, target, "target")]
    for side, code in enumerate((source, target)):
        if not sides[side] and code is None and sides[1 - side]:
            sides[side] = [at for at, label in enumerate(labels) if label.language and at not in sides[1 - side]]
    if len(sides[0]) == len(sides[1]) == 1 and sides[0] != sides[1]:
        return sides[0][0], sides[1][0]
    return None


def describe_mismatch(names: Sequence[str], source: str | None, target: str | None) -> str:
    found = ", ".join(name.strip()[:30] for name in names[:12] if name.strip()) or "nothing"
    if source and target:
        return f"{found}, not one each of {source} and {target} (or source and target)"
    return f"{found}; name the two languages with --from and --to"


def fitting(code: str, offered: Sequence[str]) -> list[str]:
    """Those that stand for the language asked for: `EN-US` for `en`, but not for `en-GB`."""
    region = _REGION.findall(code.lower())
    allowed = [each for each in offered if not region or _REGION.findall(each.lower()) in ([], region)]
    return [each.code for each in closest_languages(code, [Language(each) for each in allowed])]


def _find(labels: Sequence[Label], code: str | None, role: str) -> list[int]:
    languages = fitting(code, [label.language for label in labels if label.language]) if code else []
    by_language = [at for at, label in enumerate(labels) if label.language in languages]
    by_role = [at for at, label in enumerate(labels) if label.role == role and not (code and label.language)]
    return [at for at in by_language if labels[at].role == role] or by_language or by_role


def _language(name: str, asked: tuple[str, ...]) -> str | None:
    if name.lower() in map(str.lower, asked):
        return name
    if len(name) > 40 or name.lower() in _ROLES:  # `src` is also a code for Sardinian.
        return None
    if _CODE.fullmatch(name):
        base = base_language(name)
        # Many short words are some language's code: `It` and `Es`, `the` and `der`.
        likely = len(base) == 2 and not name.istitle() and name.lower() not in _COUNTERS
        if base in map(base_language, asked) or (likely and base in _names(()).values()):
            return name
    return _names(asked).get(name.casefold())


@functools.lru_cache(maxsize=16)
def _names(asked: tuple[str, ...]) -> dict[str, str]:
    """Languages' codes by their names in English and in the languages asked for."""
    from babel import Locale, localedata

    bases = [base_language(code) for code in asked]
    return {
        name.casefold(): code
        for spoken in filter(localedata.exists, (*bases, "en"))
        for code, name in Locale(spoken).languages.items()
        if len(code.split("_")[0]) == 2 or code in bases
    }
