"""The stages in order: measure, distil, prune, retrain, round and measure again."""

import dataclasses
import logging
import math
import time
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from tolka.compression.plan import Plan
from tolka.compression.report import LEAST_BLEU, CompressionResult, Figures
from tolka.compression.rounding import write_int8
from tolka.compression.texts import Pair, Texts, translate_into, write_pairs
from tolka.compression.workspace import Workspace
from tolka.config.resolve import resolve_settings
from tolka.data.corpus import Corpus
from tolka.data.encoding import PairEncoder
from tolka.errors import TolkaError
from tolka.evaluation import evaluate
from tolka.model.assembly import assemble
from tolka.store.folder import CONFIG, write_folder
from tolka.store.load import load_model
from tolka.store.stored import StoredModel
from tolka.text.tables.reader import one_line, read_lines
from tolka.training import train
from tolka.translation.summary import info
from tolka.translation.translator import Translator

# Shares of the time that is left when each stage begins.
_MEASURING, _TRANSLATING, _STUDENT_BEFORE_PRUNING, _RANKING = 0.05, 0.4, 0.75, 0.2
_FEWEST_MEASURED = 32
_RANKED_PAIRS = 1000
_ROUNDED_A_SECOND = 5e6  # Parameters, with their checks.
_LEAST_SECONDS = 5

logger = logging.getLogger(__name__)


class Stages:
    def __init__(self, plan: Plan, texts: Texts, workspace: Workspace, device: str, threads: int) -> None:
        self._plan, self._texts, self._work, self._device, self._threads = plan, texts, workspace, device, threads
        self._languages = plan.source, plan.target

    def run(self, output: Path) -> CompressionResult:
        plan, work = self._plan, self._work
        dev = work.once("dev", list[Pair], self._choose_dev)
        self._dev = write_pairs(work.folder / "dev", dev)
        before = work.once("before", Figures, lambda: self._measure(plan.model))
        self._warn_of_blind_spots(before)
        model, measuring = plan.model, len(dev) / before.sentences_per_second
        if plan.reshapes:
            self._keep_time_for_the_end(measuring, before.parameters)
        if plan.student is not None:
            model = self._train("student", _STUDENT_BEFORE_PRUNING if plan.prunes else 1.0, preset=plan.student)
        if plan.prunes:
            model = self._prune(model)
        logger.info("rounding to 8 bits, and checking each layer")
        rounding = write_int8(model, output, [text for text, _ in dev], *self._languages, self._threads)
        after, (errors, wide, agreement) = self._measure(load_model(output)), rounding
        return CompressionResult(
            str(output), before, after, len(dev), self._texts.has_references, agreement, errors, wide, work.seconds
        )

    def _choose_dev(self) -> list[Pair]:
        """As many pairs as the time allows."""
        dev, texts = self._texts.dev, self._texts
        if texts.held_out:
            logger.info("holding out %s sentences to measure on; the input model may have seen them", f"{len(dev):,}")
        if self._plan.minutes is not None and len(dev) > _FEWEST_MEASURED:
            translator = self._on_cpu(self._plan.model)
            self._translate(translator, [dev[0][0]])  # Loads the kernels.
            started = time.monotonic()
            self._translate(translator, [text for text, _ in dev[:: len(dev) // _FEWEST_MEASURED][:_FEWEST_MEASURED]])
            count = int(_FEWEST_MEASURED * _MEASURING * self._work.seconds_left() / (time.monotonic() - started))
            dev = [
                dev[at] for at in np.linspace(0, len(dev) - 1, min(len(dev), max(count, _FEWEST_MEASURED)), dtype=int)
            ]
        if texts.has_references:
            return dev
        sources = [text for text, _ in dev]
        references = self._translate(self._on_cpu(self._plan.model, "float32"), sources)
        if not any(references):
            raise TolkaError("the model translates nothing of the sample text; give --dev (dev=)")
        return list(zip(sources, map(one_line, references), strict=True))

    def _measure(self, model: StoredModel) -> Figures:
        assert model.folder
        logger.info("measuring %s", model.folder)
        scores, facts = evaluate(self._on_cpu(model), self._dev, *self._languages), info(model.folder)
        assert scores.sentences_per_second
        return Figures(scores.bleu, scores.chrf, scores.sentences_per_second, facts.parameters, facts.stored_bytes)

    def _warn_of_blind_spots(self, before: Figures) -> None:
        plan = self._plan
        if self._texts.has_references and before.bleu < LEAST_BLEU:
            logger.warning(
                "the input model's BLEU is only %.2f, so the floor goes by chrF; is the dev set the right way round?",
                before.bleu,
            )
        directions = sum(len(route.sources) * len(route.targets) for route in plan.model.manifest.routes)
        if plan.prunes and plan.student is None and directions > 1:
            logger.warning(
                "pruning is guided and measured by %s to %s alone; the model's other directions may lose far more",
                *self._languages,
            )

    def _keep_time_for_the_end(self, measuring: float, parameters: int) -> None:
        plan, work = self._plan, self._work
        if plan.minutes is None:
            return
        self._translate(self._on_cpu(plan.model, "float32"), ["a"])  # The last check must not wait for a compiler.
        if plan.student is not None:  # With the largest vocabulary that it may get.
            shape = resolve_settings(plan.student, plan.settings(retraining=False)).model
            ours = sum(math.prod(each.shape) for each in assemble(shape).parameters())
            measuring, parameters = measuring * min(1.0, 4 * ours / parameters), ours
        work.reserve = 2 + 1.5 * measuring + parameters / _ROUNDED_A_SECOND
        if work.seconds_left() < _LEAST_SECONDS and not work.holds_work():
            needed = (work.seconds + work.reserve + _LEAST_SECONDS) / 60
            raise TolkaError(f"no time is left to train: measuring and rounding alone take {needed:.2f} minutes")

    @cached_property
    def _corpora(self) -> list[Sequence[Path]]:
        """The references and the teacher's translations, as far as there are any."""
        texts, folder = self._texts, self._work.folder
        corpora: list[Sequence[Path]] = []
        if texts.parallel:
            corpora.append(
                write_pairs(folder / "references", texts.pairs()) if texts.held_out else texts.parallel.paths
            )
        if "sequence" in self._plan.distil:
            lines = self._work.once("translated", int, self._translate_sources)
            taught = zip(islice(texts.sources(), lines), read_lines(folder / "taught.txt"), strict=False)
            corpora.append(write_pairs(folder / "translations", taught))
        return corpora

    def _translate_sources(self) -> int:
        teacher = Translator(self._plan.model, device=self._device, threads=self._threads)
        seconds, path = _TRANSLATING * self._work.seconds_left(), self._work.folder / "taught.txt"

        def translate(block: Sequence[str]) -> list[str]:
            self._work.save()  # The clock, in case of a crash.
            return self._translate(teacher, block)

        return translate_into(path, self._texts.sources(), translate, seconds)

    def _train(self, name: str, share: float, preset: str | None = None, init: Path | None = None) -> StoredModel:
        plan, corpora, work = self._plan, self._corpora, self._work
        minutes = plan.minutes and work.once(name, float, lambda: max(share * work.seconds_left(), _LEAST_SECONDS) / 60)
        began = work.once(f"{name} began", float, lambda: work.seconds)
        logger.info("training the %s model", name)
        result = train(
            corpora,
            write_pairs(work.folder / "validation", self._texts.dev) if self._texts.has_references else self._dev,
            *self._languages,
            work.folder / name,
            init=init,
            resume=True,
            preset=preset,
            minutes=minutes,
            steps=plan.steps,
            settings=plan.settings(retraining=init is not None),
            seed=plan.seed,
            threads=self._threads,
            device=self._device,
        )
        work.advance_to(began + result.seconds)  # After a crash, only the training's checkpoint knew of that time.
        if result.interrupted:
            raise KeyboardInterrupt
        return load_model(result.folder)

    def _prune(self, model: StoredModel) -> StoredModel:
        from tolka.compression.importance import prune_by_importance

        plan, folder = self._plan, (self._work.folder / "cut").resolve()
        if not (folder / CONFIG).exists():
            assert plan.source and plan.target
            direction, corpus = (plan.source, plan.target), Corpus(self._corpora[0], *self._languages)
            encoder = PairEncoder(model, [direction], self._threads)
            pairs = encoder.encode(list(islice(corpus, 0, None, math.ceil(len(corpus) / _RANKED_PAIRS))))
            encoder.require_pairs(corpus.name)
            seconds = _RANKING * self._work.seconds_left()
            shares = plan.prune_heads, plan.prune_units
            write_folder(folder, prune_by_importance(model, pairs, direction, *shares, self._device, seconds))
        return load_model(folder) if plan.steps == 0 else self._train("pruned", 1.0, init=folder)

    def _on_cpu(self, model: StoredModel, precision: str | None = None) -> Translator:
        model = dataclasses.replace(model, identity=None) if precision else model  # Not worth a place in the cache.
        return Translator(model, precision=precision, device="cpu", threads=self._threads)

    def _translate(self, translator: Translator, texts: Sequence[str]) -> list[str]:
        return [result.text for result in translator.translate(texts, *self._languages)]
