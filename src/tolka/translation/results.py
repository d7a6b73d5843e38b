"""What translation returns, and how the hypotheses for a text's sentences become that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tolka.config.decoding import DecodingConfig
from tolka.search.beam import Hypothesis
from tolka.text.tokenizer import Tokenizer
from tolka.translation.segments import Plan


@dataclass(frozen=True)
class Alternative:
    text: str
    score: float


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # Log-probability over the length penalty; for several sentences, their mean weighted by length.
    warnings: list[str]
    n_best: list[Alternative] = field(default_factory=list)  # If more than one was asked for; this one comes first.


class _Written(NamedTuple):
    text: str
    hypothesis: Hypothesis


def assemble_translation(
    plan: Plan, found: Sequence[Sequence[Hypothesis]], tokenizer: Tokenizer, decoding: DecodingConfig
) -> Translation:
    """Alternative i takes each sentence's i-th hypothesis, or its last."""
    sentences = [[_Written(tokenizer.decode(each.tokens), each) for each in hypotheses] for hypotheses in found]
    if decoding.mbr:
        sentences = [_by_expected_chrf(samples) for samples in sentences]
    alternatives = []
    for rank in range(min(decoding.n_best, max(map(len, sentences), default=1))):
        chosen = [options[min(rank, len(options) - 1)] for options in sentences]
        lengths = [len(each.hypothesis.tokens) + 1 for each in chosen]
        total = sum(each.hypothesis.score * length for each, length in zip(chosen, lengths, strict=True))
        alternatives.append(Alternative(plan.join([each.text for each in chosen]), total / max(sum(lengths), 1)))
    warnings = list(dict.fromkeys(plan.warnings))
    if not all(options[0].hypothesis.complete for options in sentences):
        warnings.append("the translation reached its length limit, and may repeat itself or be cut short")
    best = alternatives[0]
    return Translation(best.text, best.score, warnings, alternatives if decoding.n_best > 1 else [])


def _by_expected_chrf(samples: list[_Written]) -> list[_Written]:
    """Minimum Bayes risk: the distinct samples, by their mean chrF against all samples as references."""
    from fastchrf import pairwise_chrf

    distinct = {sample.text: sample for sample in samples}
    (table,) = pairwise_chrf([list(distinct)], [[sample.text for sample in samples]])
    ranked = sorted(zip(map(sum, table), distinct, strict=True), reverse=True)
    return [distinct[text] for _, text in ranked]
