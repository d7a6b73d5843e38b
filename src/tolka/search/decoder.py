"""What the search asks of a back end."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tolka.model.parts import Floats, Integers


class Rows(NamedTuple):
    """A packed batch. In a decoding step each row is the newest token of one hypothesis."""

    tokens: Integers  # [rows]
    positions: Integers  # [rows]
    offsets: Integers  # [sentences + 1]: sentence i has rows offsets[i] to offsets[i + 1].
    slots: Integers  # [sentences]: the number under which the decoder knows each sentence.


class Candidates(NamedTuple):
    """Each row's likeliest next tokens, best first. Ties go to the lower id."""

    log_probabilities: Floats  # [rows, count]
    tokens: Integers  # [rows, count]


class Decoder(Protocol):
    """Holds the caches of the sentences in progress. Sentences may start and end at any step."""

    def start(self, slots: Sequence[int], sources: Sequence[Sequence[int]]) -> None:
        """Encode new sentences into free slots."""

    def step(self, rows: Rows, parents: Integers, count: int, banned: Integers) -> Candidates:
        """Row i continues row parents[i] of the previous step, unless its position is 0.

        `banned` is nonzero for the tokens that must not be offered. They keep their share of the probability.
        The result is valid until the next call.
        """

    def release(self, slots: Sequence[int]) -> None:
        """Forget finished sentences."""
