"""Everything about a model except its weights and its vocabulary file."""

from typing import Annotated

import msgspec

from tolka.config.base import Config, Index
from tolka.config.decoding import DecodingConfig
from tolka.config.model import ModelConfig


class SpecialTokens(Config, frozen=True):
    start: Index
    end: Index


class Direction(Config, frozen=True):
    """A language pair that the model translates, and the text that asks for it."""

    source: str
    target: str
    prefix: str = ""


class Manifest(Config, frozen=True):
    model: ModelConfig
    tokens: SpecialTokens
    directions: tuple[Direction, ...]
    decoding: DecodingConfig = DecodingConfig()
    # Models drop content from input much longer than what they were trained on, so longer sentences are cut.
    segment_length: Annotated[int, msgspec.Meta(ge=8)] = 160

    def __post_init__(self) -> None:
        if max(self.tokens.start, self.tokens.end) >= self.model.vocabulary_size:
            raise ValueError("a special token lies outside the vocabulary")
