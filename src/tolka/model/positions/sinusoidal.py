"""Sinusoids of the position, added to the embeddings."""

import numpy as np

from tolka.config.model import ModelConfig
from tolka.model.positions.hooks import PositionHooks


def sinusoidal(config: ModelConfig, stack: str) -> PositionHooks:
    positions, pairs = np.arange(config.max_length)[:, None] + config.position_offset, np.arange(config.width // 2)
    # M2M100 stretches the exponents so that the last one is exactly 1.
    exponents = pairs / (len(pairs) - 1 if config.sinusoid_layout == "m2m100" else len(pairs))
    angles = positions / 10000**exponents
    # The 2017 paper alternates sines and cosines. The other layouts put all sines first.
    table = np.stack([np.sin(angles), np.cos(angles)], axis=2 if config.sinusoid_layout == "interleaved" else 1)
    return PositionHooks(added=table.reshape(config.max_length, config.width).astype(np.float32))
