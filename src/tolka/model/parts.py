"""Descriptions of the model's parts. They hold names and sizes; a back end holds the numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Integers = NDArray[np.int64]
type Weights = Mapping[str, Floats]


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    role: Literal["matrix", "table", "gain", "bias", "mean", "variance"]
    blocks: int = 1  # Queries, keys and values are three matrices, stacked so that one product computes them.
    initial_scales: tuple[float, ...] = field(default=(1.0,), compare=False, repr=False)  # One, or one a block.

    @property
    def learned(self) -> bool:
        """By its gradient. Batch norm's statistics are measured instead."""
        return self.role not in ("mean", "variance")


@dataclass(frozen=True)
class Linear:
    """y = scale * x W^T + b, with W of shape [outputs, inputs]."""

    weight: Parameter
    bias: Parameter | None = None
    scale: float = 1.0

    @classmethod
    def named(cls, name: str, inputs: int, outputs: int, bias: bool, initial_scales: tuple[float, ...]) -> "Linear":
        """A block of `outputs` rows for each scale."""
        rows = len(initial_scales) * outputs
        weight = Parameter(f"{name}.weight", (rows, inputs), "matrix", len(initial_scales), initial_scales)
        return cls(weight, Parameter(f"{name}.bias", (rows,), "bias") if bias else None)


@dataclass(frozen=True)
class Statistics:
    """Running averages of each feature's moments over the tokens of a stack's training batches."""

    mean: Parameter
    variance: Parameter
    stack: str


@dataclass(frozen=True)
class Norm:
    """y = gain * x / sqrt(mean(x^2) + epsilon) + bias, after subtracting the mean of x if `centred`.

    Means run over a token's features; with `statistics`, which makes this batch norm, over tokens.
    """

    gain: Parameter
    bias: Parameter | None
    centred: bool
    epsilon: float
    statistics: Statistics | None = None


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

    table: Parameter | Floats
    buckets: Integers
    columns: Integers | None = None  # Each head's, where pruning has removed others.


@dataclass(frozen=True, eq=False)
class Rotation:
    """Turns features i and i + pairs of each query and key by an angle that depends on its position."""

    cosines: Floats  # [max_length, pairs]
    sines: Floats


@dataclass(frozen=True, eq=False)
class RelativeKeys:
    """q.k becomes (q + content_bias).k + (q + distance_bias).(projection r[key - query + max_length - 1])."""

    vectors: Floats  # r: [2 * max_length - 1, inputs]
    projection: Linear
    content_bias: Parameter  # [heads, head_width]
    distance_bias: Parameter


@dataclass(frozen=True, eq=False)
class Reach:
    """The query at position i sees the keys from first[i] to before last[i], and the first `global_tokens`.

    Where that range is empty, its result is zero.
    """

    first: Integers  # [max_length]
    last: Integers
    global_tokens: int = 0
    segment: int | None = None  # No gradient passes to the inputs of earlier segments of this length.


@dataclass(frozen=True, eq=False)
class Hashing:
    rotations: Floats  # [heads, head_width, rounds, buckets / 2]
    chunk: int


@dataclass(frozen=True)
class Site:
    """One place where attention happens. With the method `dot`, softmax(scale * q.k + bias) v for each head."""

    name: str  # By depth, even where layers share their weights.
    kind: Literal["encoder", "causal", "cross"]
    heads: int
    key_value_heads: int  # Each serves a run of consecutive heads.
    head_width: int
    scale: float
    method: str = "dot"
    bias: ScoreBias | None = None
    rotation: Rotation | None = None
    relative_keys: RelativeKeys | None = None
    reach: Reach | None = None
    score_weight: Parameter | None = None  # For `additive`: [heads, head_width].
    hashing: Hashing | None = None  # For `lsh`.

    @property
    def width(self) -> int:
        return self.heads * self.head_width


def parameters_of(part: object) -> Iterator[Parameter]:
    return parts_of(part, Parameter)


def parts_of[Part](part: object, kind: type[Part]) -> Iterator[Part]:
    """All of a kind in a part or a tuple of parts. A shared one comes once for each use."""
    if isinstance(part, kind):
        yield part
    elif isinstance(part, tuple):
        for member in part:
            yield from parts_of(member, kind)
    elif is_dataclass(part):
        for each in fields(part):
            yield from parts_of(getattr(part, each.name), kind)
