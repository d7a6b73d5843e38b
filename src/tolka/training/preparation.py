"""What comes before the first step: the settings, the model to start from, and the corpora as token ids."""

import dataclasses
import logging
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from tolka.config.manifest import Manifest
from tolka.config.resolve import resolve_settings
from tolka.config.training import Settings
from tolka.data.batches import Stretch
from tolka.data.directions import language_marks, routes_for
from tolka.data.encoding import PairEncoder
from tolka.data.pairs import TokenPairs
from tolka.data.token_files import map_pairs, write_pairs
from tolka.data.vocabulary import SAMPLE_CHARACTERS, SPECIAL_TOKENS, learn_vocabulary, sample_texts
from tolka.errors import TolkaError
from tolka.store.load import load_model
from tolka.store.stored import StoredModel
from tolka.text.languages import base_language, choose_direction
from tolka.training.defaults import Facts, choose_defaults
from tolka.training.prepared import DevSet, Index, Prepared, is_prepared, load_prepared, save_prepared
from tolka.training.request import Request
from tolka.training.selection import Selection, select_pairs
from tolka.training.start import Start, load_start
from tolka.training.teacher.vocabulary import student_of
from tolka.translation.framing import Framing

__all__ = ["DevSet", "Prepared", "prepare"]

_PAIRS_AT_ONCE = 10_000
_SHORTEST_SEGMENT = 32

logger = logging.getLogger(__name__)


def prepare(request: Request, folder: Path, threads: int, on_gpu: bool = False) -> Prepared:
    """What an earlier start of the same run left in `folder` is used as it is, settings and all."""
    if not is_prepared(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        _prepare(request, folder, threads, on_gpu)
    return load_prepared(folder)


def _prepare(request: Request, folder: Path, threads: int, on_gpu: bool) -> None:
    shape = None if request.init is None else load_model(request.init).manifest.model
    selections, dev = select_pairs(request)
    sample, characters = _sample(selections)
    pairs = sum(len(each) * len(request.served(each.direction)) for each in selections)
    seen, (first, *others) = characters * (2 if request.both_directions else 1), request.directions
    reversible = not others and base_language(first[0]) != base_language(first[1])
    facts = Facts(pairs, seen, request.minutes, threads, request.preset, request.over_preset, shape, reversible, on_gpu)
    if teacher := request.stated.teacher.model:
        facts = dataclasses.replace(facts, reversible=False, teacher=load_model(teacher).manifest.model)
    preset, defaults = choose_defaults(facts)
    settings = resolve_settings(preset, {**defaults, **request.over_preset})
    if request.init is None:
        start = Start(_new_model(request, settings, sample, characters, threads))
    else:
        start = _carried_model(request, request.init, settings, selections, threads)
    del sample
    model, manifest = start.model, start.model.manifest
    fingerprint, stretches = _tokenize(request, selections, model, folder, threads)
    longest = int(map_pairs(folder, manifest.model).source.lengths().max())
    manifest = replace(manifest, segment_length=max(manifest.segment_length, longest))
    settings = replace(settings, model=manifest.model, decoding=manifest.decoding)
    index = Index(settings, list(dev.items()), fingerprint, stretches, list(model.weights), dict(start.first_new_rows))
    save_prepared(folder, dataclasses.replace(model, manifest=manifest), index)


def _sample(selections: Sequence[Selection]) -> tuple[list[str], int]:
    """Text for the vocabulary, in which each corpus has room for its share of the training; and all the characters."""
    shares = [len(each) * each.weight for each in selections]
    samples = [
        sample_texts(each, SAMPLE_CHARACTERS * share / sum(shares))
        for each, share in zip(selections, shares, strict=True)
    ]
    return [text for texts, _ in samples for text in texts], sum(characters for _, characters in samples)


def _new_model(request: Request, settings: Settings, sample: list[str], characters: int, threads: int) -> StoredModel:
    if settings.teacher.model:
        student = student_of(load_model(settings.teacher.model), settings, request.directions[0], sample, threads)
        return dataclasses.replace(student, manifest=replace(student.manifest, segment_length=_SHORTEST_SEGMENT))
    tokenizer = learn_vocabulary(sample, settings.vocabulary, threads, language_marks(request.directions), characters)
    config, routes = replace(settings.model, vocabulary_size=tokenizer.size), routes_for(request.directions, tokenizer)
    manifest = Manifest(config, SPECIAL_TOKENS, routes, settings.decoding, _SHORTEST_SEGMENT)
    return StoredModel(manifest, tokenizer, tokenizer, {})


def _carried_model(
    request: Request, init: str, settings: Settings, selections: Sequence[Selection], threads: int
) -> Start:
    def texts() -> Iterator[tuple[str, str]]:
        for selection in selections:
            for source, target in selection:
                yield source, target
                if request.both_directions:
                    yield target, source

    start = load_start(init, settings, request.overrides, request.directions, texts, threads)
    manifest = start.model.manifest
    first, *others = {Framing(manifest, choose_direction(manifest.routes, *each)).start for each in request.directions}
    if others:
        raise TolkaError(f"{init} starts its decoder with the target's mark, so it can learn only one target in a run")
    manifest = replace(manifest, tokens=replace(manifest.tokens, start=first))
    return dataclasses.replace(start, model=dataclasses.replace(start.model, manifest=manifest))


def _tokenize(
    request: Request, selections: Sequence[Selection], model: StoredModel, folder: Path, threads: int
) -> tuple[str, list[Stretch]]:
    """Returns the checksum of the token files, and the stretch that each corpus fills."""
    stretches: list[Stretch] = []

    def blocks() -> Iterator[TokenPairs]:
        for selection in selections:
            encoder, remaining = PairEncoder(model, request.served(selection.direction), threads), iter(selection)
            while block := list(islice(remaining, _PAIRS_AT_ONCE)):
                yield encoder.encode(block)
            encoder.require_pairs(selection.corpus.name)
            for reason, count in encoder.left_out.items():
                logger.warning("%s: left out %s pairs %s", selection.corpus.name, f"{count:,}", reason)
            stretches.append(Stretch(encoder.kept, selection.weight))

    return write_pairs(folder, blocks(), model.manifest.model), stretches
