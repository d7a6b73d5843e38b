"""A model made ready to decode on one back end."""

from contextlib import AbstractContextManager
from typing import Protocol

from tolka.search.decoder import Decoder


class Engine(Protocol):
    def decoders(self, rows: int) -> AbstractContextManager[list[Decoder]]:
        """Lend decoders with no sentence in them for a job of about `rows` hypotheses, one for each worker thread."""
