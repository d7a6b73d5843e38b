"""How a model is searched. A model folder holds its own defaults."""

from typing import Annotated, Literal

import msgspec

from tolka.config.base import Config, Count

MAX_BEAM = 64


class DecodingConfig(Config, frozen=True):
    beam: Annotated[int, msgspec.Meta(ge=1, le=MAX_BEAM)] = 4
    length_penalty: Literal["power", "gnmt"] = "power"
    length_exponent: Annotated[float, msgspec.Meta(ge=0, le=8)] = 1.0
    max_length_ratio: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 3.0
    max_length_extra: Count = 10
