"""Keeping every worker's batch full until a list of sources is translated."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tolka.backends.engine import Engine
from tolka.search.beam import BeamSearch, Hypothesis, SearchRules
from tolka.search.decoder import Decoder

_BATCH_ROWS = 128  # Hypotheses in a worker's batch: enough that arithmetic, not reading weights, sets the pace.
_BATCH_TOKENS = 4096  # Source tokens in a worker's batch, which bounds its caches.
_ENCODER_TOKENS = 384  # Source tokens encoded together: few enough to stay in the processor's cache.
_REFILL_BELOW = 0.8  # Waiting for this much room lets several sources share a pass of the encoder.


def search_all(engine: Engine, rules: SearchRules, sources: Sequence[Sequence[int]]) -> list[Hypothesis]:
    """The best translation of each source, in order."""
    if not sources:
        return []
    job = _Job(rules, sources)
    with engine.decoders(len(sources) * rules.decoding.beam) as decoders:
        slots = min(max(1, _BATCH_ROWS // rules.decoding.beam), -(-len(sources) // len(decoders)))
        if len(decoders) == 1:
            job.work(decoders[0], slots)
        else:
            with ThreadPoolExecutor(len(decoders), thread_name_prefix="tolka-worker") as workers:
                try:
                    for future in [workers.submit(job.work, decoder, slots) for decoder in decoders]:
                        future.result()
                finally:
                    job.cancelled = True
    return [job.results[key] for key in range(len(sources))]


class _Job:
    def __init__(self, rules: SearchRules, sources: Sequence[Sequence[int]]) -> None:
        self._rules, self._sources = rules, sources
        # The longest go first, so that no worker is left alone with one at the end.
        self._waiting = deque(sorted(range(len(sources)), key=lambda key: -len(sources[key])))
        self._lock = threading.Lock()
        self.results: dict[int, Hypothesis] = {}
        self.cancelled = False

    def work(self, decoder: Decoder, slots: int) -> None:
        search = BeamSearch(decoder, self._rules, slots)
        tokens = 0
        while not self.cancelled:
            if self._waiting and search.active <= _REFILL_BELOW * slots and tokens <= _REFILL_BELOW * _BATCH_TOKENS:
                while tokens < _BATCH_TOKENS and (keys := self._take(slots - search.active)):
                    search.add(keys, [self._sources[key] for key in keys])
                    tokens += sum(len(self._sources[key]) for key in keys)
            if not search.active:
                return
            for key, hypothesis in search.step():
                self.results[key] = hypothesis
                tokens -= len(self._sources[key])

    def _take(self, room: int) -> list[int]:
        """Sources for one pass of the encoder."""
        keys: list[int] = []
        tokens = 0
        with self._lock:
            while self._waiting and len(keys) < room and tokens < _ENCODER_TOKENS:
                keys.append(self._waiting.popleft())
                tokens += len(self._sources[keys[-1]])
        return keys
