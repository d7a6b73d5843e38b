"""How a model is searched. A model has its own defaults, and each call may change them."""

from typing import Annotated, Literal

import msgspec

from tolka.config.base import Config, Count, Index

MAX_BEAM = 64
MAX_SAMPLES = 256


class DecodingConfig(Config, frozen=True):
    beam: Annotated[int, msgspec.Meta(ge=1, le=MAX_BEAM)] = 4
    n_best: Annotated[int, msgspec.Meta(ge=1, le=MAX_BEAM)] = 1
    length_penalty: Literal["power", "gnmt"] = "power"
    length_exponent: Annotated[float, msgspec.Meta(ge=-8, le=8)] = 1.0
    stop: Literal["first", "unlikely", "never"] = "first"
    min_length: Index = 0
    max_length: Count | None = None
    max_length_ratio: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 3.0
    max_length_extra: Count = 10
    force_end: bool = False
    no_repeat_ngram: Index = 0
    sample: bool = False
    temperature: Annotated[float, msgspec.Meta(ge=1e-3, le=100)] = 1.0
    top_k: Index = 0
    top_p: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    seed: Index = 0
    mbr: Annotated[int, msgspec.Meta(ge=0, le=MAX_SAMPLES)] = 0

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
