"""The settings of the vocabulary and of the corpus."""

from typing import Annotated, Literal

import msgspec

from tolka.config.base import Config


class VocabularyConfig(Config, frozen=True):
    size: Annotated[int, msgspec.Meta(ge=270, le=1_000_000)] | None = None
    """Pieces, at most. The default grows with the square root of the text's length, up to 37,000."""
    algorithm: Literal["bpe", "unigram"] = "bpe"
    """SentencePiece's."""


class DataConfig(Config, frozen=True):
    clean: bool = True
    """Leave out what the audit marks."""
