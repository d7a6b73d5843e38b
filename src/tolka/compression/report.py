"""What compression has cost, and whether that is too much."""

from dataclasses import dataclass
from typing import Literal

from tolka.errors import TolkaError

# What the floor applies to: with references; without them, after training; and without them, after rounding alone.
Measure = Literal["bleu", "chrf", "tokens"]
FLOORS: dict[Measure, float] = {"bleu": 0.9, "chrf": 0.6, "tokens": 0.85}
LEAST_BLEU = 3.0  # A share of less is noise. Texts of under four words score 0 however well they are translated.


@dataclass(frozen=True)
class Figures:
    bleu: float
    chrf: float
    sentences_per_second: float
    parameters: int
    stored_bytes: int


@dataclass(frozen=True)
class CompressionResult:
    folder: str
    before: Figures
    after: Figures
    sentences: int  # On which the two were measured.
    has_references: bool  # If not, BLEU and chrF are against the input model's translations in float32.
    token_agreement: float  # The share of next tokens on which the result agrees with itself before rounding.
    layer_errors: dict[str, float]  # Of each matrix's output in 8 bits, relative to that output.
    wide_layers: list[str]
    seconds: float  # With those before a resume.

    def shortfall(self, measure: Measure, floor: float | None) -> str | None:
        before, after, floor = self.before, self.after, FLOORS[measure] if floor is None else floor
        name, old, new = (
            ("BLEU", before.bleu, after.bleu) if before.bleu >= LEAST_BLEU else ("chrF", before.chrf, after.chrf)
        )
        share, fact = {
            "bleu": (new / old if old else 0.0, f"its {name} of {new:.2f} is %s of the input model's {old:.2f}"),
            "chrf": (after.chrf / 100, "its chrF against the input model's translations is %s"),
            "tokens": (self.token_agreement, "it agrees with float32 on %s of the tokens"),
        }[measure]
        if share >= floor:
            return None
        return f"the model in {self.folder} is below the quality floor (--floor {floor:g}): {fact % f'{share:.1%}'}"


class QualityError(TolkaError):
    """The result is below the quality floor. Its folder is whole, and `result` has the figures."""

    def __init__(self, message: str, result: CompressionResult) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[type, tuple[str, CompressionResult]]:
        return type(self), (str(self), self.result)
