"""Scoring weights on the dev sets."""

import math
import time
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from tolka.evaluation import bleu_metric
from tolka.model.parts import Integers
from tolka.store.stored import StoredModel
from tolka.training.learner import Learner
from tolka.training.prepared import Prepared
from tolka.translation.translator import Translator

_FEWEST_PAIRS = 32  # Over all directions.
_GROWTH = 4  # How far the pace of the pairs so far is trusted, as a multiple of their number.


class DevScore(NamedTuple):
    bleu: float  # The mean over the directions.
    cross_entropy: float
    by_direction: dict[str, float]

    def beats(self, other: "DevScore | None") -> bool:
        """By BLEU; by cross-entropy where BLEU cannot tell, as when it is still near 0."""
        if other is None:
            return True
        return (round(self.bleu, 1), -self.cross_entropy) > (round(other.bleu, 1), -other.cross_entropy)


class Validator:
    """BLEU comes from greedy search on the fast engine: the one that will run the model, and by far the quickest.

    The first scoring takes as many pairs of each dev set as fit into `seconds`. Later ones take the same `pairs`.
    """

    def __init__(
        self, prepared: Prepared, learner: Learner, threads: int, seconds: float, pairs: int | None, device: str = "cpu"
    ) -> None:
        self._dev, self._learner, self._threads, self._seconds = prepared.dev, learner, threads, seconds
        self._device = device
        self._metrics = [bleu_metric(dev.target, [text for _, text in dev.texts]) for dev in self._dev]
        self._most = max(len(dev.texts) for dev in self._dev)
        self.pairs = self._most if seconds == math.inf else pairs
        self.loading_kernels = 0.0  # Seconds, which only the first scoring of a process pays.

    def load(self, model: StoredModel) -> Translator:
        torch.cuda.empty_cache()  # Training's spare memory, which cannot be reclaimed while a graph is captured.
        translator = Translator(model, device=self._device, threads=self._threads)
        if not self.loading_kernels:
            started, dev = time.monotonic(), self._dev[0]
            translator.translate("a", dev.source, dev.target, beam=1, n_best=1, split=False, min_length=0, max_length=2)
            self.loading_kernels = time.monotonic() - started
        return translator

    def score(self, model: StoredModel) -> DevScore | None:
        """`model` has the weights that the learner is using. There is no score if their loss is not finite."""
        translator, hypotheses = None, [list[str]() for _ in self._dev]
        loss, tokens, seconds = 0.0, 0, 0.0
        done, stop = 0, self.pairs or math.ceil(_FEWEST_PAIRS / len(self._dev))
        while done < stop:
            started = time.monotonic()
            for dev in self._dev:
                if len(pairs := dev.pairs.select(_shuffled(len(dev.pairs))[done:stop])):
                    loss += self._learner.cross_entropy(pairs) * len(pairs.target.tokens)
                    tokens += len(pairs.target.tokens)
            if not math.isfinite(loss):
                return None
            seconds += time.monotonic() - started
            translator = translator or self.load(model)
            started = time.monotonic()
            for dev, found in zip(self._dev, hypotheses, strict=True):
                sources = [dev.texts[index][0] for index in _shuffled(len(dev.texts))[done:stop]]
                results = translator.translate(sources, dev.source, dev.target, beam=1, n_best=1, split=False)
                found += [result.text for result in results]
            seconds += time.monotonic() - started
            done, stop = stop, self.pairs or min(self._most, int(stop * min(self._seconds / seconds, _GROWTH)))
        self.pairs = done
        bleu = {}
        for dev, metric, found in zip(self._dev, self._metrics, hypotheses, strict=True):
            references = [dev.texts[index][1] for index in _shuffled(len(dev.texts))[:done]]
            bleu[f"{dev.source}-{dev.target}"] = metric.corpus_score(found, [references]).score
        return DevScore(fmean(bleu.values()), loss / tokens, bleu)


def _shuffled(count: int) -> Integers:
    """The same order every time, whose first part is a fair sample."""
    return np.random.default_rng(0).permutation(count)
