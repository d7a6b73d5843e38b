"""Which pairs a run trains on, and which it is validated on."""

import logging
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from tolka.data.audit import audit
from tolka.data.corpus import Corpus
from tolka.data.directions import Codes
from tolka.errors import TolkaError
from tolka.training.request import Request

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 1000
_MOST_DEV_PAIRS = 3000

Texts = list[tuple[str, str]]

logger = logging.getLogger(__name__)


@dataclass
class Selection:
    """The pairs of one corpus that are trained on. They stay in its files."""

    corpus: Corpus
    direction: Codes
    weight: float
    kept: NDArray[np.bool_]

    def __len__(self) -> int:
        return int(self.kept.sum())

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return compress(self.corpus, self.kept)


def select_pairs(request: Request) -> tuple[list[Selection], dict[Codes, Texts]]:
    """What is left of each corpus after the audit, and a dev set for each direction."""
    corpora = [Corpus(paths, *direction) for paths, direction in request.train]
    dev = _given_dev(request)
    selections, clean = [], request.stated.data.clean
    for corpus, (_, direction), weight in zip(corpora, request.train, request.weights, strict=True):
        report = audit(corpus, [*dev.get(direction, []), *_reversed(dev.get(direction[::-1], []))])
        logger.log(logging.INFO if report.kept.all() else logging.WARNING, "%s", "\n".join(report.lines))
        if not clean and not report.kept.all():
            logger.info("data.clean is false, so the pairs marked as left out are kept")
        elif not report.kept.any():
            raise TolkaError(f"the audit drops every pair of {corpus.name}; to keep them, set data.clean=false")
        selections.append(Selection(corpus, direction, weight, report.kept | (not clean)))
    held_out: set[str] = set()
    for selection in selections:
        if selection.direction not in dev:
            _add_dev(dev, request, selection.direction, _hold_out(selection))
            held_out |= {_key(text) for each in request.served(selection.direction) for text, _ in dev[each]}
    for selection in selections if held_out else ():
        _drop(selection, held_out)
    return selections, {each: dev[each][:: -(-len(dev[each]) // _MOST_DEV_PAIRS)] for each in request.directions}


def _given_dev(request: Request) -> dict[Codes, Texts]:
    given: dict[Codes, Texts] = {}
    for paths, direction in request.dev:
        corpus = Corpus(paths, *direction)
        if not (texts := [pair for pair in corpus if all(map(str.strip, pair))]):
            raise TolkaError(f"every pair of {corpus.name} has an empty side")
        given.setdefault(direction, []).extend(texts)
    dev = dict(given)
    for direction, texts in given.items():
        _add_dev(dev, request, direction, texts)
    return dev


def _add_dev(dev: dict[Codes, Texts], request: Request, direction: Codes, texts: Texts) -> None:
    dev[direction] = texts
    if request.both_directions:
        dev.setdefault(direction[::-1], _reversed(texts))


def _hold_out(selection: Selection) -> Texts:
    """The same pairs whatever the run's seed, so that runs can be compared."""
    count = min(max(1, int(_HELD_OUT_SHARE * len(selection))), _MOST_HELD_OUT)
    chosen = np.zeros_like(selection.kept)
    chosen[np.random.default_rng(0).choice(np.flatnonzero(selection.kept), count, replace=False)] = True
    texts = {_key(pair[0]): pair for pair in compress(selection.corpus, chosen) if all(map(str.strip, pair))}
    if not texts:
        raise _too_few(selection)
    logger.info("holding out %s pairs of %s as the dev set", f"{len(texts):,}", selection.corpus.name)
    return list(texts.values())


def _drop(selection: Selection, sources: set[str]) -> None:
    """On either side, since one direction's target is another's source."""
    unseen = (_key(source) not in sources and _key(target) not in sources for source, target in selection.corpus)
    selection.kept &= np.fromiter(unseen, bool, len(selection.kept))
    if not len(selection):
        raise _too_few(selection)


def _too_few(selection: Selection) -> TolkaError:
    return TolkaError(f"{selection.corpus.name} has too few different pairs to hold out a dev set; give --dev (dev=)")


def _key(text: str) -> str:
    """Equal for texts that differ only in case, white space or the encoding of accents."""
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def _reversed(texts: Texts) -> Texts:
    return [(target, source) for source, target in texts]
