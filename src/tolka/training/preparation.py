"""What comes before the first step: the preset, the vocabulary and the corpus as token ids."""

import logging
from dataclasses import dataclass
from itertools import islice

import msgspec

from tolka.config.manifest import Manifest, Route
from tolka.config.training import Settings
from tolka.data.corpus import Corpus
from tolka.data.pairs import TokenPairs, tokenize_pairs
from tolka.data.vocabulary import SPECIAL_TOKENS, learn_vocabulary
from tolka.errors import TolkaError
from tolka.text.sentencepiece_tokenizer import SentencePieceTokenizer

_DEV_PAIRS = 3000
_SHORTEST_SEGMENT = 32

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    settings: Settings
    manifest: Manifest
    tokenizer: SentencePieceTokenizer
    train: TokenPairs
    dev: TokenPairs
    dev_texts: list[tuple[str, str]]


def choose_preset(pairs: int, minutes: float | None, threads: int) -> str:
    """`small` needs both the data to fill it and the time to get through that data several times."""
    return "small" if pairs >= 100_000 and (minutes is None or minutes * threads >= 240) else "tiny"


def prepare(train: Corpus, dev: Corpus, route: Route, settings: Settings, threads: int) -> Prepared:
    tokenizer = learn_vocabulary(train, settings.vocabulary, threads)
    model = msgspec.structs.replace(settings.model, vocabulary_size=tokenizer.size)
    dev_texts = [pair for pair in islice(dev, 0, None, -(-len(dev) // _DEV_PAIRS)) if all(map(str.strip, pair))]
    train_pairs, left_out = tokenize_pairs(train, tokenizer, SPECIAL_TOKENS.end, model.max_length, threads)
    dev_pairs, dev_left_out = tokenize_pairs(dev_texts, tokenizer, SPECIAL_TOKENS.end, model.max_length, threads)
    for corpus, pairs, reasons in ((train, train_pairs, left_out), (dev, dev_pairs, dev_left_out)):
        if not len(pairs):
            why = " or ".join(reasons) or "with an empty side"
            raise TolkaError(f"{corpus.source} and {corpus.target} hold only pairs {why}")
    for reason, count in left_out.items():
        logger.warning("left out %s of %s training pairs %s", f"{count:,}", f"{len(train):,}", reason)
    segment_length = max(int(train_pairs.source.lengths().max()), _SHORTEST_SEGMENT)
    manifest = Manifest(model, SPECIAL_TOKENS, (route,), settings.decoding, segment_length)
    settings = msgspec.structs.replace(settings, model=model)
    return Prepared(settings, manifest, tokenizer, train_pairs, dev_pairs, dev_texts)
