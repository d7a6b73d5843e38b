"""One pass over a corpus, for what a vocabulary needs to know of it."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from tolka.text.tokenizer import Tokenizer

_PAIRS_AT_ONCE = 10_000
_SAMPLE_CHARACTERS = 4_000_000  # Bounds the time and memory of learning subwords.


class Scan:
    """Every character of the text that one tokenizer will cut, and evenly spaced lines of it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._counts = np.zeros(0x110000, np.int64)
        self._lines, self._stride = 0, 1
        self.sample: list[str] = []

    def add(self, texts: Sequence[str]) -> None:
        self.sample += texts[-self._lines % self._stride :: self._stride]
        self._lines += len(texts)
        while sum(map(len, self.sample)) > _SAMPLE_CHARACTERS and len(self.sample) > 1:
            self.sample, self._stride = self.sample[::2], 2 * self._stride
        # Only in a line that is not NFKC can the tokenizer join two characters into a third.
        joined = "".join(
            text if unicodedata.is_normalized("NFKC", text) else self._tokenizer.normalize(text) for text in texts
        )
        counts = np.bincount(np.frombuffer(joined.encode("utf-32-le"), "<u4"))
        self._counts[: len(counts)] += counts

    def characters(self) -> Counter[str]:
        """As the tokenizer sees them."""
        characters: Counter[str] = Counter()
        for point in np.flatnonzero(self._counts).tolist():
            for character in self._tokenizer.normalize(chr(point)).replace("▁", "").replace(" ", ""):
                characters[character] += int(self._counts[point])
        return characters


def scan_pairs(pairs: Iterable[tuple[str, str]], source: Tokenizer, target: Tokenizer) -> tuple[Scan, Scan]:
    """A tokenizer that serves both sides gets the same scan twice."""
    first = Scan(source)
    scans, remaining = (first, first if target is source else Scan(target)), iter(pairs)
    while block := list(islice(remaining, _PAIRS_AT_ONCE)):
        for scan, texts in zip(scans, zip(*block, strict=True), strict=True):
            scan.add(texts)
    return scans
