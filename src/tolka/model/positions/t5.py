"""T5's positions: a learned bias for each head and each bucket of distance, in one table a stack."""

import numpy as np

from tolka.config.model import ModelConfig
from tolka.model.parts import Integers, Parameter, ScoreBias
from tolka.model.positions.hooks import PositionHooks, distances


def t5(config: ModelConfig, stack: str) -> PositionHooks:
    ahead = distances(config)
    if stack == "encoder":  # Half of the buckets look back, half look ahead.
        half = config.relative_buckets // 2
        buckets = half * (ahead > 0) + _bucket(np.abs(ahead), half, config.relative_distance)
    else:
        buckets = _bucket(np.maximum(-ahead, 0), config.relative_buckets, config.relative_distance)
    table = Parameter(f"{stack}.position_bias", (config.relative_buckets, config.stack_heads(stack)), "table")
    return PositionHooks(score_bias=ScoreBias(table, buckets))


def _bucket(distance: Integers, buckets: int, longest: int) -> Integers:
    """Half of the buckets hold one distance each; the others widen logarithmically up to `longest`."""
    exact = buckets // 2
    share = np.log(np.maximum(distance, 1) / exact) / np.log(longest / exact)
    far = exact + (share * (buckets - exact) + 1e-9).astype(np.int64)  # Rounding must not move a bucket's edge.
    return np.where(distance < exact, distance, np.minimum(far, buckets - 1))
