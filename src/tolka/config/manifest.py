"""Everything about a model except its weights and its vocabulary files."""

from typing import Annotated

import msgspec

from tolka.config.base import Config, Index
from tolka.config.decoding import DecodingConfig
from tolka.config.model import ModelConfig


class SpecialTokens(Config, frozen=True):
    start: Index  # The decoder's first input.
    end: Index
    before: tuple[Index, ...] = ()  # Opens every source.
    forced: tuple[Index, ...] = ()  # Opens every target, at no cost to its score.
    banned: tuple[Index, ...] = ()


class Language(Config, frozen=True):
    """How the model is told of a language. Each field acts as that of `SpecialTokens`, and replaces it."""

    code: str
    start: Index | None = None
    before: tuple[Index, ...] = ()
    after: tuple[Index, ...] = ()  # Follows the source's end mark.
    forced: tuple[Index, ...] = ()


class Route(Config, frozen=True):
    """The model translates each of these sources into each of these targets."""

    sources: tuple[Language, ...]
    targets: tuple[Language, ...]


class Manifest(Config, frozen=True):
    model: ModelConfig
    tokens: SpecialTokens
    routes: tuple[Route, ...]  # Empty if the model does not name its languages.
    decoding: DecodingConfig = DecodingConfig()
    # Models drop content from input much longer than what they were trained on, so longer sentences are cut.
    segment_length: Annotated[int, msgspec.Meta(ge=8)] = 160

    def __post_init__(self) -> None:
        languages = [language for route in self.routes for language in (*route.sources, *route.targets)]
        marks, targets = self.tokens, self.model.vocabulary_size
        in_source = [marks.end, *marks.before, *(token for each in languages for token in (*each.before, *each.after))]
        in_target = [marks.start, marks.end, *marks.forced, *marks.banned]
        in_target += [token for each in languages for token in (each.start or 0, *each.forced)]
        if max(in_source) >= (self.model.source_vocabulary_size or targets) or max(in_target) >= targets:
            raise ValueError("a special token lies outside the vocabulary")
