"""Rotary positions (Su et al. 2021): queries and keys are turned, so that q.k depends only on their distance."""

import numpy as np

from tolka.config.model import ModelConfig
from tolka.model.parts import Rotation
from tolka.model.positions.hooks import PositionHooks
from tolka.model.positions.sinusoidal import sinusoids


def rope(config: ModelConfig, stack: str) -> PositionHooks:
    sines, cosines = np.hsplit(sinusoids(np.arange(config.max_length), config.stack_head_width(stack)), 2)
    return PositionHooks(rotation=Rotation(cosines, sines))
