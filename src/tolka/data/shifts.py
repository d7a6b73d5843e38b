"""Finding stretches in which each source's translation stands some lines away from it.

A shift is a stretch in which sources fit the targets a fixed distance away better than their own. Translations agree in
length and punctuation. In a sorted file so do neighbours, so the corpus also teaches which beginnings and endings go
together, and how far a line resembles the one before it when its translation does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Traits = NDArray[np.uint16]  # [trait, line]: length on a log scale, marks, then the classes.

TRAITS = 5

_MARKS = (b"?", b"!", b",", b".", b"0123456789", b'":(')
_LOOKALIKES = {"？": "?", "؟": "?", "！": "!", "，": ",", "،": ",", "。": ".", "।": ".", "：": ":", "“": '"', "«": '"'}
_COUNTER_OF_BYTE = np.array(
    [sum(1 << 8 * kind for kind, marks in enumerate(_MARKS) if byte in marks) for byte in range(256)], "<u8"
)
_CLASS_BITS = 9
_WINDOW = 16
_STEPS_PER_LOG = 20
_OFFSETS = [sign * distance for distance in range(1, 9) for sign in (-1, 1)]
_BLOCK = 16
_CHUNK = 2**15
_EVIDENCE = 20.0
_MOST_SHIFTS = 100


class Shift(NamedTuple):
    start: int
    stop: int
    offset: int  # The translation of source i is target i + offset.


def measure(texts: Sequence[bytes]) -> Traits:
    joined = b"\n".join(texts).decode()
    for lookalike, mark in _LOOKALIKES.items():
        joined = joined.replace(lookalike, mark)
    codes = np.frombuffer(bytes(_WINDOW) + joined.encode() + b"\n" + bytes(_WINDOW), np.uint8)
    stops = np.flatnonzero(codes == ord("\n"))
    starts = np.concatenate(([_WINDOW], stops[:-1] + 1))
    lengths = stops - starts
    # One sum counts all kinds, each in a byte of its own. An overflow only adds noise to one very long line.
    counts = np.add.reduceat(_COUNTER_OF_BYTE.take(codes), starts).view(np.uint8).reshape(-1, 8)[:, : len(_MARKS)]
    marks = np.array([0b00, 0b01, 0b11]).take(counts, mode="clip") @ 4 ** np.arange(len(_MARKS))
    windows, inside = sliding_window_view(codes, _WINDOW), np.arange(_WINDOW) < lengths[:, None]
    heads, tails = windows[starts] * inside, windows[stops - _WINDOW][:, ::-1] * inside
    shared_with_previous = np.logical_and.accumulate(heads == np.roll(heads, 1, axis=0), axis=1).sum(axis=1)
    scaled = _STEPS_PER_LOG * np.log(lengths + 4)
    return np.array((scaled, marks, _class(heads), _class(tails), shared_with_previous), np.uint16)


def _class(windows: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """A hash of each row's first four bytes."""
    number = np.ascontiguousarray(windows[:, :4]).view("<u4")[:, 0]
    hashed: NDArray[np.uint64] = number * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _CLASS_BITS)
    return hashed


def find_shifts(source: Traits, target: Traits, length_ratio: float) -> list[Shift]:
    """`length_ratio` is the usual length of a target over that of its source."""
    fits, pairs = _Fits(source, target, length_ratio), source.shape[1]
    evidence = np.concatenate([fits.evidence(at, min(at + _CHUNK, pairs)) for at in range(0, pairs, _CHUNK)], axis=1)
    shifts: list[Shift] = []
    pending = [(0, pairs)]
    while pending and len(shifts) < _MOST_SHIFTS:
        low, high = pending.pop()
        first = -(-low // _BLOCK)
        runs = [_best_run(row[first : -(-high // _BLOCK)]) for row in evidence]
        (strength, start, stop), offset = max(zip(runs, _OFFSETS, strict=True))
        if strength < _EVIDENCE:
            continue
        start, stop = max((first + start - 8) * _BLOCK, low), min((first + stop + 8) * _BLOCK, high)
        _, begin, end = _best_run(fits.gains(offset, start, stop))
        shifts.append(Shift(start + begin, start + end, offset))
        pending += [(low, (start + begin) // _BLOCK * _BLOCK), (start + end, high)]
    return sorted(shifts)


class _Fits:
    def __init__(self, source: Traits, target: Traits, length_ratio: float) -> None:
        self._source, self._target = source, target
        self._usual_step = round(_STEPS_PER_LOG * np.log(length_ratio))
        self._affinities = [_affinities(*classes) for classes in zip(source[2:], target[2:], strict=True)]

    def gains(self, offset: int, start: int, stop: int) -> Floats:
        """From -1 to 1 for each source: how much better it fits the target `offset` lines on than its own."""
        return _gain(self._fit(0, start, stop), self._fit(offset, start, stop))

    def evidence(self, start: int, stop: int) -> Floats:
        """[offset, block]. Where gains are no likelier positive than negative, a run reaches x once in e^x tries."""
        own, blocks = self._fit(0, start, stop), np.arange(0, stop - start, _BLOCK)
        gains = (_gain(own, self._fit(offset, start, stop)) for offset in _OFFSETS)
        return np.stack([np.add.reduceat(gain - gain * gain / 2, blocks) for gain in gains])

    def _fit(self, offset: int, start: int, stop: int) -> Floats:
        there = np.arange(start + offset, stop + offset)
        source, its_target = self._source[:, start:stop].astype(np.int32), self._target[:, start:stop]
        target, its_source = (side.take(there, axis=1, mode="clip") for side in (self._target, self._source))
        length = np.minimum(np.abs(target[0] - source[0] - self._usual_step), 12)
        fit: Floats = -(length + 3 * np.bitwise_count(source[1] ^ target[1])).astype(np.float32)
        for trait, table in enumerate(self._affinities, 2):
            counted = (target[trait] == its_target[trait]) | (source[trait] == its_source[trait])
            fit += 4 * table.take((source[trait] << _CLASS_BITS | target[trait]) * 2 + counted)
        return fit


def _affinities(source: NDArray[np.uint16], target: NDArray[np.uint16]) -> Floats:
    """[source class, target class, counted]: the log of how much more often than by chance two classes meet.

    With `counted` one meeting is taken off, so that neither of the two lines compared vouches for itself.
    """
    size = 1 << _CLASS_BITS
    counts = np.bincount(source.astype(np.intp) * size + target, minlength=size * size).reshape(size, size)
    counts = counts.astype(np.float32)
    chance = np.outer(counts.sum(axis=1), counts.sum(axis=0) / len(source)) + 0.5
    odds: Floats = np.stack([(each + 0.5) / chance for each in (counts, np.maximum(counts - 1, 0))], axis=-1)
    np.log(odds, out=odds)
    return odds


def _gain(own: Floats, other: Floats) -> Floats:
    return np.clip((other - own) / 12, -1, 1)


def _best_run(values: Floats) -> tuple[float, int, int]:
    """The largest sum of consecutive values, and where they start and stop."""
    totals = np.concatenate(([0], np.cumsum(values, dtype=np.float64)))
    stop = int(np.argmax(totals - np.minimum.accumulate(totals)))
    start = int(np.argmin(totals[: stop + 1]))
    return float(totals[stop] - totals[start]), start, stop
