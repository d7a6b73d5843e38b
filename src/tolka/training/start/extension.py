"""Giving a vocabulary pieces for the text that it lacks.

Every new piece holds a character that had no piece, so it cannot change how any other text is cut.
"""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from tolka.data.vocabulary import merges_for
from tolka.errors import TolkaError
from tolka.store.stored import StoredModel
from tolka.text.tokenizer import Tokenizer, is_byte
from tolka.training.start.appending import appended, fully_numbered, numbered_as
from tolka.training.start.scan import Scan, scan_pairs
from tolka.training.start.subwords import LEAST_COUNT, Merge, learn_merges

_LEFT_IN_BYTES = 2e-4  # Of all characters. A vocabulary learned from the same text leaves half as many, so needs none.
_PART_OF_A_CHARACTER = "\ufffd"
_LONGEST_WORD = 32  # Bounds the work on scripts without spaces.
_MOST_PIECES = 500_000  # In the distinct words that subwords are learned from, which bounds the time.
# A few stray letters get no subwords: those would put barely trained pieces in the place of well-trained ones.
_ENOUGH_SHARE, _ENOUGH_COUNT = 0.01, 10_000

logger = logging.getLogger(__name__)


def extend_tokenizers(
    model: StoredModel, pairs: Iterable[tuple[str, str]], marks: Sequence[str], subwords: int | None
) -> tuple[Tokenizer, Tokenizer]:
    """The source's and the target's, each with pieces for its side of `pairs`. The source's gets the `marks`."""
    config, source, target = model.manifest.model, model.source_tokenizer, model.target_tokenizer
    source_rows, rows = config.source_vocabulary_size or config.vocabulary_size, config.vocabulary_size
    scans = scan_pairs(pairs, source, target)
    if source is target:
        both = _extended(source, max(source_rows, rows), scans[0], marks, subwords)
        return both, both
    source = _extended(source, source_rows, scans[0], marks, subwords)
    if config.source_vocabulary_size:
        return source, _extended(target, rows, scans[1], [], subwords)
    target = _extended(target, rows, scans[1], [], subwords, sharing=source)
    return numbered_as(source, target), target


def _extended(
    old: Tokenizer, rows: int, scan: Scan, marks: Sequence[str], subwords: int | None, sharing: Tokenizer | None = None
) -> Tokenizer:
    """`sharing` is the other side's tokenizer, already extended, if the two have one table of ids."""
    characters = scan.characters()
    unknown, missing = _unknown(fully_numbered(old, rows, characters), characters)
    in_bytes = _worth_a_piece(Counter({c: n for c, n in characters.items() if _in_bytes(old, c)}), characters)
    # Byte-level BPE has no piece for a character as such: merges build it from its bytes.
    added = unknown + [each for each in in_bytes if any(is_byte(old.piece(token)) for token in old.encode(each))]
    new = fully_numbered(numbered_as(old, sharing) if sharing else old, rows, characters)
    new_marks = [mark for mark in dict.fromkeys(marks) if new.token(mark) is None]
    new = appended(new, rows, [(each,) for each in added], new_marks)
    merges = _merges(new, scan.sample, characters, missing.union(in_bytes), subwords)
    if added or merges:
        examples = " ".join(each if each.isprintable() else ascii(each) for each in (added or in_bytes)[:12])
        logger.info(
            "the vocabulary lacks characters such as %s: adding %s of them and %s subwords",
            examples,
            f"{len(added or in_bytes):,}",
            f"{len(merges):,}",
        )
    return appended(new, rows, merges)


def _unknown(tokenizer: Tokenizer, characters: Counter[str]) -> tuple[list[str], set[str]]:
    """Those that need a piece; and of these, the ones that no text without an unknown can have held.

    The two differ in Marian, whose table has an id for a lone character that only the other side has a piece for.
    """
    unknown = [each for each, _ in characters.most_common() if tokenizer.unknown in tokenizer.encode(2 * each)]
    if "\0" in unknown:
        raise TolkaError("the corpus holds a NUL character, which no vocabulary can have")
    return unknown, {each for each in unknown if tokenizer.unknown in tokenizer.encode(each)}


def _in_bytes(tokenizer: Tokenizer, character: str) -> bool:
    return character.isprintable() and any(
        is_byte(tokenizer.piece(token)) or _PART_OF_A_CHARACTER in tokenizer.decode([token])
        for token in tokenizer.encode(character)
    )


def _worth_a_piece(in_bytes: Counter[str], characters: Counter[str]) -> list[str]:
    """The commonest, until few are left."""
    excess, chosen = in_bytes.total() - _LEFT_IN_BYTES * characters.total(), []
    for character, count in in_bytes.most_common():
        if excess > 0 and count >= LEAST_COUNT:
            chosen.append(character)
            excess -= count
    return chosen


def _merges(
    tokenizer: Tokenizer, lines: list[str], characters: Counter[str], missing: set[str], most: int | None
) -> list[Merge]:
    """Learned from the words that hold a `missing` letter."""
    letters = "".join(each for each in characters if unicodedata.category(each)[0] in "LM")
    missing = missing.intersection(letters)
    enough = sum(characters[each] for each in missing) >= min(_ENOUGH_SHARE * characters.total(), _ENOUGH_COUNT)
    if not missing or not (enough or most):
        return []
    pattern = re.compile(f" ?[{letters}]{{1,{_LONGEST_WORD}}}")
    found = Counter(
        word for line in lines for word in pattern.findall(f" {tokenizer.normalize(line)}".replace("▁", " "))
    )
    words: Counter[tuple[str, ...]] = Counter()
    length, room = 0, _MOST_PIECES
    for word, count in found.most_common():
        if room > 0 and not missing.isdisjoint(word):
            pieces = tuple(map(tokenizer.piece, tokenizer.encode(word)))
            # SentencePiece opens every text with a word mark.
            words[pieces[1:] if pieces[0] == "▁" and word[0] != " " else pieces] += count
            length, room = length + count * len(word), room - len(pieces)
    words = Counter({word: count for word, count in words.items() if not any(map(is_byte, word))})
    spelling = {piece: tokenizer.decode([tokenizer.token(piece) or 0]) for piece in set().union(*words)}
    novel = {piece for piece, text in spelling.items() if _PART_OF_A_CHARACTER in text or not missing.isdisjoint(text)}
    return learn_merges(words, novel, merges_for(length) if most is None else most)
