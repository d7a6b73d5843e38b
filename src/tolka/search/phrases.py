"""Phrases that a translation must hold, and the tables in which the compiled steps follow them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tolka.model.parts import Integers
from tolka.search.state import Records

type Spellings = tuple[tuple[int, ...], ...]
type Bytes = NDArray[np.uint8]

NONE = -1
FIRST, LATER, ATTACHED = 1, 2, 4  # Flags for where a spelling may start.
WATCHED = 16  # Tokens that one row's phrases may put forward. Later phrases wait, unless the model offers them.

SPELLING = np.dtype(
    [
        ("start", np.int32),  # Its tokens are letters[start : start + length].
        ("length", np.int32),
        ("places", np.int32),
        ("phrase", np.int32),
        ("shortest", np.int32),  # The fewest tokens in which the phrase can be written.
        ("after", np.int32),  # The phrase that must be met first, or NONE.
        ("ordered", np.int32),
        ("closed", np.int32),
    ]
)
# How far a hypothesis has come with its phrases.
STATE = np.dtype(
    [
        ("spelling", np.int32),  # The hypothesis ends in `matched` tokens of this one, which started at a `place`.
        ("matched", np.int32),
        ("place", np.int32),
        ("lent", np.int32),  # A spelling that was met by some of those very tokens, or NONE.
        ("closed", np.int32),
        ("met", np.int32),  # Phrases.
        ("owed", np.int32),  # Tokens of the unmet phrases,
        ("needed", np.int32),  # and those of them still to write.
        ("progress", np.float32),  # Phrases, with the one in hand as a fraction.
        # The step that led here.
        ("newly_met", np.int32),  # Spellings, or NONE.
        ("returned", np.int32),
        ("spent", np.int32),  # The model would have ended by now.
        ("score", np.float32),
        ("row", np.int32),
        ("token", np.int32),
        ("ends", np.int32),
        ("betters", np.int32),
    ]
)


class Phrase(NamedTuple):
    """Tokens that a translation must hold, in any one of their spellings."""

    spellings: Spellings
    ordered: bool = False  # The phrases so marked keep their order.
    first: Spellings = ()  # If there are any, they replace `spellings` at the start of the translation.
    attached: Spellings = ()  # Further spellings, for the place after a token that OPENS.
    closed: bool = False  # No token that JOINS may follow.
    flags: bytes = b""  # Each token's, for `attached` and `closed`. The phrases of a search that have any agree.


class PhraseTables:
    """For each slot: its phrases, and its hypotheses' states at an even and at an odd position."""

    def __init__(self, slots: int, width: int, candidates: int, vocabulary: int) -> None:
        self._spellings, self._letters = np.zeros((slots, 1), SPELLING), np.zeros((slots, 1), np.int64)
        self._states, self._met = np.zeros((slots, 2, width), STATE), np.zeros((slots, 2, width, 1), np.uint8)
        self.floors = np.zeros(slots, np.float32)
        self.flags = np.zeros(vocabulary, np.uint8)
        self.ranking = np.zeros(width * (candidates + WATCHED) + 1, STATE)
        self._flagged = False

    @property
    def arrays(self) -> tuple[Records, Integers, Records, Bytes, Bytes]:
        return self._spellings, self._letters, self._states, self._met, self.flags

    def fill(self, slot: int, phrases: Sequence[Phrase], room: int) -> tuple[int, tuple[int, ...]]:
        """Returns the number of spellings, and the indices of the phrases that do not fit into `room` tokens."""
        spellings, unmet = [], []
        letters: list[int] = []
        owed, taken, last_ordered = 0, 0, NONE
        room -= any(phrase.first for phrase in phrases)  # The first token may go to a longer spelling, and be wasted.
        for index, phrase in enumerate(phrases):
            shortest = min(map(len, phrase.spellings), default=0)
            if not shortest or owed + shortest > room:
                unmet.append(index)
                continue
            terms = taken, shortest, last_ordered if phrase.ordered else NONE, phrase.ordered, phrase.closed
            for tokens, places in _places(phrase).items():
                spellings.append((len(letters), len(tokens), places, *terms))
                letters += tokens
            owed, taken, last_ordered = owed + shortest, taken + 1, taken if phrase.ordered else last_ordered
            if phrase.flags and not self._flagged:
                known = np.frombuffer(phrase.flags, np.uint8)[: len(self.flags)]
                self.flags[: len(known)], self._flagged = known, True
        self._spellings, self._letters = (
            _widened(self._spellings, len(spellings)),
            _widened(self._letters, len(letters)),
        )
        self._spellings[slot, : len(spellings)] = np.array(spellings, SPELLING)
        self._letters[slot, : len(letters)] = letters
        self._met = _widened(self._met, taken)
        self._met[slot, 0, 0] = self._states[slot, 0, 0] = 0
        self._states["owed"][slot, 0, 0], self._states["lent"][slot, 0, 0] = owed, NONE
        return len(spellings), tuple(unmet)


def _places(phrase: Phrase) -> dict[tuple[int, ...], int]:
    """Where each spelling may start. The shortest comes first, so that it is always watched."""
    places = dict.fromkeys(sorted(phrase.spellings, key=len), LATER if phrase.first else FIRST | LATER)
    for place, others in (FIRST, phrase.first), (ATTACHED, phrase.attached):
        places.update({tokens: places.get(tokens, 0) | place for tokens in others})
    return places


def _widened(array: NDArray[Any], needed: int) -> NDArray[Any]:
    if needed <= array.shape[-1]:
        return array
    wider = np.zeros((*array.shape[:-1], 2 * needed), array.dtype)
    wider[..., : array.shape[-1]] = array
    return wider
