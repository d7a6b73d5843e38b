"""A learned vector for each position, added to the embeddings."""

from tolka.config.model import ModelConfig
from tolka.model.parts import LearnedPositions, Parameter
from tolka.model.positions.hooks import PositionHooks


def learned(config: ModelConfig, stack: str) -> PositionHooks:
    shape = config.position_offset + config.max_length, config.table_width
    return PositionHooks(
        added=LearnedPositions(Parameter(f"{stack}.positions", shape, "table"), config.position_offset)
    )
