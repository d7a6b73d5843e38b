"""Cutting text into the sentences that the model translates one by one."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import sentencex

from tolka.text.spans import HELD, Range

BREAKS = r"\t\n\r\v\f\x85\u2028\u2029"  # Between lines, and between a table's cells.

_LINE = re.compile(f"[^{BREAKS}]+")
_might_have_several = re.compile(r"[^ \"-\-/->@-~](?!\Z)").search  # Anything but ASCII's other signs could end one.
# The splitter leaves a quotation whole, and models then drop some of its sentences. So it is not shown the marks.
_FOR_SPLITTER = str.maketrans({HELD: "X", **dict.fromkeys('"“”„「」', " ")})
# After `?"`, `...)` or `! -`, a small letter continues the sentence. After a mere full stop it is how people chat.
_GOES_ON = re.compile(r"(?:(?<=[\"“”’')….][\"“”’')….] )|(?<=[?!][\"“”’')] )|[’')]* ?[-–—)] ?)[a-zß-öø-ÿа-я]|[,;]")
has_words = re.compile(r"[^\W\d_]").search
# From the best kind of place to cut to the worst. Each match ends at one.
_CUTS = [
    re.compile(each)
    for each in (
        r"[.!?][\"'”’)]? |[。！？]",
        r"[;:] |[；：]| [-–—] ",
        r", |[，、]",
        r"\s",
        rf"[^{HELD}](?![\u0300-\u036f])|{HELD}(?!{HELD})",
    )
]
BETWEEN_CLAUSES, BETWEEN_WORDS, ANYWHERE = 3, 4, 5


def find_sentences(prose: str, language: str, split: bool = True) -> Iterable[Range]:
    """In a masked text, with their spacing. A line break or a tab ends one."""
    if prose.isprintable() and not (split and _might_have_several(prose)):
        return [(0, len(prose))]
    return _split_lines(prose, language, split)


def find_line_breaks(text: str) -> Iterator[Range]:
    """With the spacing around them."""
    return (spacing.span() for spacing in re.finditer(r"\s+", text) if not _LINE.fullmatch(spacing[0]))


def _split_lines(prose: str, language: str, split: bool) -> Iterator[Range]:
    for line in _LINE.finditer(prose):
        if not split or not _might_have_several(line[0]):
            yield line.span()
            continue
        # Slicing at the boundaries keeps every character, whatever the splitter makes of unusual text.
        boundaries = sentencex.get_sentence_boundaries(language, line[0].translate(_FOR_SPLITTER))
        starts = (line.start() + boundary["start_index"] for boundary in boundaries[1:])
        own = (_with_quotation_mark(prose, start) for start in starts if not _GOES_ON.match(prose, start))
        yield from pairwise(sorted({*line.span(), *own}))


def _with_quotation_mark(prose: str, start: int) -> int:
    before = prose[max(start - 2, 0) : start]
    return start - bool(before.endswith(("「", "„")) or re.fullmatch(r"\s[\"“]|[\u3000-\uffef”]“", before))


def cut(prose: str, start: int, end: int, parts: int, worst: int, leeway: float) -> list[Range]:
    """Up to so many parts. A cut may stray from its even place by `leeway` of a part, for a better kind of place."""
    width, places = (end - start) / parts, {start, end}
    for part in range(1, parts):
        even = start + part * width
        first, last = max(start, int(even - leeway * width) - 1), min(end, int(even + leeway * width) + 2)
        for kind in _CUTS[:worst]:
            if found := [each.end() for each in kind.finditer(prose, first, last) if each.end() < last]:
                places.add(min((abs(place - even), place) for place in found)[1])
                break
    return list(pairwise(sorted(places)))
