"""A learned vector for each position, added to the embeddings."""

from tolka.config.model import ModelConfig
from tolka.model.parts import LearnedPositions, Parameter
from tolka.model.positions.hooks import PositionHooks


def learned(config: ModelConfig, stack: str) -> PositionHooks:
    table = Parameter(f"{stack}.positions", (config.position_offset + config.max_length, config.width), "table")
    return PositionHooks(added=LearnedPositions(table, config.position_offset))
