"""What the search asks of a back end."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tolka.model.parts import Floats, Integers

FREE = -1
NEW_WORD = -2  # In place of FREE, for a row whose next token must not continue a word.
JOINS, OPENS = 1, 2  # Flags of a token: it continues a word; a word may follow it with no space.


class Rows(NamedTuple):
    """A packed batch. In a decoding step each row is the newest token of one hypothesis."""

    tokens: Integers  # [rows]
    positions: Integers  # [rows]
    offsets: Integers  # [sentences + 1]: sentence i has rows offsets[i] to offsets[i + 1].
    slots: Integers  # [sentences]: the number under which the decoder knows each sentence.


class Request(NamedTuple):
    """Which next tokens to offer. Those that are left out keep their share of the probability."""

    tokens: int  # For each row.
    banned: Integers  # [vocabulary]: nonzero for tokens that no row is offered.
    constraints: Integers  # [rows or more, any]: the only token to offer, or FREE; then tokens to leave out; then FREE.
    seeds: Integers  # [slots], for a decoder that samples.
    # [rows or more, any]: tokens whose probability is wanted whatever the constraints, and FREE for none. The
    # first column is for the unknown piece. A decoder that samples gives it minus infinity unless it is the likeliest.
    watched: Integers = np.zeros((0, 0), np.int64)
    flags: NDArray[np.uint8] = np.zeros(0, np.uint8)  # [vocabulary], if a row has NEW_WORD.


class Candidates(NamedTuple):
    """Each row's likeliest next tokens, best first. A row that runs out has minus infinity."""

    log_probabilities: Floats  # [rows, tokens]
    tokens: Integers  # [rows, tokens]
    watched: Floats  # [rows, any]: the log-probabilities of the request's watched tokens.


class Caches(Protocol):
    """Holds the sentences in progress, which may start and end at any step."""

    def start(self, slots: Sequence[int], sources: Sequence[Sequence[int]]) -> None:
        """Encode new sentences into free slots."""

    def release(self, slots: Sequence[int]) -> None:
        """Forget finished sentences."""


class Decoder(Caches, Protocol):
    def step(self, rows: Rows, parents: Integers, request: Request) -> Candidates:
        """Row i continues row parents[i] of the previous step, unless its position is 0.

        The result is valid until the next call.
        """


class ModelDecoder(Decoder, Protocol):
    def logits(self, rows: Rows, parents: Integers) -> Floats:
        """Take a step, and return every token's score, up to a constant for each row: [rows, vocabulary]."""
