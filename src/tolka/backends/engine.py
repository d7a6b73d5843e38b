"""A model made ready to decode on one back end."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from tolka.model.parts import Floats
from tolka.search.decoder import ModelDecoder

Sentences = Sequence[Sequence[int]]


class BatchSizes(NamedTuple):
    """The defaults suit a CPU."""

    rows: int = 128  # Hypotheses in a batch: enough that arithmetic, not reading weights, sets the pace.
    tokens: int = 4096  # Source tokens in a batch, which bounds its caches.
    encoded: int = 384  # Source tokens encoded together: few enough to stay in the processor's cache.


class Engine(Protocol):
    sizes: BatchSizes

    def decoder(self) -> ModelDecoder:
        """An empty one, for one thread at a time."""

    def workers(self, rows: int) -> int:
        """Into how many batches, each with a thread of its own, this many hypotheses are best divided."""

    def team_size(self, rows: int, workers: int) -> int:
        """How many threads should then run each batch together."""

    def team(self, decoder: ModelDecoder, size: int) -> AbstractContextManager[None]:
        """Further threads help the decoder, and are busy until the block ends."""

    def cross_attention(self, sources: Sentences, decoder_inputs: Sentences) -> Iterator[Floats]:
        """Each pair's weights: [layers, heads, target, source]. Any thread may ask, also during a search."""
