"""How a model is searched. A model has its own defaults, and each call may change them."""

from typing import Annotated, Literal

import msgspec

from tolka.config.base import Config, Count, Index

MAX_BEAM = 64
MAX_SAMPLES = 256


class DecodingConfig(Config, frozen=True):
    beam: Annotated[int, msgspec.Meta(ge=1, le=MAX_BEAM)] = 4
    """Hypotheses kept at each step. 1 is greedy search."""
    n_best: Annotated[int, msgspec.Meta(ge=1, le=MAX_BEAM)] = 1
    """Alternatives to return. The beam is widened to at least this. The command needs `--jsonl` for it."""
    length_penalty: Literal["power", "gnmt"] = "power"
    """Scores are divided by length^E (`power`) or ((5 + length) / 6)^E (`gnmt`). The length counts the end mark."""
    length_exponent: Annotated[float, msgspec.Meta(ge=-8, le=8)] = 1.0
    """E. Higher favours longer output; 0 leaves the log-probability."""
    stop: Literal["first", "unlikely", "never"] = "first"
    """End when `beam` hypotheses have; or when no open one beats the worst (`unlikely`), or still could (`never`)."""
    min_length: Index = 0
    """Fewest tokens before the end mark."""
    max_length: Count | None = None
    """Most tokens, with the end mark. When you set it, it replaces the next two."""
    max_length_ratio: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 3.0
    """Tokens allowed for each source token."""
    max_length_extra: Count = 10
    """Tokens allowed on top of those."""
    force_end: bool = False
    """At the limit, the last token is an end mark that costs nothing. It has no command-line option."""
    no_repeat_ngram: Index = 0
    """No run of this many tokens comes twice in a sentence. 0 is off."""
    sample: bool = False
    """Draw each token by its probability."""
    temperature: Annotated[float, msgspec.Meta(ge=1e-3, le=100)] = 1.0
    """Sample from probabilities raised to 1 / `temperature`."""
    top_k: Index = 0
    """Sample among this many likeliest tokens. 0 is all."""
    top_p: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    """Sample among the fewest likeliest tokens that hold this share of the probability."""
    seed: Index = 0
    """For sampling."""
    mbr: Annotated[int, msgspec.Meta(ge=0, le=MAX_SAMPLES)] = 0
    """Samples for minimum Bayes risk."""

    @property
    def samples(self) -> int:
        """How many translations are drawn for each sentence; 0 for beam search."""
        asked = self.sample or self.mbr or self.temperature != 1 or self.top_k or self.top_p < 1
        return max(self.mbr, self.n_best) if asked else 0

    @property
    def width(self) -> int:
        """Hypotheses kept side by side in one search."""
        return 1 if self.samples else max(self.beam, self.n_best)

    def __post_init__(self) -> None:
        if self.max_length is not None and self.min_length >= self.max_length:
            raise ValueError(f"min_length ({self.min_length}) must be below max_length ({self.max_length})")
