"""Joining lines into running text, and breaking a translation into lines or cues again."""

import bisect
import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import regex

from tolka.text.languages import base_language
from tolka.text.spans import Range

_WIDE = r"[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]"
_UNSPACED = rf"[[{_WIDE}\p{{Line_Break=SA}}]--[\p{{Hangul}}\p{{Emoji}}]]"
_OPENER = r"[\p{Line_Break=OP}“]"
_BREAK = regex.compile(  # Never before a dash, which would look like a new speaker, or before a closing sign.
    rf"(?<=\S) ++(?=[^\s\p{{Pd}}\p{{M}}!?:;])"
    rf"|(?<={_UNSPACED})(?<!{_OPENER})(?=[\p{{L}}\p{{N}}]|{_OPENER})(?![\p{{Line_Break=CJ}}\p{{Line_Break=NS}}])",
    regex.VERSION1,
)
_IS_UNSPACED = regex.compile(_UNSPACED, regex.VERSION1)
_CLAUSE_END = regex.compile(r"\p{Terminal_Punctuation}")
_IS_WIDE, _HAS_NO_WIDTH = regex.compile(_WIDE), regex.compile(r"[\p{Mn}\p{Cf}]")

# What a break costs, beside the share of a part's length by which it misses its ideal place.
_BETWEEN_WORDS, _IN_MARKUP, _IN_PHRASE = 0.5, 1.0, 1.0
_NEARBY = 16  # Breaks considered on either side of the ideal place.


class _Break(NamedTuple):
    start: int
    end: int
    cost: float


def space_between(before: str, after: str) -> str:
    """What a line break stands for: a space, but nothing within Chinese, Japanese or Thai."""
    return "" if _IS_UNSPACED.match(before[-1:]) and _IS_UNSPACED.match(after[:1]) else " "


def join_lines(lines: Sequence[str]) -> str:
    return "".join(line + space_between(line, after) for line, after in pairwise(lines)) + lines[-1]


def columns(text: str) -> int:
    return len(text) if text.isascii() else len(text) + len(_IS_WIDE.findall(text)) - len(_HAS_NO_WIDTH.findall(text))


def divide(
    text: str,
    weights: Sequence[int],
    language: str,
    whole: Sequence[Range] = (),
    marked: Sequence[Range] = (),
    leeway: float = 1,
) -> list[Range]:
    """A part of the text for each weight, about in proportion, or fewer if it has too few words. None is empty.

    Breaks fall after a clause if one ends nearby, never inside a `whole` stretch, and rarely in a `marked` one.
    With less `leeway`, the proportions count for more.
    """
    breaks = _breaks(text, language, whole, marked) if len(weights) > 1 else []
    weights = weights[: len(breaks) + 1]
    parts, start, first, remaining = [], 0, 0, sum(weights)
    for number, weight in enumerate(weights[:-1], 1):
        last = len(breaks) - (len(weights) - number)  # Later parts need a word each.
        ideal = start + (len(text) - start) * weight / remaining
        length = (len(text) - start) * min(weight, remaining - weight) / remaining
        near = bisect.bisect(breaks, ideal, first, last, key=lambda each: each.start)
        choices = range(max(first, near - _NEARBY), min(last, near + _NEARBY) + 1)
        _, best = min((abs(breaks[at].start - ideal) / length + leeway * breaks[at].cost, at) for at in choices)
        parts.append((start, breaks[best].start))
        start, first, remaining = breaks[best].end, best + 1, remaining - weight
    return [*parts, (start, len(text))]


def _breaks(text: str, language: str, whole: Sequence[Range], marked: Sequence[Range]) -> list[_Break]:
    forbidden, avoided = _inside(whole, len(text)), _inside(marked, len(text))
    phrase_starts = None
    breaks = []
    for found in _BREAK.finditer(text):
        start, end = found.span()
        if forbidden[start] or forbidden[end]:
            continue
        cost = 0.0 if _CLAUSE_END.match(text, start - 1) else _BETWEEN_WORDS
        if cost and start == end:
            phrase_starts = phrase_starts or _phrase_starts(text, base_language(language))
            cost += _IN_PHRASE * (start not in phrase_starts)
        breaks.append(_Break(start, end, cost + _IN_MARKUP * avoided[start]))
    return breaks


def _inside(spans: Sequence[Range], length: int) -> bytearray:
    """For each place between characters, whether it has a span's on both sides."""
    inside = bytearray(length + 1)
    for start, end in spans:
        inside[start + 1 : end] = b"\1" * (end - start - 1)
    return inside


def _phrase_starts(text: str, language: str) -> set[int]:
    starts, at = {0}, 0
    for phrase in _phrase_parser(language if language in ("ja", "th") else "zh").parse(text):
        at += len(phrase)
        starts.add(at)
    return starts


@functools.cache
def _phrase_parser(language: str) -> Any:
    import budoux

    name = {"ja": "japanese", "th": "thai", "zh": "simplified_chinese"}[language]
    return getattr(budoux, f"load_default_{name}_parser")()
