"""Language codes, and the choice among a model's routes."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tolka.config.manifest import Language, Route
from tolka.errors import TolkaError


class Direction(NamedTuple):
    source: Language
    target: Language


class _Locale(NamedTuple):
    language: str
    script: str | None = None
    region: str | None = None


_GROUP_SCOPES = ("collection", "special")
_SYNONYMS = {"no": "nb", "Hang": "Kore"}  # NLLB names Korean's script by its alphabet alone.

UNSTATED = Direction(Language("und"), Language("und"))


@functools.lru_cache(maxsize=1024)
def base_language(code: str) -> str:
    """`zh` for `zh-TW`, `ZH` or `zho_Hans`."""
    primary = _subtags(code)[0]
    return _likeliest(primary).language if len(primary) == 3 and code != UNSTATED.source.code else primary


def spaces_between_sentences(code: str) -> bool:
    return base_language(code) not in ("zh", "yue", "ja")


def check_language_code(code: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,34}", code):
        raise TolkaError(f"{code!r} is not a language code; use one like de, zh or pt-BR")


def english_name(code: str) -> str:
    """`German` for `de`, and `Portuguese (pt-BR)` for `pt-BR`. A code that names no language stands for itself."""
    if not (entry := _registry().get(base_language(code))):
        return code
    name = str(entry["Description"][0]).split(" (")[0].removeprefix("Modern ")
    return name if len(_subtags(code)) == 1 else f"{name} ({code})"


def code_with_script(code: str) -> str:
    """`bre_Latn` for `br`, as NLLB names its languages."""
    from langcodes.data_dicts import LANGUAGE_ALPHA3

    primary = _subtags(code)[0]
    return f"{LANGUAGE_ALPHA3.get(primary, primary)}_{_likeliest(code).script or 'Zyyy'}"


def describe_routes(routes: Sequence[Route]) -> str:
    def describe(route: Route) -> str:
        sources, targets = (", ".join(each.code for each in side) for side in (route.sources, route.targets))
        return f"any pair of {sources}" if sources == targets and len(route.sources) > 1 else f"{sources} to {targets}"

    return "; ".join(map(describe, routes))


def fitting_directions(routes: Sequence[Route], source: str | None, target: str | None) -> list[Direction]:
    """Those that the codes could mean. One with these very codes leaves no doubt."""
    fitting = [
        Direction(one, other)
        for route in routes
        for one in closest_languages(source, route.sources, _covers)
        for other in closest_languages(target, route.targets)
    ]
    return [each for each in fitting if (each.source.code, each.target.code) == (source, target)][:1] or fitting


def choose_direction(routes: Sequence[Route], source: str | None, target: str | None) -> Direction:
    """The one direction that fits. Either language may be None if that leaves no doubt."""
    if not routes:
        if source is not None or target is not None:
            raise TolkaError("the model does not name its languages: leave out --from and --to (source= and target=)")
        return UNSTATED
    fitting = fitting_directions(routes, source, target)
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        sources, targets = (list(dict.fromkeys(each.code for each in side)) for side in zip(*fitting, strict=True))
        option, code, codes = (
            ("--from (source=)", source, sources) if len(sources) > 1 else ("--to (target=)", target, targets)
        )
        choices = f"{code!r} fits {', '.join(codes)}" if code else f"the model has {describe_routes(routes)}"
        raise TolkaError(f"choose one language with {option}; {choices}")
    asked = "".join(f" {word} {code!r}" for word, code in (("from", source), ("to", target)) if code is not None)
    raise TolkaError(f"the model cannot translate{asked}; it has {describe_routes(routes)}")


def closest_languages(
    asked: str | None, offered: Sequence[Language], *last: Callable[[str, str], bool]
) -> Sequence[Language]:
    """Those that pass the strictest test that any passes, narrowed by finer tests if there are several."""
    if asked is None:
        return offered
    for test in (_same_code, _same_language_and_script, _same_stem, _includes, *last):
        if found := [each for each in offered if test(asked, each.code)]:
            for finer in (operator.eq, _same_region, _same_three_letters) if len(found) > 1 else ():
                found = [each for each in found if finer(asked, each.code)] or found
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
    return _likeliest(one)[:2] == _likeliest(other)[:2]


def _same_region(one: str, other: str) -> bool:
    """`fa` and Iran's `pes_Arab`, but not Afghanistan's `prs_Arab`."""
    return _likeliest(one).region == _likeliest(other).region


def _same_three_letters(asked: str, offered: str) -> bool:
    """`tw` and `twi_Latn`, but not `aka_Latn`, which counts as the same language."""
    from langcodes.data_dicts import LANGUAGE_ALPHA3

    return LANGUAGE_ALPHA3.get(_subtags(asked)[0]) == _subtags(offered)[0]


def _includes(asked: str, offered: str) -> bool:
    """`ps`, Pashto, and `pbt_Arab`, its southern form. Members with two letters, as `id` is of `ms`, stand apart."""
    from langcodes.data_dicts import MACROLANGUAGES

    member = _subtags(offered)[0]
    return len(member) == 3 and MACROLANGUAGES.get(member) == asked.lower()


def _same_stem(one: str, other: str) -> bool:
    """`zh-TW` and `zh`, but not `zh-TW` and `zh-CN`."""
    return all(mine == theirs for mine, theirs in zip(_subtags(one), _subtags(other), strict=False))


def _covers(asked: str, offered: str) -> bool:
    """OPUS-MT names some sources by a group, such as `ROMANCE`, `gem` or `mul`, and does not list its members."""
    from langcodes import tag_is_valid

    is_group = (len(offered) > 3 and offered.isupper()) or _registry().get(offered, {}).get("Scope") in _GROUP_SCOPES
    return is_group and tag_is_valid(asked)


@functools.cache
def _registry() -> dict[str, dict[str, Any]]:
    """IANA's entry for each language code."""
    from langcodes import registry_parser

    return {entry["Subtag"]: entry for entry in registry_parser.parse_registry() if entry["Type"] == "language"}


@functools.lru_cache(maxsize=1024)
def _likeliest(code: str) -> _Locale:
    import langcodes.tag_parser

    try:
        likeliest = langcodes.Language.get(code).prefer_macrolanguage().maximize()
    except langcodes.tag_parser.LanguageTagError:
        return _Locale(code)
    language, script = (_SYNONYMS.get(part, part) for part in map(str, (likeliest.language, likeliest.script)))
    return _Locale(language, script, likeliest.territory)
