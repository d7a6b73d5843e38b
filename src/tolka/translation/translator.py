"""The Python interface to translation."""

import functools
import os
import threading
from collections.abc import Hashable, Iterable, Sequence

from tolka.backends.cpu.engine import PRECISIONS
from tolka.errors import TolkaError, require_choice
from tolka.files import PathLike
from tolka.hardware import resolve_threads
from tolka.search.beam import Hypothesis, Task
from tolka.store.load import load_model
from tolka.store.stored import StoredModel
from tolka.translation.engines import BACKENDS, choose_backend, make_engine
from tolka.translation.results import Translation, assemble_translation
from tolka.translation.scheduler import search_all
from tolka.translation.tasks import Setup

Model = PathLike | StoredModel


class Translator:
    """A loaded model. Threads may share it: their calls take turns, and each uses all of its compute threads.

    Args:
        model: a tolka model folder, a Hugging Face folder or a hub name; or a list of them, as an ensemble.
        precision: `int8`, or `float32` for the model's exact output. The default is `int8` where the back end has it.
        device: `cpu` or `auto`, which is the CPU too.
        threads: compute threads; by default one for each processor that the process is granted.
        backend: `cpu`, the fast engine, or `torch`, the float32 reference. `auto` takes the fast engine if it has all
            of the model's parts.
    """

    def __init__(
        self,
        model: Model | Sequence[Model],
        *,
        precision: str | None = None,
        device: str = "auto",
        threads: int | None = None,
        backend: str = "auto",
    ) -> None:
        require_choice("device", device, ("auto", "cpu"))
        require_choice("back end", backend, BACKENDS)
        require_choice("precision", precision or "float32", PRECISIONS)
        self.threads = resolve_threads(threads)
        names = [model] if isinstance(model, str | os.PathLike | StoredModel) else list(model)
        members = [each if isinstance(each, StoredModel) else load_model(each) for each in names]
        if not members or not all(members[0].can_join(other) for other in members[1:]):
            raise TolkaError("an ensemble needs models with the same vocabulary, languages and length limit")
        self._model = members[0]
        backend, self.precision = choose_backend([member.manifest.model for member in members], backend, precision)
        self._engines = [make_engine(member, backend, self.precision, self.threads) for member in members]
        self._lock = threading.Lock()
        self._setups = functools.lru_cache(16, typed=True)(functools.partial(_setup, self._model))

    def languages(self, source: str | None = None, target: str | None = None) -> tuple[str, str]:
        """The model's own codes for these. If none or several fit, the error lists what the model has."""
        direction = self._setup(source, target, False).direction
        return direction.source.code, direction.target.code

    def translate(
        self,
        texts: str | Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        split: bool = True,
        raw: bool = False,
        prefix: str | Iterable[str] = "",
        **decoding: int | float | str | None,
    ) -> list[Translation]:
        """One translation for each text, in order. A single string counts as a list of one.

        Args:
            source, target: language codes. Each may be left out when the model leaves no doubt.
            split: translate each text sentence by sentence. If false, each text is one segment.
            raw: the bare model and search, with no handling of text. A model that needs a task prefix or language
                marks gets them only if a language is named.
            prefix: what every translation must start with, or one such string for each text.
            decoding: changes to the model's `DecodingConfig`, such as `beam=1`, `n_best=3` or `temperature=0.7`.
        """
        setup, checked = self._setup(source, target, raw, **decoding), _checked(texts)
        prefixes = _checked(
            [prefix or ""] * len(checked) if isinstance(prefix, str | None) else prefix, "prefix", len(checked)
        )
        plans = [setup.segmenter.raw(text) if raw else setup.segmenter.plan(text, split) for text in checked]
        tokenizer = self._model.target_tokenizer
        tasks = [
            [
                setup.tasks(tokens, tuple(tokenizer.encode(start.strip())) if start and not number else ())
                for number, tokens in enumerate(plan.sources)
            ]
            for plan, start in zip(plans, prefixes, strict=True)
        ]
        found = self._search(setup, (task for text in tasks for sentence in text for task in sentence))
        return [
            assemble_translation(
                plan,
                [[hypothesis for task in sentence for hypothesis in found[task]] for sentence in text],
                tokenizer,
                setup.rules.decoding,
            )
            for plan, text in zip(plans, tasks, strict=True)
        ]

    def score(
        self,
        texts: str | Iterable[str],
        translations: str | Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        raw: bool = False,
        length_penalty: str | None = None,
        length_exponent: float | None = None,
    ) -> list[float]:
        """The score of each pair, taken as one segment. With `length_exponent=0` it is the log-probability."""
        penalty = {"length_penalty": length_penalty, "length_exponent": length_exponent}
        setup, checked = (
            self._setup(source, target, raw, **penalty, beam=1, n_best=1),
            _checked(texts),
        )
        tasks = [
            setup.scoring_task(setup.segmenter.raw(text).sources[0], self._model.target_tokenizer.encode(translation))
            for text, translation in zip(checked, _checked(translations, "translation", len(checked)), strict=True)
        ]
        found = self._search(setup, tasks)
        return [found[task][0].score for task in tasks]

    def _setup(self, source: str | None, target: str | None, raw: bool, /, **decoding: object) -> Setup:
        for name, code in {"source": source, "target": target}.items():
            if not isinstance(code, str | None):
                raise TolkaError(f"{name} is {type(code).__name__}, not a language code")
        for name, value in decoding.items():
            if not isinstance(value, Hashable):
                raise TolkaError(f"bad setting {name}: it cannot be a {type(value).__name__}")
        return self._setups(source, target, raw, **decoding)

    def _search(self, setup: Setup, tasks: Iterable[Task]) -> dict[Task, list[Hypothesis]]:
        distinct = list(dict.fromkeys(tasks))
        with self._lock:
            return dict(zip(distinct, search_all(self._engines, setup.rules, distinct), strict=True))


def _setup(model: StoredModel, source: str | None, target: str | None, raw: bool, /, **decoding: object) -> Setup:
    changes = {name: value for name, value in decoding.items() if value is not None}
    return Setup(model, source, target, raw, changes)


def _checked(texts: str | Iterable[str], kind: str = "text", count: int | None = None) -> list[str]:
    checked = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    if count not in (None, len(checked)):
        raise TolkaError(f"each text needs one {kind}, but there are {count} and {len(checked)}")
    for number, text in enumerate(checked, 1):
        if not isinstance(text, str):
            raise TolkaError(f"{kind} {number} is {type(text).__name__}, not a string")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise TolkaError(
                f"{kind} {number} is not valid Unicode; was it decoded with the right encoding?"
            ) from error
    return checked
