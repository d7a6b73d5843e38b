"""What all settings share."""

from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Index = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings. msgspec checks types and ranges when it builds one from JSON, TOML or a dict."""
