"""A learned vector for each position, added to the embeddings."""

from tolka.config.model import ModelConfig
from tolka.model.parts import LearnedPositions, Parameter
from tolka.model.positions.hooks import PositionHooks


def learned(config: ModelConfig, stack: str) -> PositionHooks:
    shape = config.position_offset + config.max_length, config.table_width
    # Half as large as the words that they join, which `scale_embeddings` enlarges. Else order is slow to be noticed.
    scale = config.table_width**0.5 if config.scale_embeddings else 1.0
    table = Parameter(f"{stack}.positions", shape, "table", initial_scales=(scale / 2,))
    return PositionHooks(added=LearnedPositions(table, config.position_offset))
