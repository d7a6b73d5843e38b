"""Learning one SentencePiece vocabulary for both languages."""

import io
import math
import random
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentencepiece

from tolka.config.data import VocabularyConfig
from tolka.config.manifest import SpecialTokens
from tolka.data.corpus import Corpus
from tolka.errors import TolkaError
from tolka.text.sentencepiece_tokenizer import SentencePieceTokenizer

# The ids and the start token are fairseq's, which Hugging Face's M2M100 and CTranslate2 also expect.
_IDS: dict[str, Any] = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}
SPECIAL_TOKENS = SpecialTokens(start=_IDS["eos_id"], end=_IDS["eos_id"])

_SAMPLE_PAIRS = 500_000
_FIXED_PIECES = len(_IDS) + 256  # With a piece for each byte, no text is ever unknown.
_LARGEST = 37_000


def learn_vocabulary(corpus: Corpus, config: VocabularyConfig, threads: int) -> SentencePieceTokenizer:
    sampler, share = random.Random(0), _SAMPLE_PAIRS / len(corpus)
    sample = [text for pair in corpus if sampler.random() < share for text in pair]
    size = config.size or _size_for(sample)
    serialized = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        rules = Path(scratch, "normalisation.tsv")
        rules.write_text("".join(_normalisation_rules()), "ascii")
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sample),
                model_writer=serialized,
                model_type=config.algorithm,
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999,
                normalization_rule_tsv=str(rules),
                num_threads=threads,
                minloglevel=2,
                **_IDS,
            )
        except (RuntimeError, ValueError) as error:
            if "smaller than required_chars" in str(error):
                raise TolkaError(f"vocabulary.size={size} is too small for this corpus's characters") from error
            raise TolkaError(f"cannot learn a vocabulary from {corpus.source} and {corpus.target}: {error}") from error
    return SentencePieceTokenizer(serialized.getvalue())


def _size_for(sample: list[str]) -> int:
    """Every character, and merged pieces in proportion to the root of the text's length, as its words grow."""
    text = unicodedata.normalize("NFC", "".join(" ".join(line.split()) for line in sample))  # As it will be learned.
    return min(_FIXED_PIECES + len(set(text)) + int(3.5 * math.sqrt(len(text))), _LARGEST)


def _normalisation_rules() -> Iterator[str]:
    """Compose accents (NFC) and unify white space, as lines of code points.

    SentencePiece's default, NFKC, would also turn `，` into `,` and `²` into `2`, so that no model could write them.
    """
    for character in map(chr, range(1, 0x10000)):
        decomposed = unicodedata.normalize("NFD", character)
        if character.isspace() and character != " ":
            yield f"{ord(character):X}\t20\n"
        elif decomposed != character and unicodedata.normalize("NFC", decomposed) == character:
            yield " ".join(f"{ord(part):X}" for part in decomposed) + f"\t{ord(character):X}\n"
