"""Sinusoids of the position, added to the embeddings."""

import numpy as np

from tolka.config.model import ModelConfig
from tolka.model.parts import Floats, Integers
from tolka.model.positions.hooks import PositionHooks


def sinusoidal(config: ModelConfig, stack: str) -> PositionHooks:
    positions = np.arange(config.max_length) + config.position_offset
    return PositionHooks(added=sinusoids(positions, config.table_width, config.sinusoid_layout))


def sinusoids(positions: Integers, width: int, layout: str = "halves") -> Floats:
    """The sine and cosine of position / 10000^(2i / width), for each pair i."""
    pairs = np.arange(width // 2)
    # M2M100 stretches the exponents so that the last one is exactly 1.
    angles = positions[:, None] / 10000 ** (pairs / (len(pairs) - 1 if layout == "m2m100" else len(pairs)))
    # The 2017 paper alternates sines and cosines. The other layouts put all sines first.
    table = np.stack([np.sin(angles), np.cos(angles)], axis=2 if layout == "interleaved" else 1)
    return table.reshape(len(positions), 2 * len(pairs)).astype(np.float32)
