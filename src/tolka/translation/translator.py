"""The Python interface to translation."""

import functools
import os
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.hardware import resolve_threads
from tolka.search.beam import Hypothesis, SearchRules, Task
from tolka.store.load import load_model
from tolka.store.stored import StoredModel
from tolka.text.alphabet import Alphabet
from tolka.text.languages import UNSTATED, Direction, choose_direction
from tolka.text.spans import Annotated, Range
from tolka.translation.engines import choose_backend, choose_device, make_engine
from tolka.translation.readings import Reader
from tolka.translation.restoring import needs_alignment
from tolka.translation.results import Translation, Writer
from tolka.translation.rounds import Rounds
from tolka.translation.scheduler import Scheduler, check_cancel
from tolka.translation.segments import Segmenter
from tolka.translation.stand_ins import StandIns
from tolka.translation.tasks import Setup

if TYPE_CHECKING:
    from tolka.model.parts import Floats
    from tolka.translation.glossary import Glossary

Model = PathLike | StoredModel

_ALIGNED_AT_ONCE = 256  # Sentences, between which a cancellation is noticed.


class Translator:
    """A loaded model. Threads may share it: their calls join the same batches, and never affect one another's results.

    Args:
        model: a tolka model folder, a Hugging Face folder or a hub name; or a list of them, as an ensemble.
        precision: `int8` on the CPU and `bfloat16` or `float16` on a GPU, or `float32` for the model's exact output.
        device: `cpu`, `cuda` or `cuda:N`. `auto` takes any GPU, unless `int8` or `backend="cpu"` is named.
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
        self.device = choose_device(device, backend, precision)
        self.threads = resolve_threads(threads)
        names = [model] if isinstance(model, str | os.PathLike | StoredModel) else list(model)
        members = [each if isinstance(each, StoredModel) else load_model(each) for each in names]
        if not members or not all(members[0].can_join(other) for other in members[1:]):
            raise TolkaError("an ensemble needs models with the same vocabulary, languages and length limit")
        self._model = members[0]
        choice = choose_backend([member.manifest.model for member in members], self.device, backend, precision)
        self.precision, self._engines = choice.precision, [make_engine(each, choice, self.threads) for each in members]
        self._scheduler = Scheduler(self._engines, self._model.manifest.model.max_length)
        self._setups = functools.lru_cache(16, typed=True)(functools.partial(_make_setup, self._model))
        self._alphabet = Alphabet(self._model.source_tokenizer, self._model.target_tokenizer)
        self._stand_ins: dict[Direction, StandIns] = {}
        self._finding_stand_ins = threading.Lock()

    def languages(self, source: str | None = None, target: str | None = None) -> tuple[str, str]:
        """The model's own codes for these. If none or several fit, the error lists what the model has."""
        direction = self._setup(source, target, False).direction
        return direction.source.code, direction.target.code

    def translate(
        self,
        texts: str | Annotated | Iterable[str | Annotated],
        source: str | None = None,
        target: str | None = None,
        *,
        split: bool = True,
        raw: bool = False,
        prefix: str | Iterable[str] = "",
        glossary: "Mapping[str, str] | PathLike | Glossary | None" = None,
        align: bool = False,
        cancel: threading.Event | None = None,
        **decoding: int | float | str | None,
    ) -> list[Translation]:
        """One translation for each text, in order. A single string counts as a list of one.

        Args:
            source, target: language codes. Each may be left out when the model leaves no doubt.
            split: translate each text sentence by sentence. If false, each text is one segment.
            raw: the bare model and search, with no handling of text. A model that needs a task prefix or language
                marks gets them only if a language is named.
            prefix: what every translation must start with, or one such string for each text.
            glossary: source terms and the translations that they must get, or a TSV or CSV file of them.
            align: fill in each result's `alignment`.
            cancel: once another thread sets this, the call's work is dropped and it raises `TolkaError`.
            decoding: changes to the model's `DecodingConfig`, such as `beam=1`, `n_best=3` or `temperature=0.7`.
        """
        setup, (checked, kept) = self._setup(source, target, raw, **decoding), _annotated(texts)
        if isinstance(prefix, str | None):
            prefixes = [checked_texts(prefix or "", "prefix")[0].strip()] * len(checked)
        else:
            prefixes = [each.strip() for each in checked_texts(prefix, "prefix", len(checked))]
        reader = self._reader(setup)
        segmenter = Segmenter(reader, self._alphabet, self._model, split, _glossary(glossary, setup))
        passages = list(map(segmenter.raw if raw else segmenter.plan, checked, kept, prefixes))
        parts = [*passages, *(part for passage in passages if passage.branches for part in passage.all_branches())]
        search, link = functools.partial(self._search, cancel=cancel), functools.partial(self._align, cancel=cancel)
        rounds = Rounds(self._model, setup, reader, search, link)
        rounds.translate(parts, segmenter)
        sentences = (sentence for part in parts for sentence in part.sentences)
        placing = [each for each in sentences if align or (each.reading.rewrite and needs_alignment(each.reading))]
        n_best = setup.rules.decoding.n_best
        if placing:
            rounds.align([draft for sentence in placing for draft in sentence.drafts[:n_best]])
        return list(map(Writer(reader.languages[1], n_best, raw, align).translation, passages))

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
            checked_texts(texts),
        )
        reader = self._reader(setup)
        tasks = [
            setup.scoring_task(reader.raw(text).tokens, self._model.target_tokenizer.encode(translation))
            for text, translation in zip(checked, checked_texts(translations, "translation", len(checked)), strict=True)
        ]
        found = self._search(setup.rules, tasks)
        return [found[task][0].score for task in tasks]

    def search_tokens(
        self, sources: Sequence[Sequence[int]], source: str | None, target: str | None, beam: int | None = None
    ) -> list[Hypothesis]:
        """The best hypothesis for each source, given as token ids without marks. No text is handled."""
        setup = self._setup(source, target, False, beam=beam, n_best=1, sample=False)
        tasks = [setup.tasks(tokens)[0] for tokens in sources]
        found = self._search(setup.rules, tasks)
        return [found[task][0] for task in tasks]

    def _setup(self, source: str | None, target: str | None, raw: bool, /, **decoding: object) -> Setup:
        for name, code in {"source": source, "target": target}.items():
            if not isinstance(code, str | None):
                raise TolkaError(f"{name} is {type(code).__name__}, not a language code")
        for name, value in decoding.items():
            if not isinstance(value, Hashable):
                raise TolkaError(f"bad setting {name}: it cannot be a {type(value).__name__}")
        return self._setups(source, target, raw, **decoding)

    def _reader(self, setup: Setup) -> Reader:
        return Reader(self._model, setup, functools.partial(self._stand_ins_for, setup.direction))

    def _stand_ins_for(self, direction: Direction) -> StandIns:
        """Found on first need, with settings of their own, so that they are the same for every call."""
        if direction not in self._stand_ins:
            model = self._model
            setup = Setup(model, direction, False, {"beam": 1, "n_best": 1, "min_length": 0, "max_length": 24})

            def translate(texts: list[str]) -> list[str]:
                sources = [model.source_tokenizer.encode(text)[: setup.framing.source_room] for text in texts]
                tasks = [setup.tasks(tokens)[0] for tokens in sources]
                found = self._search(setup.rules, tasks)
                return [model.target_tokenizer.decode(found[task][0].tokens) for task in tasks]

            with self._finding_stand_ins:
                if direction not in self._stand_ins:
                    self._stand_ins[direction] = StandIns(model.source_tokenizer, model.target_tokenizer, translate)
        return self._stand_ins[direction]

    def _search(
        self, rules: SearchRules, tasks: Iterable[Task], cancel: threading.Event | None = None
    ) -> dict[Task, list[Hypothesis]]:
        if not (distinct := list(dict.fromkeys(tasks))):
            return {}
        return dict(zip(distinct, self._scheduler.search(rules, distinct, cancel), strict=True))

    def _align(self, pairs: Sequence[tuple[Task, Hypothesis]], cancel: threading.Event | None) -> list["Floats"]:
        from tolka.translation.alignment import align_tokens

        strengths = []
        for first in range(0, len(pairs), _ALIGNED_AT_ONCE):
            check_cancel(cancel)
            strengths += align_tokens(self._engines[0], pairs[first : first + _ALIGNED_AT_ONCE])
        return strengths


def _make_setup(model: StoredModel, source: str | None, target: str | None, raw: bool, /, **decoding: object) -> Setup:
    changes = {name: value for name, value in decoding.items() if value is not None}
    bare = raw and source is None and target is None
    return Setup(model, UNSTATED if bare else choose_direction(model.manifest.routes, source, target), raw, changes)


def _glossary(glossary: "Mapping[str, str] | PathLike | Glossary | None", setup: Setup) -> "Glossary | None":
    if glossary is None:
        return None
    if setup.raw:
        raise TolkaError("the raw model takes no glossary; leave out --raw (raw=)")
    from tolka.translation.glossary import load_glossary

    stated = setup.direction != UNSTATED
    return load_glossary(glossary, *(language.code for language in setup.direction if stated))


def _annotated(texts: str | Annotated | Iterable[str | Annotated]) -> tuple[list[str], list[Sequence[Range]]]:
    """The texts, and the stretches that each is to keep."""
    given = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str | Annotated) else [texts]
    checked = checked_texts([each.text if isinstance(each, Annotated) else each for each in given])
    kept: list[Sequence[Range]] = [()] * len(given)
    for at, each in enumerate(given):
        if isinstance(each, Annotated):
            kept[at] = [(start, end) for start, end in each.kept]
            if not all(0 <= start <= end <= len(each.text) for start, end in each.kept):
                raise TolkaError(f"text {at + 1} is to keep a stretch that lies outside it")
    return checked, kept


def checked_texts(texts: str | Iterable[str], kind: str = "text", count: int | None = None) -> list[str]:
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
