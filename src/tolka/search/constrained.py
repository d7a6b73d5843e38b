"""One step of beam search for the sentences that have phrases.

As in dynamic beam allocation (Post and Vilar, 2018), each hypothesis is offered the model's best tokens and those that
its unmet phrases need. The beam is not divided evenly, though. A candidate competes only with those that have come at
least as far, and those with the fewest such betters are kept. So once the model has written a phrase of its own accord,
the hypotheses that lack it vanish, and the search is an ordinary one.
"""

import numpy as np
from numpy.typing import NDArray

from tolka.jit import entry_point, kernel
from tolka.model.parts import Floats, Integers
from tolka.search.advance import extend, finish, may_stop, note_unknown, wants_unknown
from tolka.search.decoder import FREE, NEW_WORD, OPENS
from tolka.search.phrases import ATTACHED, FIRST, LATER, NONE, Bytes
from tolka.search.state import OFFSETS, POSITIONS, SLOTS, STOP_FIRST, STOP_NEVER, TOKENS, Record, Records

_MARGIN = 7  # In a search with a floor: how far a hypothesis may trail the best.


@entry_point
def watch(
    frontier: Integers,
    groups: int,
    sentences: Records,
    all_spellings: Records,
    all_letters: Integers,
    states: Records,
    all_met: Bytes,
    flags: Bytes,
    constraints: Integers,
    watched: Integers,
) -> None:
    """Add to the `Request` the tokens that take each row further. One that shortens its debt is always among them."""
    for group in range(groups):
        slot, first = frontier[SLOTS, group], frontier[OFFSETS, group]
        sentence, position = sentences[slot], frontier[POSITIONS, first]
        spellings, letters = all_spellings[slot, : sentence["spellings"]], all_letters[slot]
        for row in range(first, frontier[OFFSETS, group + 1]):
            tokens, used = watched[row, 1:], 0
            if len(spellings) and constraints[row, 0] == FREE:
                state, met = states[slot, position % 2, row - first], all_met[slot, position % 2, row - first]
                if state["closed"]:
                    constraints[row, 0] = NEW_WORD
                matched, place = state["matched"], _place(sentence, position, flags, frontier[TOKENS, row])
                begun = spellings[state["spelling"]]["start"]
                if matched:
                    used = _append(tokens, used, letters[begun + matched])
                for each in spellings:
                    wanted = 0 < matched < each["length"] and _is_due(each, met, state["place"])
                    if wanted and 2 * used < len(tokens) and _same(letters, each["start"], begun, matched):
                        used = _append(tokens, used, letters[each["start"] + matched])
                for each in spellings:
                    if _is_due(each, met, place):
                        used = _append(tokens, used, letters[each["start"]])
            for spare in range(used, len(tokens)):
                tokens[spare] = FREE


@entry_point
def advance_constrained(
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
    all_spellings: Records,
    all_letters: Integers,
    states: Records,
    all_met: Bytes,
    flags: Bytes,
    watched: Integers,
    floors: Floats,
    ranking: Records,
    next_groups: int,
    next_rows: int,
    finished: int,
) -> tuple[int, int, int]:
    """Go on where `advance` left off, with the sentences that it passed over."""
    rules = all_rules[0]
    for group in range(groups):
        slot, first = frontier[SLOTS, group], frontier[OFFSETS, group]
        sentence, position = sentences[slot], frontier[POSITIONS, first]
        if not sentence["spellings"]:
            continue
        spellings, letters = all_spellings[slot, : sentence["spellings"]], all_letters[slot]
        length, now, then = position + 1, position % 2, 1 - position % 2
        at_limit = length >= sentence["max_length"]
        cut_off = at_limit and rules["force_end"] and position >= sentence["forced"]
        count, offered, last = 0, tokens.shape[1], frontier[OFFSETS, group + 1]
        note_unknown(rules, sentence, position, scores[first:last], log_probabilities[first:], watched_scores[first:])
        for row in range(first, last):
            state, met = states[slot, now, row - first], all_met[slot, now, row - first]
            place = _place(sentence, position, flags, frontier[TOKENS, row])
            # A hypothesis that the model would end has nothing more to say, except what it owes.
            spent = state["spent"] or (tokens[row, 0] == rules["end"] and rules["stop"] != STOP_NEVER)
            for column in range(offered + watched.shape[1] - 1):
                if column < offered:
                    token, cost = tokens[row, column], log_probabilities[row, column]
                    if _holds(watched[row, 1:], token) or (spent and watched[row, 1] != FREE):
                        continue
                    if not column and (cut_off or position < sentence["unscored"]):
                        cost = np.float32(0)
                else:
                    token, cost = watched[row, column - offered + 1], watched_scores[row, column - offered + 1]
                    if token == FREE:
                        break
                if not scores[row] + cost > floors[slot]:
                    continue
                candidate = ranking[len(ranking) - 1]
                _follow(spellings, letters, state, met, place, token, candidate)
                candidate["score"], candidate["row"], candidate["token"] = scores[row] + cost, row, token
                candidate["ends"], candidate["spent"] = (
                    at_limit or token == rules["end"],
                    spent and candidate["owed"] > 0,
                )
                room = 0 if candidate["ends"] else sentence["max_length"] - 1 - length
                if candidate["needed"] <= room:
                    count = _enter(ranking, count, rules["beam"])
        while count and floors[slot] > -np.inf and ranking[count - 1]["score"] < ranking[0]["score"] - _MARGIN:
            count -= 1
        _select(ranking[:count], rules["beam"], history.shape[2])
        kept = 0
        for candidate in ranking[:count]:
            if candidate["betters"] >= 0:
                continue
            row, token, score = candidate["row"], candidate["token"], candidate["score"]
            parent = row - first
            unknown = wants_unknown(
                rules, sentence, history[slot], position, parent, log_probabilities[row], watched_scores[row]
            )
            if candidate["ends"]:
                complete = token == rules["end"] and not cut_off
                finish(endings[slot], sentence, score / divisors[length], length, parent, token, complete, unknown)
            else:
                link = history[slot, position, kept]
                extend(next_frontier, next_scores, next_rows + kept, link, first, parent, length, token, score, unknown)
                states[slot, then, kept] = candidate
                _inherit(all_met[slot, now, parent], all_met[slot, then, kept], spellings, candidate)
                kept += 1
        if kept == 0 or _may_stop(rules, sentence, endings[slot], next_scores[next_rows], divisors, length):
            done[finished], finished = slot, finished + 1
        else:
            next_frontier[SLOTS, next_groups] = slot
            next_groups, next_rows = next_groups + 1, next_rows + kept
            next_frontier[OFFSETS, next_groups] = next_rows
    return next_groups, next_rows, finished


@kernel
def _may_stop(
    rules: Record, sentence: Record, endings: Records, best_score: float, divisors: NDArray[np.float64], length: int
) -> bool:
    """The first to end have often rushed through their phrases, so `first` waits while an open one is likelier."""
    if not may_stop(rules, sentence, endings, best_score, divisors, length):
        return False
    return bool(rules["stop"] != STOP_FIRST or best_score <= endings[0]["score"] * divisors[endings[0]["length"]])


@kernel
def _outdoes(better: Record, worse: Record) -> bool:
    """Given that it scores higher. As in the plain search, an ending takes no open hypothesis's place."""
    return bool(better["progress"] >= worse["progress"] and (worse["ends"] or not better["ends"]))


@kernel
def _enter(ranking: Records, count: int, beam: int) -> int:
    """Sort the last record into the first `count`, unless a beam of those outdo it. Returns the new count."""
    candidate, rank, betters = ranking[len(ranking) - 1], 0, 0
    while rank < count and ranking[rank]["score"] >= candidate["score"]:
        betters += _outdoes(ranking[rank], candidate)
        if betters == beam:
            return count
        rank += 1
    for later in range(count, rank, -1):
        ranking[later] = ranking[later - 1]
    ranking[rank] = candidate
    return count + 1


@kernel
def _select(ranking: Records, beam: int, width: int) -> None:
    """Set `betters` to -1 in the endings that count, and in up to `width` open candidates."""
    furthest = NONE
    for rank in range(len(ranking)):
        candidate = ranking[rank]
        candidate["betters"] = 0
        for better in ranking[:rank]:
            candidate["betters"] += _outdoes(better, candidate)
        if not candidate["ends"] and (furthest == NONE or candidate["progress"] > ranking[furthest]["progress"]):
            furthest = rank
    if furthest != NONE:
        ranking[furthest]["betters"], width = -1, width - 1
    for betters in range(beam):
        for candidate in ranking:
            if candidate["betters"] == betters and (candidate["ends"] or width > 0):
                candidate["betters"], width = -1, width - 1 + candidate["ends"]


@kernel
def _follow(
    spellings: Records, letters: Integers, state: Record, met: Bytes, place: int, token: int, after: Record
) -> None:
    """Write to `after` the state that `token` leads to: of all ways to read it, the one that leaves least to write."""
    matched, lent = state["matched"], state["lent"]
    begun, lent_length = spellings[state["spelling"]]["start"], 0 if lent == NONE else spellings[lent]["shortest"]
    best, best_gain, best_tail, best_place, complete = NONE, 0, 0, place, False
    for tail in range(matched, -1, -1):  # How many of the matched tokens stay matched.
        if lent != NONE and 0 < tail < matched:
            continue
        start = place if tail == 0 else state["place"] if tail == matched else LATER
        for index in range(len(spellings)):
            each = spellings[index]
            if tail >= each["length"] or letters[each["start"] + tail] != token or not _is_due(each, met, start):
                continue
            left = each["length"] - tail - 1
            gain = each["shortest"] - left - (lent_length if tail else 0)
            better = best == NONE or gain > best_gain or (gain == best_gain and left == 0 and not complete)
            if better and _same(letters, each["start"], begun + matched - tail, tail):
                best, best_gain, best_tail, best_place, complete = index, gain, tail, start, left == 0
    after["spelling"], after["matched"], after["place"] = max(best, 0), best_tail + (best != NONE), best_place
    after["owed"], after["met"], after["lent"] = state["owed"], state["met"], lent if best_tail else NONE
    after["newly_met"], after["returned"], after["closed"] = NONE, NONE, False
    after["needed"] = state["owed"] - (best_gain if complete else max(best_gain, 0))
    if complete:
        after["newly_met"], after["returned"], after["closed"] = best, after["lent"], spellings[best]["closed"]
        after["owed"], after["met"] = after["needed"], state["met"] + (after["lent"] == NONE)
        _lend(spellings, letters, met, after)
    after["progress"] = after["met"]
    if after["matched"] and after["lent"] == NONE:
        after["progress"] += after["matched"] / spellings[after["spelling"]]["length"]


@kernel
def _lend(spellings: Records, letters: Integers, met: Bytes, state: Record) -> None:
    """The tokens that just met `Konto` may turn out to be the start of `Konto löschen`."""
    whole = spellings[state["newly_met"]]
    state["matched"], state["lent"] = 0, NONE
    for index in range(0 if whole["ordered"] else len(spellings)):
        each = spellings[index]
        longer = each["length"] > whole["length"] and each["phrase"] != whole["phrase"]
        if (
            longer
            and _is_due(each, met, state["place"])
            and _same(letters, each["start"], whole["start"], whole["length"])
        ):
            state["spelling"], state["matched"], state["lent"] = index, whole["length"], state["newly_met"]
            return


@kernel
def _inherit(before: Bytes, met: Bytes, spellings: Records, state: Record) -> None:
    for phrase in range(spellings[len(spellings) - 1]["phrase"] + 1):
        met[phrase] = before[phrase]
    if state["returned"] != NONE:
        met[spellings[state["returned"]]["phrase"]] = False
    if state["newly_met"] != NONE:
        met[spellings[state["newly_met"]]["phrase"]] = True


@kernel
def _place(sentence: Record, position: int, flags: Bytes, previous: int) -> int:
    if position <= sentence["unscored"]:
        return FIRST
    return LATER | ATTACHED if flags[previous] & OPENS else LATER


@kernel
def _is_due(spelling: Record, met: Bytes, place: int) -> bool:
    if met[spelling["phrase"]] or not spelling["places"] & place:
        return False
    return bool(spelling["after"] == NONE or met[spelling["after"]])


@kernel
def _same(letters: Integers, one: int, other: int, length: int) -> bool:
    offset = 0
    while offset < length and letters[one + offset] == letters[other + offset]:
        offset += 1
    return offset == length


@kernel
def _holds(tokens: Integers, token: int) -> bool:
    place = 0
    while place < len(tokens) and tokens[place] != token and tokens[place] != FREE:
        place += 1
    return bool(place < len(tokens) and tokens[place] == token)


@kernel
def _append(tokens: Integers, used: int, token: int) -> int:
    if used == len(tokens) or _holds(tokens[:used], token):
        return used
    tokens[used] = token
    return used + 1
