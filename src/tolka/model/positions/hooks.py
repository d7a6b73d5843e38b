"""The places where a position scheme can act. Formulas become tables, which every back end looks up."""

from dataclasses import dataclass

from tolka.model.parts import Floats, LearnedPositions, ScoreBias


@dataclass(frozen=True)
class PositionHooks:
    added: Floats | LearnedPositions | None = None  # [max_length, width], added to the embeddings.
    score_bias: ScoreBias | None = None  # Added to the scores of self-attention.
