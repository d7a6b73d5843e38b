"""Text in capitals, which models hardly know: it is read in ordinary case, and its translation put in capitals."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tolka.text.rewrite import Edit
from tolka.text.spans import Range
from tolka.text.tokenizer import Tokenizer

_WORD = re.compile(r"[^\W\d_](?:[^\W\d_]|[\u0300-\u036f]|['’](?=[^\W\d_]))*+")
_FEWEST_WORDS = 2  # One capitalised word among ordinary ones is most often an abbreviation.
_FEWEST_LETTERS = 4
_DOTTED_I = ("tr", "az")


def might_have_capitals(text: str) -> bool:
    return text.isupper() or sum(map(str.isupper, text.split())) >= _FEWEST_WORDS


def in_ordinary_case(prose: str, tokenizer: Tokenizer, language: str) -> Iterator[tuple[Range, list[Edit]]]:
    """Each run of words in capitals, and the edits that give its words the case that the vocabulary knows best."""
    words = list(_WORD.finditer(prose))
    runs: list[list[re.Match[str]]] = [[]]
    for word in words:
        if all(each.isupper() for each in word[0] if each.isalpha()):  # Not an acronym amid letters without case.
            runs[-1].append(word)
        elif runs[-1]:
            runs.append([])
    for run in filter(None, runs):
        whole = len(run) == len(words)
        long_words = sum(len(word[0]) > 1 for word in run)
        if long_words < _FEWEST_WORDS and not (whole and sum(len(word[0]) for word in run) >= _FEWEST_LETTERS):
            continue
        if not whole and not any(prose[one.end() : other.start()].isspace() for one, other in pairwise(run)):
            continue  # A list of abbreviations.
        spellings = [(word, _commonest(word[0], word is words[0], tokenizer, language)) for word in run]
        edits = [(*word.span(), spelling) for word, spelling in spellings if spelling != word[0]]
        ordinary = [word for word, spelling in spellings if spelling.islower() and (long_words > 2 or word[0][2:])]
        if edits and (whole or len(ordinary) >= max(2, len(run) / 2)):  # Not a pair such as `US GDP`.
            yield (0, len(prose)) if whole else (run[0].start(), run[-1].end()), edits


def capital(character: str, language: str) -> str:
    return "İ" if character == "i" and language in _DOTTED_I else character.upper()


def _commonest(word: str, first: bool, tokenizer: Tokenizer, language: str) -> str:
    """Common spellings take few tokens, and vocabularies list the commoner pieces first."""
    lower = (word.replace("I", "ı").replace("İ", "i") if language in _DOTTED_I else word).lower()
    title = word[0] + lower[1:]
    if len(word) == 1:  # Capital letters are common pieces, but seldom words.
        return word if first or (word, language) == ("I", "en") else lower
    encoded = {spelling: tokenizer.encode(f". {spelling}") for spelling in (lower, title, word)}
    best = min(encoded, key=lambda each: (tokenizer.unknown in encoded[each], len(encoded[each]), max(encoded[each])))
    return title if first and best == lower and len(encoded[title]) <= len(encoded[lower]) + 2 else best
