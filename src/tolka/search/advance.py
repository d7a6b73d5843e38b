"""One step of beam search for every sentence in progress. Greedy search is a beam of one.

The rules are those of transformers with `early_stopping=True`: an end mark finishes a hypothesis if it ranks
among the step's `beam` best continuations, and a sentence is done when `beam` hypotheses have finished.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tolka.jit import entry_point, kernel
from tolka.model.parts import Floats, Integers

Records: TypeAlias = NDArray[Any]

# One for each slot. The best finished hypothesis is its last token and a link into the history.
SENTENCE = np.dtype(
    [
        ("max_length", np.int64),
        ("finished", np.int64),
        ("best_score", np.float64),
        ("best_length", np.int64),
        ("best_parent", np.int64),
        ("best_token", np.int64),
    ]
)
# history[slot, position, beam]: the token chosen there, and the beam at the position before that it continues.
LINK = np.dtype([("token", np.int32), ("parent", np.int32)])
# The planes of a frontier, which is int64 [5, rows + 1]. The first four are a `Rows`.
TOKENS, POSITIONS, OFFSETS, SLOTS, PARENTS = range(5)


@entry_point
def advance(
    frontier: Integers,
    scores: Floats,
    next_frontier: Integers,
    next_scores: Floats,
    groups: int,
    log_probabilities: Floats,
    tokens: Integers,
    sentences: Records,
    history: Records,
    length_divisors: NDArray[np.float64],
    cursors: Integers,
    end_token: int,
    min_length: int,
    done: Integers,
) -> tuple[int, int]:
    """Fill the next frontier, and list the finished sentences' slots in `done`. Returns the new (groups, rows)."""
    beam = history.shape[2]
    next_groups = next_rows = 0
    for group in range(groups):
        slot, first = frontier[SLOTS, group], frontier[OFFSETS, group]
        hypotheses = frontier[OFFSETS, group + 1] - first
        sentence, position = sentences[slot], frontier[POSITIONS, first]
        at_limit = position + 1 >= sentence["max_length"]
        for parent in range(hypotheses):
            cursors[parent] = 0
        kept = rank = 0
        while kept < beam and sentence["finished"] < beam:
            parent = _best_parent(scores, log_probabilities, cursors, first, hypotheses)
            if parent < 0:
                break
            token = tokens[first + parent, cursors[parent]]
            score = scores[first + parent] + log_probabilities[first + parent, cursors[parent]]
            cursors[parent] += 1
            if token == end_token and position < min_length:
                continue
            if token != end_token and not at_limit:
                row = next_rows + kept
                next_frontier[TOKENS, row] = token
                next_frontier[POSITIONS, row] = position + 1
                next_frontier[PARENTS, row] = first + parent
                next_scores[row] = score
                history[slot, position, kept]["token"] = token
                history[slot, position, kept]["parent"] = parent
                kept += 1
            elif rank < beam:
                sentence["finished"] += 1
                if score / length_divisors[position + 1] > sentence["best_score"]:
                    sentence["best_score"] = score / length_divisors[position + 1]
                    sentence["best_length"] = position + 1
                    sentence["best_parent"] = parent
                    sentence["best_token"] = token
            rank += 1
        if kept == 0 or sentence["finished"] >= beam:
            done[group - next_groups] = slot
        else:
            next_frontier[SLOTS, next_groups] = slot
            next_groups += 1
            next_rows += kept
            next_frontier[OFFSETS, next_groups] = next_rows
    return next_groups, next_rows


@kernel
def _best_parent(scores: Floats, log_probabilities: Floats, cursors: Integers, first: int, hypotheses: int) -> int:
    """The hypothesis whose next unused candidate scores highest, or -1 if none is left."""
    best, best_score = -1, -np.inf
    for parent in range(hypotheses):
        if cursors[parent] < log_probabilities.shape[1]:
            score = scores[first + parent] + log_probabilities[first + parent, cursors[parent]]
            if score > best_score:
                best, best_score = parent, score
    return best


@entry_point
def trace_back(sentences: Records, history: Records, slot: int, tokens: Integers) -> int:
    """Write the best finished hypothesis into `tokens`, and return its length."""
    sentence = sentences[slot]
    length: int = sentence["best_length"]
    parent = sentence["best_parent"]
    tokens[length - 1] = sentence["best_token"]
    for position in range(length - 2, -1, -1):
        tokens[position] = history[slot, position, parent]["token"]
        parent = history[slot, position, parent]["parent"]
    return length
