"""Scoring weights on the dev set."""

import time
from typing import NamedTuple

import numpy as np

from tolka.evaluation import bleu_metric
from tolka.store.stored import StoredModel
from tolka.training.learner import Learner
from tolka.training.preparation import Prepared
from tolka.translation.translator import Translator

_REHEARSED_PAIRS = 48


class DevScore(NamedTuple):
    bleu: float
    cross_entropy: float

    def beats(self, other: "DevScore") -> bool:
        """By BLEU; by cross-entropy where BLEU cannot tell, as when it is still near 0."""
        return (round(self.bleu, 1), -self.cross_entropy) > (round(other.bleu, 1), -other.cross_entropy)


class Validator:
    """BLEU comes from greedy search on the INT8 engine: the one that will run the model, and by far the quickest."""

    def __init__(self, prepared: Prepared, learner: Learner, threads: int) -> None:
        self._prepared, self._learner, self._threads = prepared, learner, threads
        self._metric = bleu_metric(
            prepared.manifest.routes[0].targets[0].code, [text for _, text in prepared.dev_texts]
        )
        self._pairs = len(prepared.dev_texts)

    def model(self) -> StoredModel:
        tokenizer = self._prepared.tokenizer
        return StoredModel(self._prepared.manifest, tokenizer, tokenizer, self._learner.module.weights())

    def score(self) -> DevScore:
        return self._score(self._translator(), self._pairs)

    def fit_into(self, seconds: float) -> float:
        """Use only as many dev pairs as can be scored in about this time. Returns the time to expect.

        An untrained model runs every sentence to the length limit, so this rehearsal errs on the safe side.
        """
        self._score(self._translator(), 1)  # Compiles or loads the kernels.
        started = time.monotonic()
        translator, rehearsed = self._translator(), min(_REHEARSED_PAIRS, self._pairs)
        loaded = time.monotonic()
        self._score(translator, rehearsed)
        each = (time.monotonic() - loaded) / rehearsed
        self._pairs = min(self._pairs, max(rehearsed, int(seconds / each)))
        return loaded - started + each * self._pairs

    def _translator(self) -> Translator:
        return Translator(self.model(), threads=self._threads)

    def _score(self, translator: Translator, pairs: int) -> DevScore:
        texts, dev = self._prepared.dev_texts, self._prepared.dev
        sources, references = zip(*(texts[index] for index in _spread(len(texts), pairs)), strict=True)
        hypotheses = [result.text for result in translator.translate(sources, beam=1, n_best=1, split=False)]
        bleu = self._metric.corpus_score(hypotheses, [references]).score
        return DevScore(bleu, self._learner.cross_entropy(dev.select(_spread(len(dev), pairs))))


def _spread(total: int, count: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(total, count)).round().astype(np.int64)
