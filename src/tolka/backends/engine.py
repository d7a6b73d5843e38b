"""A model made ready to decode on one back end."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from tolka.model.parts import Floats
from tolka.search.decoder import ModelDecoder

Sentences = Sequence[Sequence[int]]


class Engine(Protocol):
    def decoders(self, rows: int, teams: bool = True) -> AbstractContextManager[list[ModelDecoder]]:
        """Lend an empty decoder to each worker thread of a job of about `rows` hypotheses.

        With `teams`, threads that the job leaves idle help those decoders, and are busy until the loan ends.
        """

    def cross_attention(self, sources: Sentences, decoder_inputs: Sentences) -> Iterator[Floats]:
        """Each pair's weights: [layers, heads, target, source]. Any thread may ask, also during a search."""
