"""ALiBi (Press et al. 2022): each head's scores fall with distance, at a slope of its own."""

import numpy as np

from tolka.config.model import ModelConfig
from tolka.model.parts import ScoreBias
from tolka.model.positions.hooks import PositionHooks, distances


def alibi(config: ModelConfig, stack: str) -> PositionHooks:
    heads = config.stack_heads(stack)
    whole = 2 ** (heads.bit_length() - 1)
    # Heads beyond a power of two take the slopes halfway between the others'.
    steps = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
    table = -np.arange(config.max_length)[:, None] * 2 ** (-8 * steps / whole)
    return PositionHooks(score_bias=ScoreBias(table.astype(np.float32), np.abs(distances(config))))
