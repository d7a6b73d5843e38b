"""The forms in which a target term may stand in a translation: as text, and as the tokens of a `Phrase`."""

import bisect
import functools
import unicodedata
import weakref

from tolka.search.decoder import JOINS, OPENS
from tolka.search.phrases import Phrase, Spellings
from tolka.text.alphabet import UNSPACED
from tolka.text.patterns import pattern
from tolka.text.placeholders import find_invented
from tolka.text.tokenizer import Tokenizer, pieces_of, starts_word

_LETTER = rf"[\w--[{UNSPACED}]]"
_OPENING = r"[\p{Ps}\p{Pi}\p{Pd}\"'’/¿¡]$"
_ENDING_LETTERS = 3
_COMPOUND_LETTERS = 5  # A longer word that starts with fewer letters of a term is most often another word.
_INFLECTIONS = 5  # Of one spelling: each costs the search a little in every step.
_REMEMBERED = 4096  # Phrases, for each vocabulary.


def find_uses(term: str, text: str) -> list[tuple[int, int]]:
    """The words that start with `term`, with capitals or not, and have no more of an ending than it may take."""
    uses = set()
    forms = {term, capitalised(term), term.upper()}
    for spelled in forms if term.isascii() else forms | {unicodedata.normalize("NFKC", form) for form in forms}:
        start = -1
        while (start := text.find(spelled, start + 1)) >= 0:
            end = start + len(spelled)
            if start and is_letter(text[start - 1]) and is_letter(term[0]):
                continue
            ending = pattern(f"{_LETTER}*").match(text, end)[0] if is_letter(term[-1]) else ""
            if not ending or (ending.isalpha() and (_is_open(term) or len(ending) <= _longest_ending(term))):
                uses.add((start, end + len(ending)))
    return sorted(uses)


def phrase_for(text: str, tokenizer: Tokenizer) -> Phrase | None:
    """`text` as a word of its own, which the model may inflect. None if the model cannot write it."""
    return (_spellers.get(tokenizer) or _spellers.setdefault(tokenizer, _Speller(tokenizer))).phrase(text)


class _Speller:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer: Tokenizer = weakref.proxy(tokenizer)
        pieces = pieces_of(tokenizer)
        joining, opening = pattern(_LETTER).match, pattern(_OPENING).search
        self._flags = bytes(
            JOINS * bool(joining(piece) and not starts_word(piece)) + OPENS * bool(opening(piece)) for piece in pieces
        )
        self._sorted = sorted(zip(pieces, range(len(pieces)), strict=True))
        self.phrase = functools.lru_cache(_REMEMBERED)(self._phrase)

    def _phrase(self, text: str) -> Phrase | None:
        spaced, attached = self._spellings(text, ". ") or self._spellings(text, ""), self._spellings(text, "(")
        if not spaced or any(find_invented(text, "")):  # A model may not write what looks like a placeholder or a tag.
            return None
        first = self._spellings(capitalised(text), "") or self._spellings(text, "")
        if attached and pattern(rf"(?!\p{{Hangul}})[{UNSPACED}]").match(text):
            spaced, attached = attached, ()
        closed = is_letter(text[-1]) and not _is_open(text)
        return Phrase(spaced, first=first, attached=attached, closed=closed, flags=self._flags)

    def _spellings(self, word: str, before: str) -> Spellings:
        """The word's tokens in that context; then those of its inflections that end in another token."""
        tokenizer = self._tokenizer
        context, tokens = tokenizer.encode(before.strip()), tokenizer.encode(before + word)
        if tokenizer.unknown in tokens or tokens[: len(context)] != context or len(tokens) == len(context):
            return ()
        if unicodedata.normalize("NFKC", tokenizer.decode(tokens)) != unicodedata.normalize("NFKC", before + word):
            return ()
        *stem, last = tokens[len(context) :]
        piece, letters = tokenizer.piece(last), _longest_ending(word)
        start, stop = (bisect.bisect(self._sorted, (piece + edge,)) for edge in ("\0", "\U0010ffff"))
        endings = [
            (longer[len(piece) :], token)
            for longer, token in self._sorted[start:stop]
            if len(longer) <= len(piece) + letters
        ]
        inflected = sorted((len(end), token) for end, token in endings if end.isalpha() and end.islower())
        return ((*stem, last), *((*stem, token) for _, token in inflected[:_INFLECTIONS]))


_spellers: weakref.WeakKeyDictionary[Tokenizer, _Speller] = weakref.WeakKeyDictionary()


def capitalised(term: str) -> str:
    """`iPhone` stays as it is."""
    return term[0].title() + term[1:] if term.split()[0].islower() and len(term[0].title()) == 1 else term


def is_letter(character: str) -> bool:
    return bool(pattern(_LETTER).match(character))


def _longest_ending(term: str) -> int:
    return max(0, min(_ENDING_LETTERS, len(term) - 2)) if term[-1].isalpha() and is_letter(term[-1]) else 0


def _is_open(term: str) -> bool:
    return len(term) >= _COMPOUND_LETTERS and term[-1].isalpha()
