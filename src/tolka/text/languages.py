"""Language codes, and the choice among a model's routes."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tolka.config.manifest import Language, Route
from tolka.errors import TolkaError


class Direction(NamedTuple):
    source: Language
    target: Language


UNSTATED = Direction(Language("und"), Language("und"))


@functools.lru_cache(maxsize=1024)
def base_language(code: str) -> str:
    """`zh` for `zh-TW`, `ZH` or `zho_Hans`."""
    primary = _subtags(code)[0]
    return _language_and_script(primary)[0] if len(primary) == 3 and code != UNSTATED.source.code else primary


def spaces_between_sentences(code: str) -> bool:
    return base_language(code) not in ("zh", "yue", "ja")


def check_language_code(code: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,34}", code):
        raise TolkaError(f"{code!r} is not a language code; use one like de, zh or pt-BR")


def describe_routes(routes: Sequence[Route]) -> str:
    def describe(route: Route) -> str:
        sources, targets = (", ".join(each.code for each in side) for side in (route.sources, route.targets))
        return f"any pair of {sources}" if sources == targets and len(route.sources) > 1 else f"{sources} to {targets}"

    return "; ".join(map(describe, routes))


def choose_direction(routes: Sequence[Route], source: str | None, target: str | None) -> Direction:
    """The one direction that fits. Either language may be None if that leaves no doubt."""
    if not routes:
        if source is not None or target is not None:
            raise TolkaError("the model does not name its languages: leave out --from and --to (source= and target=)")
        return UNSTATED
    fitting = [
        Direction(one, other)
        for route in routes
        for one in _closest(source, route.sources, _covers)
        for other in _closest(target, route.targets)
    ]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        option = "--from (source=)" if len({each.source for each in fitting}) > 1 else "--to (target=)"
        raise TolkaError(f"choose one language with {option}; the model has {describe_routes(routes)}")
    asked = "".join(f" {word} {code!r}" for word, code in (("from", source), ("to", target)) if code is not None)
    raise TolkaError(f"the model cannot translate{asked}; it has {describe_routes(routes)}")


def _closest(asked: str | None, offered: Sequence[Language], *last: Callable[[str, str], bool]) -> Sequence[Language]:
    """Those that pass the strictest test that any passes."""
    if asked is None:
        return offered
    for test in (_same_code, _same_language_and_script, _same_stem, *last):
        if found := [each for each in offered if test(asked, each.code)]:
            return found
    return []


def _subtags(code: str) -> list[str]:
    return re.split("[-_]", code.lower())


def _same_code(one: str, other: str) -> bool:
    return _subtags(one) == _subtags(other)


def _same_language_and_script(one: str, other: str) -> bool:
    """`de` and `deu_Latn`; `zh-TW` and `zho_Hant`."""
    if len(one) == len(other) == 2 and not {one, other} & {"no", "tl", "iw", "in"}:  # Spares an import at start-up.
        return False
    return _language_and_script(one) == _language_and_script(other)


def _same_stem(one: str, other: str) -> bool:
    """`zh-TW` and `zh`, but not `zh-TW` and `zh-CN`."""
    return all(mine == theirs for mine, theirs in zip(_subtags(one), _subtags(other), strict=False))


def _covers(asked: str, offered: str) -> bool:
    """OPUS-MT names some sources by a group, such as `ROMANCE`, `gem` or `mul`, and does not list its members."""
    from langcodes import registry_parser, tag_is_valid

    groups = (entry["Subtag"] for entry in registry_parser.parse_registry() if entry.get("Scope") in _GROUP_SCOPES)
    return ((len(offered) > 3 and offered.isupper()) or offered in groups) and tag_is_valid(asked)


_GROUP_SCOPES = ("collection", "special")


@functools.lru_cache(maxsize=1024)
def _language_and_script(code: str) -> tuple[str, str | None]:
    import langcodes.tag_parser

    try:
        likeliest = langcodes.Language.get(code).prefer_macrolanguage().maximize()
    except langcodes.tag_parser.LanguageTagError:
        return code, None
    return {"no": "nb"}.get(str(likeliest.language), str(likeliest.language)), likeliest.script
