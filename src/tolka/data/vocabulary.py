"""Learning one SentencePiece vocabulary for all the languages of a run."""

import io
import math
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from tolka.config.data import VocabularyConfig
from tolka.config.manifest import SpecialTokens
from tolka.errors import TolkaError
from tolka.text.sentencepiece_tokenizer import SentencePieceTokenizer

# The ids and the start token are fairseq's, which Hugging Face's M2M100 and CTranslate2 also expect.
_IDS: dict[str, Any] = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}
MARKS = ("<s>", "<pad>", "</s>", "<unk>")  # Their pieces.
SPECIAL_TOKENS = SpecialTokens(start=_IDS["eos_id"], end=_IDS["eos_id"])

SAMPLE_CHARACTERS = 60_000_000  # Bounds the time and memory of learning.
_FIXED_PIECES = len(_IDS) + 256  # With a piece for each byte, no text is ever unknown.
_LARGEST = 37_000
_LONGEST_SENTENCE = 1048  # Characters. SentencePiece skips a sentence of more than 4,192 bytes.


def sample_texts(pairs: Iterable[tuple[str, str]], limit: float = SAMPLE_CHARACTERS) -> tuple[list[str], int]:
    """Both sides of evenly spaced pairs, within `limit` characters; and the characters of all the pairs."""
    sample, stride, sampled, total = list[tuple[str, str]](), 1, 0, 0
    for number, (source, target) in enumerate(pairs):
        total += len(source) + len(target)
        if number % stride == 0:
            sample.append((source, target))
            sampled += len(source) + len(target)
            if sampled > limit:
                sample, stride = sample[::2], 2 * stride
                sampled = sum(len(text) for pair in sample for text in pair)
    return [text for pair in sample for text in pair], total


def learn_vocabulary(
    texts: Sequence[str], config: VocabularyConfig, threads: int, marks: Sequence[str] = (), characters: int = 0
) -> SentencePieceTokenizer:
    """`marks` become pieces that no text is ever cut into. `characters` is the length of all that `texts` samples."""
    size = config.size or _size_for(texts, characters, len(marks))
    serialized = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        rules = Path(scratch, "normalisation.tsv")
        rules.write_text("".join(_normalisation_rules()), "ascii")
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=_learnable(texts),
                model_writer=serialized,
                model_type=config.algorithm,
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                control_symbols=list(marks),
                character_coverage=0.9999,
                normalization_rule_tsv=str(rules),
                num_threads=threads,
                minloglevel=2,
                **_IDS,
            )
        except (RuntimeError, ValueError) as error:
            if "smaller than required_chars" in str(error):
                raise TolkaError(f"vocabulary.size={size} is too small for this corpus's characters") from error
            raise TolkaError(f"cannot learn a vocabulary from this text: {error}") from error
    model = ModelProto.FromString(serialized.getvalue())
    model.normalizer_spec.ClearField("normalization_rule_tsv")  # A path on this machine. The rules themselves stay.
    return SentencePieceTokenizer(model.SerializeToString())


def _learnable(texts: Iterable[str]) -> Iterator[str]:
    """The texts, in parts that SentencePiece does not silently skip. It reserves U+2585 for itself."""
    for text in texts:
        for start in range(0, len(text), _LONGEST_SENTENCE):
            yield text[start : start + _LONGEST_SENTENCE].replace("\u2585", " ")


def _size_for(sample: Sequence[str], characters: int, marks: int) -> int:
    """Every character, and merged pieces in proportion to the root of the text's length, as its words grow."""
    alphabet, length = set[str](), 0
    for line in sample:
        text = unicodedata.normalize("NFC", " ".join(line.split()))  # As it will be learned.
        alphabet.update(text)
        length += len(text)
    whole = length * max(1, characters / max(1, sum(map(len, sample))))
    return min(_FIXED_PIECES + marks + len(alphabet) + merges_for(whole), _LARGEST)


def merges_for(characters: float) -> int:
    return int(3.5 * math.sqrt(characters))


def _normalisation_rules() -> Iterator[str]:
    """Compose accents (NFC) and unify white space, as lines of code points.

    SentencePiece's default, NFKC, would also turn `，` into `,` and `²` into `2`, so that no model could write them.
    """
    for character in map(chr, range(1, 0x10000)):
        decomposed = unicodedata.normalize("NFD", character)
        if character.isspace() and character != " ":
            yield f"{ord(character):X}\t20\n"
        elif decomposed != character and unicodedata.normalize("NFC", decomposed) == character:
            for spelling in _spellings(character, decomposed):
                yield " ".join(f"{ord(part):X}" for part in spelling) + f"\t{ord(character):X}\n"


def _spellings(character: str, decomposed: str) -> list[str]:
    """SentencePiece applies one rule and moves on, so `ế` needs one for the `ê` and accent that keyboards type."""
    if len(decomposed) < 3 or not unicodedata.combining(decomposed[-1]):
        return [decomposed]
    orders = [decomposed[0] + "".join(accents) for accents in permutations(decomposed[1:])]
    partial = {unicodedata.normalize("NFC", each[:cut]) + each[cut:] for each in orders for cut in range(1, len(each))}
    return sorted(each for each in partial if unicodedata.normalize("NFC", each) == character)
