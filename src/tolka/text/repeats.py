"""Things that come several times in a row."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from tolka.text.alphabet import UNSPACED

_WORD = rf"[{UNSPACED}]|[^\W{UNSPACED}]+"
REPEAT = re.compile(r"(.+?)\1+", re.DOTALL)
_CHANT = re.compile(r"(.{1,8}?)\1{5,}", re.DOTALL)


def repeated_pairs(tokens: Sequence[int]) -> int:
    """A quick test: any run of three has a pair of neighbours that came before."""
    return 0 if len(set(tokens)) > len(tokens) - 2 else len(tokens) - 1 - len(set(pairwise(tokens)))


def most_repeats(sentence: str) -> int:
    """The most times that a word or a phrase comes in a row."""
    words = _as_characters(re.findall(_WORD, sentence.casefold()))
    return max((len(run[0]) // len(run[1]) for run in REPEAT.finditer(words)), default=1)


def chant_cuts(text: str) -> Iterator[int]:
    """The places between the turns of a phrase that comes too often for a model to count, and after the last."""
    words = [word for word in re.finditer(_WORD, text) if not word[0].isdigit()]
    for run in _CHANT.finditer(_as_characters([word[0].casefold() for word in words])):
        yield from (word.start() for word in words[run.start() + len(run[1]) : run.end() + 1 : len(run[1])])


def _as_characters(items: Sequence[Hashable]) -> str:
    """One for each item, so that a regular expression can find the repeats."""
    numbers: dict[Hashable, int] = {}
    return "".join(chr(numbers.setdefault(item, len(numbers)) % 0x110000) for item in items)
