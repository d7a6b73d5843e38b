"""Editing a text without losing track of its places."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import itemgetter

from tolka.text.spans import Range

Edit = tuple[int, int, str]  # A range, and what replaces it.


class Rewrite:
    """Edits come in order of their starts. One that starts within an earlier one takes effect after it."""

    __slots__ = ("_old", "new", "text")

    def __init__(self, text: str, edits: Iterable[Edit]) -> None:
        self._old: list[Range] = []
        self.new: list[Range] = []  # Where each edit's replacement stands.
        parts, done, length = list[str](), 0, 0
        for start, end, replacement in edits:
            start = max(start, done)
            parts += text[done:start], replacement
            length += start - done + len(replacement)
            done = max(start, end)
            self._old.append((start, done))
            self.new.append((length - len(replacement), length))
        self.text = "".join([*parts, text[done:]])

    def forward(self, start: int, end: int) -> Range:
        """A range grows to hold the edits that it touches, but not insertions at its edges."""
        return _carried(start, end, self._old, self.new)

    def backward(self, start: int, end: int) -> Range:
        return _carried(start, end, self.new, self._old)


def _carried(start: int, end: int, old: list[Range], new: list[Range]) -> Range:
    before = bisect_right(old, start, key=itemgetter(1))
    if before < len(old) and old[before][0] < start:
        start = new[before][0]
    elif before:
        start += new[before - 1][1] - old[before - 1][1]
    if begun := bisect_left(old, end, key=itemgetter(0)):
        end = new[begun - 1][1] + max(0, end - old[begun - 1][1])
    return start, max(start, end)
