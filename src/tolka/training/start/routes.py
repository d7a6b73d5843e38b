"""Telling a model of directions that it lacks, in the manner in which it is told of its own."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tolka.config.manifest import Language, Route
from tolka.data.directions import Codes, language_marks, routes_for
from tolka.store.stored import StoredModel
from tolka.text.languages import closest_languages, code_with_script, describe_routes, english_name, fitting_directions
from tolka.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


class _Cue(NamedTuple):
    """A language, and the mark or the prefix that goes into one of its fields once the vocabulary has it."""

    language: Language
    field: str = ""
    mark: str = ""
    prefix: str = ""

    def numbered(self, tokenizer: Tokenizer) -> Language:
        if not self.field:
            return self.language
        tokens = tokenizer.encode(self.prefix) if self.prefix else [tokenizer.token(self.mark)]
        if self.field == "start":
            return replace(self.language, start=tokens[0])
        return replace(self.language, **{self.field: (*getattr(self.language, self.field), *tokens)})


class Routing:
    """The source's vocabulary must get the `marks` and be able to spell the `prefixes`. Then `routes` follow."""

    def __init__(self, model: StoredModel, directions: Sequence[Codes]) -> None:
        self._model, self._directions, self._old = model, directions, model.manifest.routes
        self._sources = [language for route in self._old for language in route.sources]
        self._targets = [language for route in self._old for language in route.targets]
        lacking = [codes for codes in dict.fromkeys(directions) if not fitting_directions(self._old, *codes)]
        told = any(map(_marks_of, self._targets)) or model.family == "t5"
        self._replaced = bool(lacking) and not told
        self._cues = [self._cues_for(*codes) for codes in lacking if told]
        self.prefixes = [cue.prefix for pair in self._cues for cue in pair if cue.prefix]
        marks = [cue.mark for pair in self._cues for cue in pair if cue.mark]
        self.marks = language_marks(directions) if self._replaced else marks
        self.old_marks = sorted({token for language in self._targets for token in _marks_of(language)[-1:]})

    def routes(self, tokenizer: Tokenizer) -> tuple[Route, ...]:
        if self._replaced:
            return self._replacement(tokenizer)
        for source, target in self._cues:
            cues = [cue.prefix or cue.mark for cue in (source, target) if cue.field]
            logger.info(
                "adding the direction %s to %s, with %s",
                source.language.code,
                target.language.code,
                " and ".join(map(repr, cues)) or "the model's own marks",
            )
        added = (Route((one.numbered(tokenizer),), (other.numbered(tokenizer),)) for one, other in self._cues)
        return (*self._old, *added)

    def _replacement(self, tokenizer: Tokenizer) -> tuple[Route, ...]:
        """A model that cannot be told which way to translate has only the directions that it last learned."""
        opening = self._model.manifest.tokens.before  # BART's `<s>`, which a language's own mark would displace.
        routes = tuple(
            replace(route, targets=tuple(replace(t, before=t.before and opening + t.before) for t in route.targets))
            for route in routes_for(self._directions, tokenizer)
        )
        was = f"translated {describe_routes(self._old)}" if self._old else "named no languages"
        logger.info("the model %s; it will translate %s", was, describe_routes(routes))
        return routes

    def _cues_for(self, source: str, target: str) -> tuple[_Cue, _Cue]:
        marks = set(self._model.source_tokenizer.non_text_tokens())
        if any(marks.intersection(_marks_of(language)) for language in self._targets):
            return self._marked(source, self._sources), self._marked(target, self._targets)
        prefix = f"translate {english_name(source)} to {english_name(target)}:"
        return _Cue(Language(source)), _Cue(Language(target), "before", prefix=prefix)

    def _marked(self, code: str, known: Sequence[Language]) -> _Cue:
        if not (example := next(filter(_marks_of, known), None)):
            return _Cue(Language(code))
        if len(fitting := set(closest_languages(code, known))) == 1:
            return _Cue(fitting.pop())
        field = next((name for name in ("before", "after", "forced") if getattr(example, name)), "start")
        mark = self._model.source_tokenizer.piece(_marks_of(example)[-1])
        spelled = code
        if mark == example.code and "_" not in code:  # NLLB's `deu_Latn`, or mBART's `de_DE`.
            spelled = code_with_script(code) if len(mark) == len("deu_Latn") else f"{code}_XX"
        return _Cue(Language(code, before=example.before[:-1]), field, mark.replace(example.code, spelled))


def _marks_of(language: Language) -> tuple[int, ...]:
    start = () if language.start is None else (language.start,)
    return (*language.before, *language.after, *language.forced, *start)
