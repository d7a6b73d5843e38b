"""The directions that a model trained from random weights translates, and the marks that choose among them."""

from collections.abc import Sequence

from tolka.config.manifest import Language, Route
from tolka.text.tokenizer import Tokenizer

Codes = tuple[str, str]  # Of a source language and a target language.


def language_marks(directions: Sequence[Codes]) -> list[str]:
    """One for each target, spelled as Marian's. With one target there is nothing to choose."""
    targets = dict.fromkeys(target for _, target in directions)
    return [_mark(target) for target in targets] if len(targets) > 1 else []


def routes_for(directions: Sequence[Codes], tokenizer: Tokenizer) -> tuple[Route, ...]:
    """Exactly these directions. Sources with the same targets share a route, where the closest code wins."""
    targets: dict[str, set[str]] = {}
    for source, target in directions:
        targets.setdefault(source, set()).add(target)
    sources: dict[tuple[str, ...], list[Language]] = {}
    for source, codes in targets.items():
        sources.setdefault(tuple(sorted(codes)), []).append(Language(source))

    def marked(code: str) -> Language:
        token = tokenizer.token(_mark(code))
        return Language(code, before=() if token is None else (token,))

    return tuple(Route(tuple(languages), tuple(map(marked, codes))) for codes, languages in sources.items())


def _mark(code: str) -> str:
    return f">>{code}<<"
