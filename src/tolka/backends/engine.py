"""A model made ready to decode on one back end."""

from contextlib import AbstractContextManager
from typing import Protocol

from tolka.search.decoder import ModelDecoder


class Engine(Protocol):
    def decoders(self, rows: int, teams: bool = True) -> AbstractContextManager[list[ModelDecoder]]:
        """Lend an empty decoder to each worker thread of a job of about `rows` hypotheses.

        With `teams`, threads that the job leaves idle help those decoders, and are busy until the loan ends.
        """
