"""Where a source's inline ranges belong in its translation."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from tolka.text.spans import Range
from tolka.translation.alignment import Link, find_words

_DECISIVE = 1e6  # Outweighs any number of words.
_SLIGHT = 0.3  # The weight of punctuation, and of a word without links.
_SHARED = 0.6  # What a word is worth to a range for any link into it, beside its share of such links.


def place(ranges: Sequence[Range], source_text: str, target_text: str, alignment: Sequence[Link]) -> list[Range]:
    """Nested source ranges in document order, to target ranges that nest alike. Siblings may change order.

    An empty range is a point, and belongs to a range only if it is strictly inside.
    """
    parents: list[int] = []
    enclosing: list[int] = []
    for index, (start, end) in enumerate(ranges):
        while enclosing and not (start < ranges[enclosing[-1]][1] >= end):
            enclosing.pop()
        parents.append(enclosing[-1] if enclosing else -1)
        enclosing.append(index)
    return place_tree(ranges, parents, {}, source_text, target_text, alignment)


def place_tree(
    ranges: Sequence[Range],
    parents: Sequence[int],
    known: Mapping[int, Range],
    source_text: str,
    target_text: str,
    alignment: Sequence[Link],
) -> list[Range]:
    """As `place`, given each range's parent or -1, and by index the target ranges that are `known` already."""
    children: dict[int, list[int]] = {}
    for index, parent in enumerate(parents):
        children.setdefault(parent, []).append(index)
    words = _Words(source_text, target_text, alignment, [(*ranges[index], *span) for index, span in known.items()])
    ranges = [*(_trimmed(source_text, span) for span in ranges), _trimmed(source_text, (0, len(source_text)))]
    placed = [(0, 0)] * len(parents) + [_trimmed(target_text, (0, len(target_text)))]
    for parent, family in sorted(children.items()):
        room = _Room(words, ranges[parent], placed[parent], [ranges[child] for child in family])
        for child, span in zip(family, room.divide(), strict=True):
            placed[child] = span
    return placed[:-1]


class _Words:
    """The target's words, numbered in order, and their links. A known range counts as one word with one link."""

    def __init__(self, source: str, target: str, alignment: Iterable[Link], known: Sequence[Link]) -> None:
        self.source, self.target = source, target
        self.spans: list[Range] = []
        self.known: set[int] = set()
        links, position = [], 0
        for source_start, source_end, start, end in sorted(known, key=lambda link: link[2:]):
            if position <= start < end:
                self.spans += find_words(target, position, start)
                self.known.add(len(self.spans))
                links.append((source_start, source_end, len(self.spans)))
                self.spans.append((start, end))
                position = end
        self.spans += find_words(target, position)
        self.starts, self.ends = [start for start, _ in self.spans], [end for _, end in self.spans]
        pinned = {offset for start, end, _ in links for offset in range(start, end)}
        for source_start, source_end, start, end in alignment:
            if source_start not in pinned:
                touched = range(bisect_right(self.ends, start), bisect_left(self.starts, end))
                links += [(source_start, source_end, word) for word in touched if word not in self.known]
        self.links = sorted(links)  # The source word's start and end, and the target word's number.
        self.degrees = Counter(word for _, _, word in links)
        self.weights = [
            _DECISIVE if word in self.known else 1 if word in self.degrees and not self.is_sign(word) else _SLIGHT
            for word in range(len(self.spans))
        ]
        self.weight_before = list(accumulate(self.weights, initial=0))

    def first_link(self, position: int) -> int:
        """The index of the first link whose source word ends after `position`."""
        return bisect_right(self.links, position, key=lambda link: link[1])

    def links_of(self, span: Range) -> list[tuple[int, int, int]]:
        return self.links[self.first_link(span[0]) : bisect_left(self.links, (span[1],))]

    def are_edges(self, start: int, end: int) -> bool:
        first, last = bisect_right(self.ends, start), bisect_left(self.starts, end) - 1
        return (self.starts[first], self.ends[last]) == (start, end)

    def is_sign(self, word: int) -> bool:
        return word not in self.known and not self.target[self.starts[word]].isalnum()


class _Room:
    """A range that has its place, which its children share."""

    def __init__(self, words: _Words, source: Range, target: Range, children: list[Range]) -> None:
        self._words, self._source, self._target, self._children = words, source, target, children
        self._first, self._last = bisect_right(words.ends, target[0]), bisect_left(words.starts, target[1])
        self._taken = bytearray(max(self._last - self._first, 0))  # A flag for each word.

    def divide(self) -> list[Range]:
        """Children take their best runs of words, the surest first. The rest make do with what is left."""
        spans: dict[int, Range] = {}
        wordy = [index for index, (start, end) in enumerate(self._children) if start < end]
        for index in sorted(wordy, key=lambda index: self._doubt(self._children[index])):
            child = self._children[index]
            if child == self._source:
                spans[index] = self._target
                self._occupy(self._first, self._last - 1)
            elif run := self._best_run(child):
                spans[index] = self._take(child, *run)
        for index in wordy:
            if index not in spans and (word := self._spare_word(self._children[index])) is not None:
                spans[index] = self._take(self._children[index], word, word)
        occupied = sorted(spans.values())
        return [spans.get(index) or self._point(start, occupied) for index, (start, _) in enumerate(self._children)]

    def _doubt(self, child: Range) -> tuple[bool, int]:
        return not any(word in self._words.known for _, _, word in self._words.links_of(child)), child[1] - child[0]

    def _best_run(self, child: Range) -> tuple[int, int] | None:
        """The free words in a row with the most weight linked into the child, less what is linked elsewhere."""
        words = self._words
        inside = Counter(word for _, _, word in words.links_of(child) if self._is_free(word, word))
        if all(map(words.is_sign, inside)) and any(map(str.isalpha, words.source[slice(*child)])):
            return None
        best, best_score, score, first, previous = None, 0.0, 0.0, 0, -1
        for word in sorted(inside):
            score -= words.weight_before[word] - words.weight_before[previous + 1]
            if score < 0 or previous < 0 or not self._is_free(previous, word):
                score, first = 0.0, word
            score += words.weights[word] * (inside[word] / words.degrees[word] + _SHARED) / (1 + _SHARED)
            if score > best_score:
                best, best_score = (first, word), score
            previous = word
        return best

    def _spare_word(self, child: Range) -> int | None:
        """For a child that lost its words or had none: a free word beside its neighbours' translations."""
        words = self._words
        near = bisect_right(words.ends, self._point(child[0], [])[0])
        around = [word for word in (near, near - 1, near + 1, near - 2) if self._is_free(word, word)]
        usable = [word for word in around if word not in words.known and not words.is_sign(word)]
        return min(usable, key=words.degrees.__getitem__, default=None)

    def _is_free(self, first: int, last: int) -> bool:
        inside = self._first <= first and last < self._last
        return inside and self._taken.find(1, first - self._first, last + 1 - self._first) < 0

    def _occupy(self, first: int, last: int) -> None:
        self._taken[first - self._first : last + 1 - self._first] = b"\1" * (last + 1 - first)

    def _take(self, child: Range, first: int, last: int) -> Range:
        """The run's characters, less punctuation that the source leaves outside, and less additions to copied text."""
        words, (source_start, source_end) = self._words, child
        while first < last and words.is_sign(first) and words.source[source_start].isalnum():
            first += 1
        while first < last and words.is_sign(last) and words.source[source_end - 1].isalnum():
            last -= 1
        self._occupy(first, last)
        start, end = words.starts[first], words.ends[last]
        links = words.links_of(child)
        cuts_word = bool(links) and (links[0][0] < source_start or links[-1][1] > source_end)
        if not any(word in words.known for _, _, word in links):
            wanted = words.source[source_start:source_end]
            found = words.target.find(wanted, start, end)
            if found >= 0 and (cuts_word or words.are_edges(found, found + len(wanted))):
                start, end = found, found + len(wanted)
            elif cuts_word and len(wanted) == 1 and links[0][0] == source_start:  # An initial.
                end = start + 1
        start = max(start, self._target[0])
        return start, max(start, min(end, self._target[1]))

    def _point(self, position: int, occupied: list[Range]) -> Range:
        """After the translation of the word that it clings to; else before that of the next word."""
        words, (low, high) = self._words, self._target
        following = words.first_link(position)
        if position <= self._source[0]:
            found = low
        elif position >= self._source[1] or following == len(words.links):
            found = high
        elif words.links[following][0] < position:  # Inside a word.
            start, _, word = words.links[following]
            found = min(words.starts[word] + position - start, words.ends[word])
        elif following and not words.source[position - 1].isspace():
            found = words.ends[words.links[following - 1][2]]
        else:
            found = words.starts[words.links[following][2]]
        found = min(max(found, low), high)
        if (before := bisect_left(occupied, (found,))) and occupied[before - 1][1] > found:
            found = occupied[before - 1][1]
        return found, found


def _trimmed(text: str, span: Range) -> Range:
    start, end = span
    while start < end and text[end - 1].isspace():
        end -= 1
    while start < end and text[start].isspace():
        start += 1
    return start, end
