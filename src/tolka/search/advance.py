"""One step of beam search for every sentence in progress. Greedy search and sampling are a beam of one.

The rules are those of transformers: an end mark finishes a hypothesis if it ranks among the step's `beam` best
continuations, and a sentence may stop once `beam` hypotheses have finished.
"""

import numpy as np
from numpy.typing import NDArray

from tolka.jit import entry_point, kernel
from tolka.model.parts import Floats, Integers
from tolka.search.decoder import FREE
from tolka.search.state import OFFSETS, PARENTS, POSITIONS, SLOTS, STOP_FIRST, STOP_NEVER, TOKENS, Record, Records


@entry_point
def advance(
    frontier: Integers,
    scores: Floats,
    next_frontier: Integers,
    next_scores: Floats,
    groups: int,
    log_probabilities: Floats,
    tokens: Integers,
    watched_scores: Floats,
    all_rules: Records,
    sentences: Records,
    endings: Records,
    history: Records,
    divisors: NDArray[np.float64],
    done: Integers,
    cursors: Integers,
) -> tuple[int, int, int]:
    """Fill the next frontier, and list the finished sentences' slots in `done`. Those with phrases are passed over.

    Returns the numbers of groups, of rows and of finished sentences.
    """
    rules, beam = all_rules[0], all_rules[0]["beam"]
    next_groups = next_rows = finished = 0
    for group in range(groups):
        slot, first = frontier[SLOTS, group], frontier[OFFSETS, group]
        last = frontier[OFFSETS, group + 1]
        hypotheses = last - first
        sentence, position = sentences[slot], frontier[POSITIONS, first]
        if sentence["spellings"]:
            continue
        length = position + 1
        at_limit = length >= sentence["max_length"]
        cut_off = at_limit and rules["force_end"] and position >= sentence["forced"]
        for parent in range(hypotheses):
            cursors[parent] = 0
            if cut_off or position < sentence["unscored"]:  # There is one candidate, and it is certain.
                log_probabilities[first + parent, 0] = 0
        note_unknown(rules, sentence, position, scores[first:last], log_probabilities[first:], watched_scores[first:])
        kept = rank = 0
        while kept < beam and not (at_limit and rank >= beam):
            parent = _best_parent(scores, log_probabilities, cursors, first, hypotheses)
            if parent < 0:
                break
            token = tokens[first + parent, cursors[parent]]
            score = scores[first + parent] + log_probabilities[first + parent, cursors[parent]]
            cursors[parent] += 1
            offered, watched = log_probabilities[first + parent], watched_scores[first + parent]
            unknown = wants_unknown(rules, sentence, history[slot], position, parent, offered, watched)
            if token != rules["end"] and not at_limit:
                link = history[slot, position, kept]
                extend(next_frontier, next_scores, next_rows + kept, link, first, parent, length, token, score, unknown)
                kept += 1
            elif rank < beam:
                complete = token == rules["end"] and not cut_off
                finish(endings[slot], sentence, score / divisors[length], length, parent, token, complete, unknown)
            rank += 1
        if kept == 0 or may_stop(rules, sentence, endings[slot], next_scores[next_rows], divisors, length):
            done[finished], finished = slot, finished + 1
        else:
            next_frontier[SLOTS, next_groups] = slot
            next_groups += 1
            next_rows += kept
            next_frontier[OFFSETS, next_groups] = next_rows
    return next_groups, next_rows, finished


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


@kernel
def note_unknown(
    rules: Record, sentence: Record, position: int, scores: Floats, offered: Floats, watched: Floats
) -> None:
    """A hypothesis that would lead with the unknown piece seldom survives without it, so the sentence remembers."""
    if rules["unknown"] >= 0 and position >= sentence["forced"]:
        known = unknown = -np.inf
        for row in range(len(scores)):
            known, unknown = max(known, scores[row] + offered[row, 0]), max(unknown, scores[row] + watched[row, 0])
        sentence["led_by_unknown"] |= unknown > known


@kernel
def wants_unknown(
    rules: Record, sentence: Record, links: Records, position: int, parent: int, offered: Floats, watched: Floats
) -> bool:
    """Whether the unknown piece beats all that is offered, here or earlier in this hypothesis."""
    if position > 0 and links[position - 1, parent]["wanted_unknown"]:
        return True
    return bool(rules["unknown"] >= 0 and position >= sentence["forced"] and watched[0] > offered[0])


@kernel
def extend(
    frontier: Integers,
    scores: Floats,
    row: int,
    link: Record,
    first: int,
    parent: int,
    length: int,
    token: int,
    score: float,
    unknown: bool,
) -> None:
    frontier[TOKENS, row], frontier[POSITIONS, row], frontier[PARENTS, row] = token, length, first + parent
    scores[row], link["token"], link["parent"], link["wanted_unknown"] = score, token, parent, unknown


@kernel
def finish(
    endings: Records,
    sentence: Record,
    score: float,
    length: int,
    parent: int,
    token: int,
    complete: bool,
    unknown: bool,
) -> None:
    rank = sentence["finished"]
    while rank > 0 and endings[rank - 1]["score"] < score:
        if rank < len(endings):
            endings[rank] = endings[rank - 1]
        rank -= 1
    if rank < len(endings):
        ending = endings[rank]
        ending["score"], ending["length"], ending["parent"] = score, length, parent
        ending["token"], ending["complete"], ending["wanted_unknown"] = token, complete, unknown
    sentence["finished"] = min(sentence["finished"] + 1, len(endings))


@kernel
def may_stop(
    rules: Record, sentence: Record, endings: Records, best_score: float, divisors: NDArray[np.float64], length: int
) -> bool:
    """`first` asks only for a full beam of endings; the others also that the best open hypothesis trails them all."""
    if sentence["finished"] < len(endings):
        return False
    divisor = divisors[length]
    if rules["stop"] == STOP_NEVER:
        divisor = max(divisor, divisors[sentence["max_length"]])
    return bool(rules["stop"] == STOP_FIRST or best_score / divisor <= endings[len(endings) - 1]["score"])


@kernel
def _trace(history: Records, slot: int, length: int, beam: int, tokens: Integers) -> None:
    """The `length` tokens of the hypothesis that stood at this place in the beam."""
    for position in range(length - 1, -1, -1):
        tokens[position], beam = history[slot, position, beam]["token"], history[slot, position, beam]["parent"]


@entry_point
def trace_back(history: Records, slot: int, length: int, beam: int, tokens: Integers) -> None:
    _trace(history, slot, length, beam, tokens)


@entry_point
def constrain(
    frontier: Integers,
    groups: int,
    all_rules: Records,
    sentences: Records,
    history: Records,
    forced: Integers,
    traced: Integers,
    constraints: Integers,
) -> None:
    """Fill in the constraints of the `Request` for this frontier."""
    rules = all_rules[0]
    for group in range(groups):
        slot, first = frontier[SLOTS, group], frontier[OFFSETS, group]
        sentence, position = sentences[slot], frontier[POSITIONS, first]
        only = FREE
        if position < sentence["forced"]:
            only = forced[slot, position]
        elif rules["force_end"] and position + 1 >= sentence["max_length"]:
            only = rules["end"]
        for row in range(first, frontier[OFFSETS, group + 1]):
            constraints[row, 0], used = only, 1
            if position < rules["min_length"] + sentence["unscored"]:
                constraints[row, used], used = rules["end"], used + 1
            if rules["no_repeat_ngram"]:
                traced[0] = sentence["start"]
                _trace(history, slot, position, row - first, traced[1:])
                size = rules["no_repeat_ngram"]
                skip = int(size == 1)  # The start token was never written, and may be the end mark.
                used = _ban_repeats(traced[skip:], position + 1 - skip, size, constraints[row], used)
            constraints[row, used] = FREE


@kernel
def _ban_repeats(tokens: Integers, length: int, size: int, banned: Integers, used: int) -> int:
    """Append each token that followed the last `size - 1` tokens before."""
    for start in range(length - size + 1):
        matched = 0
        while matched < size - 1 and tokens[start + matched] == tokens[length - size + 1 + matched]:
            matched += 1
        if matched == size - 1:
            banned[used], used = tokens[start + size - 1], used + 1
    return used
