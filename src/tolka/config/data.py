"""The settings of the vocabulary and of the corpus."""

from typing import Annotated, Literal

import msgspec

from tolka.config.base import Config


class VocabularyConfig(Config, frozen=True):
    size: Annotated[int, msgspec.Meta(ge=270, le=1_000_000)] | None = None
    algorithm: Literal["bpe", "unigram"] = "bpe"


class DataConfig(Config, frozen=True):
    clean: bool = True
