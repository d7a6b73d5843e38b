"""Words that a model carries through unharmed, to stand in for those that it would not."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tolka.text.tokenizer import Tokenizer, pieces_of, starts_word

ENOUGH = 8  # Of each kind. Trying candidates stops once so many never failed.

# No date or hour has these numbers, and few texts write them as words.
_NUMBERS = [str(37 + step * 17 % 63) for step in range(63) if (37 + step * 17 % 63) % 10 not in (0, 1)]
_CODES = [f"{letter}{2 + (at + turn) % 8}" for turn in range(8) for at, letter in enumerate("XYZQKJWVRTPN")]
# A model that never copies, as between two scripts, may still write one of these always in the same way.
_NAMES = ["Tom", "Mary", "John", "Boston", "Paris", "London", "Tokyo", "DJ", "BMX", "DVD", "NASA", "FBI"]
_ROUNDS = [_CODES[:12] + _NUMBERS[:12], _NUMBERS[12:] + _NAMES + _CODES[12:36]]
_CARRIERS = ["{it}", "{it} {1} {2}.", "{3} {4} {it} {5}.", "{2} {it}, {0} {4} {1}"]


class StandIn(NamedTuple):
    read: str
    written: str


class StandIns:
    """Ranked by how reliably the model writes them, in sentences made of its own vocabulary's words."""

    def __init__(self, source: Tokenizer, target: Tokenizer, translate: Callable[[list[str]], list[str]]) -> None:
        spelled = [each for each in (*_CODES, *_NUMBERS, *_NAMES) if _spells(source, each)]
        passes = {StandIn(each, each): 0 for each in spelled if _spells(target, each)}
        words = _common_words(source)
        for candidates in _ROUNDS:
            tried = [each for each in candidates if each in spelled]
            written = iter(translate([frame.format(*words, it=each) for each in tried for frame in _CARRIERS]))
            for candidate in tried:
                alone, *_ = carried = list(islice(written, len(_CARRIERS)))
                for form in {candidate, alone.strip(".!?。！？ ") if candidate in _NAMES else candidate} - {""}:
                    if (count := sum(len(occurrences(form, each)) == 1 for each in carried)) > (form != candidate):
                        passes[StandIn(candidate, form)] = count
            reliable = [each.read.isdigit() for each, count in passes.items() if count == len(_CARRIERS)]
            if min(reliable.count(True), reliable.count(False)) >= ENOUGH:
                break

        def ranked(numeric: bool) -> list[StandIn]:
            """One slip is forgiven in a stand-in of the kind that the sentence's grammar needs."""
            return sorted(passes, key=lambda each: -passes[each] - 1.5 * (each.read.isdigit() == numeric))

        self._ranked = {numeric: ranked(numeric) for numeric in (False, True)}

    def choose(self, kinds: Sequence[bool], avoided: str) -> Iterator[StandIn | None]:
        """For each span, numeric or not, one that is not part of `avoided`. None once there are no more."""
        avoided = avoided.casefold()
        for numeric in kinds:
            free = (each for each in self._ranked[numeric] if not any(side.casefold() in avoided for side in each))
            if chosen := next(free, None):
                avoided += f" {chosen.read} {chosen.written}".casefold()
            yield chosen


def occurrences(word: str, text: str, apart: bool = True) -> list[tuple[int, int]]:
    """Unless it must stand `apart`, letters may touch it, and it takes in the digits that a model stuttered."""
    return [found.span() for found in _finder(word, apart).finditer(text)] if word in text else []


@functools.lru_cache(1024)
def _finder(word: str, apart: bool) -> re.Pattern[str]:
    before, after = ("(?<![A-Za-z0-9])", "(?![A-Za-z0-9])") if apart else (r"\d*", r"\d*")
    return re.compile(before * word[0].isalnum() + re.escape(word) + after * word[-1].isalnum())


def _spells(tokenizer: Tokenizer, word: str) -> bool:
    return tokenizer.decode(tokenizer.encode(word)) == word


def _common_words(tokenizer: Tokenizer) -> list[str]:
    """Vocabularies list the commoner pieces first."""
    whole = (piece[1:] for piece in pieces_of(tokenizer) if starts_word(piece) and piece[1:].isalpha())
    words = list(islice((word for word in whole if len(word.encode()) > 3), 60))
    return (words[::-10] + ["a"] * 6)[:6]
