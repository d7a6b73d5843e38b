"""Descriptions of the model's parts. They hold names and sizes; a back end holds the numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Integers: TypeAlias = NDArray[np.int64]
Weights: TypeAlias = Mapping[str, Floats]


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    role: Literal["matrix", "table", "gain", "bias"]
    blocks: int = 1  # Queries, keys and values are three matrices, stacked so that one product computes them.


@dataclass(frozen=True)
class Linear:
    """y = scale * x W^T + b, with W of shape [outputs, inputs]."""

    weight: Parameter
    bias: Parameter | None = None
    scale: float = 1.0

    @classmethod
    def named(cls, name: str, inputs: int, outputs: int, bias: bool, blocks: int = 1) -> "Linear":
        weight = Parameter(f"{name}.weight", (blocks * outputs, inputs), "matrix", blocks)
        return cls(weight, Parameter(f"{name}.bias", (blocks * outputs,), "bias") if bias else None)


@dataclass(frozen=True)
class Norm:
    """y = gain * x / sqrt(mean(x^2) + epsilon) + bias, after subtracting the mean of x if `centred`."""

    gain: Parameter
    bias: Parameter | None
    centred: bool
    epsilon: float


@dataclass(frozen=True)
class LearnedPositions:
    """Position p has row p + offset of the table."""

    table: Parameter
    offset: int


@dataclass(frozen=True, eq=False)
class Embedding:
    """y = scale * table[token] + added[position]."""

    table: Parameter
    scale: float
    added: Floats | LearnedPositions | None


@dataclass(frozen=True, eq=False)
class ScoreBias:
    """Adds table[buckets[key position - query position + max_length - 1], head] to each attention score."""

    table: Parameter
    buckets: Integers


@dataclass(frozen=True)
class Site:
    """One place where attention happens: softmax(scale * q.k + bias) v for each head."""

    name: str
    kind: Literal["encoder", "causal", "cross"]
    heads: int
    head_width: int
    scale: float
    bias: ScoreBias | None

    @property
    def width(self) -> int:
        return self.heads * self.head_width


def parameters_of(part: object) -> Iterator[Parameter]:
    """Every parameter in a part or a tuple of parts. A shared one comes once for each use."""
    if isinstance(part, Parameter):
        yield part
    elif isinstance(part, tuple):
        for member in part:
            yield from parameters_of(member)
    elif is_dataclass(part):
        for field in fields(part):
            yield from parameters_of(getattr(part, field.name))
