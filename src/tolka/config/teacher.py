"""What a model in training learns from another one."""

from typing import Annotated

import msgspec

from tolka.config.base import Config, NonNegative


class TeacherConfig(Config, frozen=True):
    model: str | None = None
    word: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5  # The share of each label that is the teacher's prediction.
    layers: NonNegative = 0.0  # The weight of matching its embeddings, hidden states and attention.
