"""What is measured of a model as it reads some sentences. A report and a training run hold the same figures."""

from statistics import fmean
from typing import Literal

import msgspec

type Role = Literal["positional", "collapsed", "diffuse", "content"]

_DIFFUSE, _POSITIONAL, _COLLAPSED = 0.9, 0.35, 0.7


class Head(msgspec.Struct, frozen=True):
    role: Role
    entropy: float  # As a share of that of equal weights on all the keys that a query may see.
    offset: int  # The key's position minus the query's that gets the most weight,
    at_offset: float  # and that weight. It is 0 in cross-attention, where the two count in different sentences.
    on_one_token: float  # The mean weight on each sentence's most attended token.

    @classmethod
    def of(cls, entropy: float, offset: float, at_offset: float, on_one_token: float) -> "Head":
        role: Role = "content"
        if entropy >= _DIFFUSE:
            role = "diffuse"
        elif at_offset >= max(_POSITIONAL, on_one_token):
            role = "positional"
        elif on_one_token >= _COLLAPSED:
            role = "collapsed"
        return cls(role, round(entropy, 3), int(offset), round(at_offset, 3), round(on_one_token, 3))


class Attention(msgspec.Struct, frozen=True):
    site: str  # Such as `decoder.2.cross_attention`.
    kind: str  # `encoder`, `causal` or `cross`.
    heads: list[Head]


class Activations(msgspec.Struct, frozen=True):
    """Of a layer's output, over all tokens and features."""

    layer: str  # Such as `encoder.embedding` or `decoder.2`.
    mean: float
    variance: float
    peak: float  # The largest magnitude.


class Measures(msgspec.Struct, frozen=True):
    tokens: int  # Of the sources.
    attention: list[Attention]
    activations: list[Activations]
    loss: float  # Cross-entropy for a target token.
    loss_with_wrong_sources: float | None  # When each target gets another's source. That takes two sentences.
    fault: str | None = None  # The first layer whose output is not finite.

    def entropies(self, kind: str | None = None) -> list[float]:
        return [head.entropy for each in self.attention if kind in (None, each.kind) for head in each.heads]

    def mean_entropy(self, kind: str | None = None) -> float:
        return fmean(self.entropies(kind) or [0.5])
