"""Signs that a translation went wrong."""

import re

from tolka.text.alphabet import is_spaced_letter
from tolka.text.repeats import REPEAT, most_repeats, repeated_pairs
from tolka.text.sentences import has_words
from tolka.text.tokenizer import Tokenizer, starts_word

_SHORTEST_JUDGED = 40  # Letters of a source. The lengths of shorter ones' translations vary too much.
_LEAST_RATIO = 0.55  # Of a translation's length to its source's.
_RUN = re.compile(r"(.+?)\1\1+|(.{8,}?)\2+", re.DOTALL)  # Three times, or twice if it is long.


def seems_cut_short(source: str, translation: str, repeats: bool = False) -> bool:
    """If the source may have `repeats`, the translation must have as many."""
    if repeats and most_repeats(translation) < most_repeats(source) >= 3:
        return True
    if source.isascii() and len(translation) >= _LEAST_RATIO * len(source):
        return False
    length = _length(source)
    return length >= _SHORTEST_JUDGED and _length(translation) < _LEAST_RATIO * length


def without_loops(tokens: list[int], source: str, complete: bool, tokenizer: Tokenizer) -> list[int]:
    """Nothing comes more times in a row than something does in the source."""
    if len(tokens) > 3 and not repeated_pairs(tokens):
        return tokens
    spelled = "".join(map(chr, tokens))
    runs = list(_RUN.finditer(spelled))
    if not runs and (twice := REPEAT.match(spelled)) and twice.end() >= len(tokens) - 1:
        runs = [twice] if starts_word(tokenizer.piece(tokens[0])) else []
    kept = tokens
    for run in reversed(runs):
        start, end = run.span()
        size = len(run[run.lastindex or 1])
        unit = tokenizer.decode(tokens[start : start + size])
        cut_off = not complete and len(tokens) - end < size
        spelling = end - start == 3 and len(unit) == 1 and is_spaced_letter(unit)  # As in `Schifffahrt` or `III`.
        if not cut_off and (spelling or not has_words(unit) or unit * ((end - start) // size) in source):
            continue
        if (allowed := start + size * most_repeats(source)) < end:
            kept = kept[:allowed] + ([] if cut_off else kept[end:])
    return kept


def _length(text: str) -> float:
    """In letters of an alphabet: a Han character says about as much as three, and a syllable as much as two."""
    if text.isascii():
        return len(text)
    han, syllables = (
        len(re.findall(each, text)) for each in (r"[\u3400-\u9fff]", r"[\u1200-\u137f\u3040-\u30ff\uac00-\ud7af]")
    )
    return len(text) + 2.2 * han + syllables
