"""The Python interface to translation."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from tolka.backends.cpu.engine import PRECISIONS, CpuEngine
from tolka.backends.engine import Engine
from tolka.config.decoding import MAX_BEAM
from tolka.config.manifest import Direction
from tolka.errors import TolkaError, require_choice, require_count, require_torch
from tolka.files import PathLike
from tolka.hardware import resolve_threads
from tolka.search.beam import Hypothesis, SearchRules
from tolka.store.load import load_model
from tolka.store.stored import StoredModel
from tolka.text.languages import choose_direction
from tolka.translation.scheduler import search_all
from tolka.translation.segments import Plan, Segmenter


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # Log-probability over the length penalty; for several sentences, their mean weighted by length.
    warnings: list[str]


class Translator:
    """A loaded model. Threads may share it: their calls take turns, and each uses all of its compute threads.

    Args:
        model: a tolka model folder, a Hugging Face folder or a hub name.
        precision: `int8`, or `float32` for the model's exact output. The default is `int8` where the back end has it.
        device: `cpu` or `auto`, which is the CPU too.
        threads: compute threads; by default one for each processor that the process is granted.
        backend: `cpu`, the fast engine, or `torch`, the float32 reference.
    """

    def __init__(
        self,
        model: PathLike | StoredModel,
        *,
        precision: str | None = None,
        device: str = "auto",
        threads: int | None = None,
        backend: str = "cpu",
    ) -> None:
        require_choice("device", device, ("auto", "cpu"))
        require_choice("back end", backend, ("cpu", "torch"))
        offered = list(PRECISIONS) if backend == "cpu" else ["float32"]
        self.precision = offered[0] if precision is None else precision
        require_choice("precision", self.precision, offered)
        self.threads = resolve_threads(threads)
        self._model = model if isinstance(model, StoredModel) else load_model(model)
        self._engine = _make_engine(self._model, backend, self.precision, self.threads)
        self._lock = threading.Lock()
        self._all_tokens = np.zeros(self._model.manifest.model.vocabulary_size, np.int64)
        self._text_tokens_only = _ban_non_text(self._model)

    def direction(self, source: str | None = None, target: str | None = None) -> Direction:
        """The model's language pair that fits these codes. If none or several do, the error lists what it has."""
        return choose_direction(self._model.manifest.directions, source, target)

    def translate(
        self,
        texts: str | Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        beam: int | None = None,
        split: bool = True,
        raw: bool = False,
    ) -> list[Translation]:
        """One translation for each text, in order. A single string counts as a list of one.

        Args:
            source, target: language codes. Each may be left out when the model leaves no doubt.
            beam: hypotheses kept for each sentence; 1 is greedy search. The default is the model's own.
            split: translate each text sentence by sentence. If false, each text is one segment.
            raw: the bare model and search, with no handling of text. A model that needs a task prefix gets one
                only if a language is named.
        """
        rules = self._rules(beam, raw)
        bare = raw and source is None and target is None
        segmenter = Segmenter(self._model, Direction("", "") if bare else self.direction(source, target))
        plans = [segmenter.raw(text) if raw else segmenter.plan(text, split) for text in _checked(texts)]
        sources = list(dict.fromkeys(tokens for plan in plans for tokens in plan.sources))
        with self._lock:
            found = dict(zip(sources, search_all(self._engine, rules, sources), strict=True))
        return [self._translation(plan, found) for plan in plans]

    def _rules(self, beam: int | None, raw: bool) -> SearchRules:
        manifest = self._model.manifest
        decoding = manifest.decoding
        if beam is not None:
            require_count("beam", beam, 1, MAX_BEAM)
            decoding = msgspec.structs.replace(decoding, beam=beam)
        banned = self._all_tokens if raw else self._text_tokens_only
        return SearchRules(decoding, manifest.tokens, manifest.model.max_length, banned, min_length=0 if raw else 1)

    def _translation(self, plan: Plan, found: Mapping[tuple[int, ...], Hypothesis]) -> Translation:
        hypotheses = [found[tokens] for tokens in plan.sources]
        text = plan.join([self._model.tokenizer.decode(hypothesis.tokens) for hypothesis in hypotheses])
        lengths = [len(hypothesis.tokens) + 1 for hypothesis in hypotheses]
        total = sum(hypothesis.score * length for hypothesis, length in zip(hypotheses, lengths, strict=True))
        warnings = list(dict.fromkeys(plan.warnings))
        if not all(hypothesis.complete for hypothesis in hypotheses):
            warnings.append("the translation reached its length limit, and may repeat itself or be cut short")
        return Translation(text, total / max(sum(lengths), 1), warnings)


def _make_engine(model: StoredModel, backend: str, precision: str, threads: int) -> Engine:
    if backend == "cpu":
        return CpuEngine(model.transformer, model.weights, precision, threads)
    require_torch("the torch back end")
    from tolka.backends.torch.decoder import TorchEngine

    return TorchEngine(model.transformer, model.weights, threads)


def _ban_non_text(model: StoredModel) -> np.ndarray:
    banned = np.zeros(model.manifest.model.vocabulary_size, np.int64)
    banned[model.tokenizer.non_text_tokens()] = banned[model.tokenizer.size :] = 1
    banned[model.manifest.tokens.end] = 0
    return banned


def _checked(texts: str | Iterable[str]) -> list[str]:
    checked = [texts] if isinstance(texts, str) else list(texts)
    for number, text in enumerate(checked, 1):
        if not isinstance(text, str):
            raise TolkaError(f"text {number} is {type(text).__name__}, not a string")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise TolkaError(f"text {number} is not valid Unicode; was it decoded with the right encoding?") from error
    return checked
