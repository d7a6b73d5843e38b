"""A look at a training corpus before any time is spent on it: what is wrong with it, and which pairs to leave out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tolka.data import shifts
from tolka.data.corpus import Corpus
from tolka.text.languages import base_language

type Mask = NDArray[np.bool_]

_BLOCK_PAIRS = 4096
_EXAMPLES = 2
_EXAMPLE_CHARACTERS = 50
_SHIFTS_SHOWN = 10
_ABSURD_RATIO = 3
_SLACK_BYTES = 10  # Added to both lengths, because the ratio of two short texts says little.
_PROSE_WORDS = 3
_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}(?=[,.!?]?(?!\S))|[^\0-\u08ff\u1e00-\u2fff]{3}")  # Or three letters of Asia.


@dataclass(frozen=True)
class Audit:
    kept: Mask
    lines: list[str]


class _Finding(NamedTuple):
    pairs: Mask
    what: str
    dropped: bool


class _Survey:
    """What one pass keeps of each pair: 42 bytes."""

    def __init__(self, corpus: Corpus) -> None:
        pairs = len(corpus)
        self.lines = np.zeros(pairs, np.uint32)
        self.hashes = np.zeros(pairs, np.uint64)
        self.lengths = np.zeros((2, pairs), np.uint32)  # In bytes, which differ less between scripts than letters do.
        self.traits = np.zeros((2, shifts.TRAITS, pairs), np.uint16)
        self.copied_prose = np.zeros(pairs, bool)
        self.copied = np.zeros(pairs, bool)
        entries = corpus.numbered()
        for start in range(0, pairs, _BLOCK_PAIRS):
            here = slice(start, start + _BLOCK_PAIRS)
            self.lines[here], *sides = zip(*islice(entries, _BLOCK_PAIRS), strict=True)
            hashes = []
            for side, texts in enumerate(sides):
                encoded = _encoded(texts)
                hashes.append(_hashes(encoded))
                self.lengths[side, here] = np.fromiter(map(len, encoded), np.uint32)
                self.traits[side, :, here] = shifts.measure(encoded)
            self.hashes[here] = _pair_hashes(*hashes)
            self.copied[here] = hashes[0] == hashes[1]
            for at in np.flatnonzero(self.copied[here]):
                self.copied_prose[start + at] = _is_prose(sides[0][at])


def audit(corpus: Corpus, dev: Iterable[tuple[str, str]]) -> Audit:
    """Repeats and pairs that are also in `dev` are kept: in most corpora they are stock phrases, which matter most."""
    survey = _Survey(corpus)
    empty = (survey.lengths == 0).any(axis=0)
    ratio = _usual_ratio(survey.lengths, ~empty)
    found = shifts.find_shifts(survey.traits[0], survey.traits[1], ratio)
    shifted = np.zeros(len(corpus), bool)
    for shift in found:
        shifted[shift.start : shift.stop] = True
    copying_is_the_task = _same_language(corpus) or survey.copied.mean() > 0.5
    faults = [
        _Finding(empty, "with an empty side", True),
        _Finding(survey.copied_prose, "whose target copies the source", not copying_is_the_task),
        _Finding(_lopsided(survey.lengths, ratio), f"with one side over {_ABSURD_RATIO} times too long", True),
        _Finding(survey.copied & ~survey.copied_prose, "whose target copies a name, number or short phrase", False),
        _Finding(_repeats(survey.hashes), "seen on an earlier line", False),
    ]
    kept = ~shifted
    findings = []
    for fault in faults:  # A pair that is left out counts under one reason only.
        findings.append(fault._replace(pairs=fault.pairs & kept))
        if fault.dropped:
            kept = kept & ~fault.pairs
    findings.append(_leaks(survey.hashes, kept, dev))
    report = [f"{corpus.name}: {_pairs(len(corpus))}, {len(corpus) - int(kept.sum()):,} left out"]
    report += [_describe_shift(shift, survey.lines) for shift in found[:_SHIFTS_SHOWN]]
    if len(found) > _SHIFTS_SHOWN:
        report.append(f"  and {len(found) - _SHIFTS_SHOWN} more misaligned ranges")
    return Audit(kept, report + _describe(findings, corpus))


def _encoded(texts: Iterable[str]) -> list[bytes]:
    return list(map(str.encode, map(str.strip, texts)))


def _hashes(texts: Sequence[bytes]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts))


def _pair_hashes(sources: NDArray[np.uint64], targets: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return sources * np.uint64(0x9E3779B97F4A7C15) + targets


def _is_prose(text: str) -> bool:
    """Names, titles, numbers, addresses and code have few plain words without a capital."""
    return sum(not word[0].isupper() for word in _WORD.findall(text)) >= _PROSE_WORDS


def _same_language(corpus: Corpus) -> bool:
    return bool(corpus.source and corpus.target and base_language(corpus.source) == base_language(corpus.target))


def _usual_ratio(lengths: NDArray[np.uint32], usable: Mask) -> float:
    if not usable.any():
        return 1.0
    return float(np.median(np.divide(lengths[1][usable], lengths[0][usable], dtype=np.float32), overwrite_input=True))


def _lopsided(lengths: NDArray[np.uint32], usual_ratio: float) -> Mask:
    source, target = (
        np.multiply(side, usual_ratio**power, dtype=np.float32) + _SLACK_BYTES
        for side, power in zip(lengths, (0.5, -0.5), strict=True)
    )
    lopsided: Mask = (source > _ABSURD_RATIO * target) | (target > _ABSURD_RATIO * source)
    return lopsided


def _repeats(hashes: NDArray[np.uint64]) -> Mask:
    order = np.argsort(hashes, kind="stable")
    ordered = hashes[order]
    repeats = np.zeros(len(hashes), bool)
    repeats[order[1:][ordered[1:] == ordered[:-1]]] = True
    return repeats


def _leaks(hashes: NDArray[np.uint64], kept: Mask, dev: Iterable[tuple[str, str]]) -> _Finding:
    pairs = list(dev)
    dev_hashes = _pair_hashes(*(_hashes(_encoded(pair[side] for pair in pairs)) for side in (0, 1)))
    leaked = np.zeros(len(hashes), bool)
    if pairs:  # np.isin would sort a copy of the whole corpus's hashes.
        known = np.sort(dev_hashes)
        leaked = kept & (known.take(np.searchsorted(known, hashes), mode="clip") == hashes)
    seen = int(np.isin(dev_hashes, hashes[leaked]).sum())
    return _Finding(leaked, f"also in the dev set, which flatters its score ({seen:,} of its {len(pairs):,})", False)


def _describe(findings: Sequence[_Finding], corpus: Corpus) -> list[str]:
    examples = [np.flatnonzero(finding.pairs)[:_EXAMPLES].tolist() for finding in findings]
    entries, position, quoted = corpus.numbered(), 0, {}
    for at in sorted({at for each in examples for at in each}):
        line, source, target = next(islice(entries, at - position, None))
        quoted[at], position = f"    line {line}: {_quote(source)} -> {_quote(target)}", at + 1
    report = []
    for finding, shown in zip(findings, examples, strict=True):
        if shown:
            fate = "left out" if finding.dropped else "kept"
            report.append(f"  {fate} {_pairs(int(finding.pairs.sum()))} {finding.what}")
            report += [quoted[at] for at in shown]
    return report


def _describe_shift(shift: shifts.Shift, lines: NDArray[np.uint32]) -> str:
    distance = f"{abs(shift.offset)} line{'s' * (abs(shift.offset) > 1)} too {'late' if shift.offset > 0 else 'early'}"
    return (
        f"  left out {_pairs(shift.stop - shift.start)} as misaligned: "
        f"in about lines {lines[shift.start]} to {lines[shift.stop - 1]}, the targets are shifted, {distance}"
    )


def _pairs(number: int) -> str:
    return f"{number:,} pair{'s' * (number != 1)}"


def _quote(text: str) -> str:
    return repr(text if len(text) <= _EXAMPLE_CHARACTERS else text[: _EXAMPLE_CHARACTERS - 3] + "...")
