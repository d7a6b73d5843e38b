"""The places where a position scheme can act. Formulas become tables, which every back end looks up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tolka.config.model import ModelConfig
from tolka.model.parts import Floats, Integers, LearnedPositions, RelativeKeys, Rotation, ScoreBias


@dataclass(frozen=True)
class PositionHooks:
    added: Floats | LearnedPositions | None = None  # [max_length, table_width], added to the embeddings.
    score_bias: ScoreBias | None = None  # Added to the scores of self-attention.
    rotation: Rotation | None = None  # Turns the queries and keys of self-attention.
    relative_keys: Callable[[str], RelativeKeys] | None = None  # Given a name for a layer's own parameters.


def distances(config: ModelConfig) -> Integers:
    """Every key position minus query position, in the order of the hooks' tables."""
    return np.arange(1 - config.max_length, config.max_length)
