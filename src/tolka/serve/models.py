"""The served models, and which of them takes a pair of languages."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tolka.config.manifest import Language, Route
from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.store.load import load_model
from tolka.text.languages import (
    base_language,
    check_language_code,
    choose_direction,
    closest_languages,
    describe_routes,
    english_name,
    fitting_directions,
)
from tolka.translation.translator import Translator


class Choice(NamedTuple):
    translator: Translator
    source: str | None  # None for a model that does not name its languages.
    target: str | None


class _Served(NamedTuple):
    translator: Translator
    routes: list[Route]
    names_languages: bool


class Models:
    """Where several models have a pair, the first takes it."""

    def __init__(
        self, models: Sequence[PathLike], source: str | None = None, target: str | None = None, **options: Any
    ) -> None:
        """`source` and `target` narrow what is offered, or name a model's languages. Options are `Translator`'s."""
        if not models:
            raise TolkaError("there is no model to serve")
        self._served = [_load(model, source, target, options) for model in models]
        self._routes = [route for served in self._served for route in served.routes]
        self.threads = self._served[0].translator.threads
        self.targets: dict[str, list[str]] = {}  # By source, in the codes that clients are shown.
        for route in self._routes:
            targets = _shown_codes(route.targets)
            for code in _shown_codes(route.sources):
                known = [*self.targets.get(code, ()), *targets]
                self.targets[code] = [each for each in dict.fromkeys(known) if each != code]
        self.codes = list(dict.fromkeys([*self.targets, *(each for row in self.targets.values() for each in row)]))
        self.choose = functools.lru_cache(1024)(self._choose)
        self.sources_for = functools.lru_cache(1024)(self._sources_for)

    def languages(self) -> list[dict[str, object]]:
        return [
            {"code": each, "name": english_name(each), "targets": self.targets.get(each, [])} for each in self.codes
        ]

    def _choose(self, source: str, target: str) -> Choice | None:
        """None if the text is in the target language already."""
        for code in source, target:
            check_language_code(code)
        if source.lower() == target.lower() and self.sources_for(target):
            return None
        for served in self._served:
            if fitting := fitting_directions(served.routes, source, target):
                if len(fitting) > 1:
                    pairs = ", ".join(f"{one.code} to {other.code}" for one, other in fitting[:8])
                    raise TolkaError(f"{source!r} to {target!r} fits several pairs: {pairs}")
                codes = (source, target) if served.names_languages else (None, None)
                return Choice(served.translator, *codes)
        if closest_languages(source, [Language(target)]) and self.sources_for(target):
            return None
        raise self._lacking(f"from {source!r} to {target!r}")

    def _sources_for(self, target: str) -> list[str]:
        check_language_code(target)
        routes = [route for route in self._routes if closest_languages(target, route.targets)]
        sources = [code for route in routes for code in _shown_codes(route.sources)]
        if not sources and target not in self.codes:
            raise self._lacking(f"to {target!r}")
        return sources or [target]

    def _lacking(self, asked: str) -> TolkaError:
        return TolkaError(f"the server cannot translate {asked}; it has {describe_routes(self._routes)}")


def _load(model: PathLike, source: str | None, target: str | None, options: dict[str, Any]) -> _Served:
    stored = load_model(model)
    own = stored.manifest.routes
    if not own:
        if not (source and target):
            raise TolkaError(f"{model} does not name its languages, which clients need; give --from and --to")
        for code in source, target:
            check_language_code(code)
        routes = [Route((Language(source),), (Language(target),))]
    else:
        sides = ((closest_languages(source, each.sources), closest_languages(target, each.targets)) for each in own)
        routes = [Route(tuple(sources), tuple(targets)) for sources, targets in sides if sources and targets]
        if not routes:  # This names what the model has, unless the source is one of a group, such as `ROMANCE`.
            direction = choose_direction(own, source, target)
            routes = [Route((Language(source or direction.source.code),), (direction.target,))]
    translator = Translator(stored, **options)
    # Loading the kernels, or compiling them, is no part of the first request.
    translator.translate("Hello.", *((routes[0].sources[0].code, routes[0].targets[0].code) if own else (None, None)))
    return _Served(translator, routes, bool(own))


def _shown_codes(languages: Sequence[Language]) -> list[str]:
    """`de` for `deu_Latn` and `zh-Hant` for `zho_Hant`, as clients expect, wherever that still means the same one."""

    def shown(language: Language) -> str:
        short = base_language(language.code)
        for code in short, "-".join([short, *language.code.split("_")[1:]]):
            if code == language.code or list(closest_languages(code, languages)) == [language]:
                return code
        return language.code

    return list(map(shown, languages))
