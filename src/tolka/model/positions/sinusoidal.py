"""Sinusoids of the position, added to the embeddings."""

import numpy as np

from tolka.config.model import ModelConfig
from tolka.model.positions.hooks import PositionHooks


def sinusoidal(config: ModelConfig, stack: str) -> PositionHooks:
    positions, pairs = np.arange(config.max_length)[:, None], np.arange(config.width // 2)
    if config.sinusoid_layout == "interleaved":  # The 2017 paper.
        angles = positions / 10000 ** (2 * pairs / config.width)
        table = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(config.max_length, config.width)
    else:  # M2M100: counts from 2, and its last wavelength is exactly 10000.
        angles = (positions + 2) / 10000 ** (pairs / (len(pairs) - 1))
        table = np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)
    return PositionHooks(added=table.astype(np.float32))
