"""Byte-pair encoding (Sennrich et al., 2016), continued from the pieces that a vocabulary already has.

No library's trainer can be told to leave the old pieces' own pairs alone, which is what keeps old text cut as before.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import pairwise

Merge = tuple[str, str]

LEAST_COUNT = 10  # A rarer piece's row would hardly be trained.


def learn_merges(words: Mapping[tuple[str, ...], int], novel: set[str], most: int) -> list[Merge]:
    """The commonest first. Each merge takes in a `novel` piece, or the result of an earlier merge."""
    novel, cuts, weights = set(novel), [list(word) for word in words], list(words.values())
    counts: Counter[Merge] = Counter()
    holders: defaultdict[Merge, set[int]] = defaultdict(set)
    changed: set[Merge] = set()

    def tally(word: int, pieces: list[str], sign: int) -> None:
        for pair in pairwise(pieces):
            if not novel.isdisjoint(pair):
                counts[pair] += sign * weights[word]
                holders[pair].add(word)
                changed.add(pair)

    for word, cut in enumerate(cuts):
        tally(word, cut, 1)
    merges: dict[Merge, None] = {}
    queue: list[tuple[int, Merge]] = []
    while len(merges) < most:
        for pair in changed:
            if counts[pair] >= LEAST_COUNT:
                heapq.heappush(queue, (-counts[pair], pair))
        changed.clear()
        while queue and -queue[0][0] != counts[queue[0][1]]:  # Entries from before a count changed.
            heapq.heappop(queue)
        if not queue:
            break
        best = queue[0][1]
        merges[best] = None
        novel.add("".join(best))
        for word in holders.pop(best):
            cut, at = cuts[word], 0
            while at < len(cut) - 1:
                if cut[at] == best[0] and cut[at + 1] == best[1]:
                    left = max(at - 1, 0)
                    tally(word, cut[left : at + 3], -1)
                    cut[at : at + 2] = ["".join(best)]
                    tally(word, cut[left : at + 2], 1)
                at += 1
    return list(merges)
