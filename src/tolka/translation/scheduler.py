"""Keeping every worker's batch full until a list of tasks is translated."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tolka.backends.engine import Engine
from tolka.search.beam import BeamSearch, Hypothesis, SearchRules, Task
from tolka.search.decoder import Decoder
from tolka.search.dense import DenseDecoder

_BATCH_ROWS = 128  # Hypotheses in a worker's batch: enough that arithmetic, not reading weights, sets the pace.
_BATCH_TOKENS = 4096  # Source tokens in a worker's batch, which bounds its caches.
_ENCODER_TOKENS = 384  # Source tokens encoded together: few enough to stay in the processor's cache.
_REFILL_BELOW = 0.8  # Waiting for this much room lets several sources share a pass of the encoder.


def search_all(engines: Sequence[Engine], rules: SearchRules, tasks: Sequence[Task]) -> list[list[Hypothesis]]:
    """The n best of each task, in order. Several engines form an ensemble."""
    if not tasks:
        return []
    job, beam, alone = _Job(rules, tasks), rules.decoding.width, len(engines) == 1
    with ExitStack() as stack:
        lent = [stack.enter_context(engine.decoders(len(tasks) * beam, teams=alone)) for engine in engines]
        decoders: Sequence[Decoder] = lent[0]
        if rules.decoding.samples or not alone:
            decoders = [DenseDecoder(members, rules.decoding) for members in zip(*lent, strict=True)]
        slots = min(max(1, _BATCH_ROWS // beam), -(-len(tasks) // len(decoders)))
        if len(decoders) == 1:
            job.work(decoders[0], slots)
        else:
            with ThreadPoolExecutor(len(decoders), thread_name_prefix="tolka-worker") as workers:
                try:
                    for future in [workers.submit(job.work, decoder, slots) for decoder in decoders]:
                        future.result()
                finally:
                    job.cancelled = True
    return [job.results[key] for key in range(len(tasks))]


class _Job:
    def __init__(self, rules: SearchRules, tasks: Sequence[Task]) -> None:
        self._rules, self._tasks = rules, tasks
        self._lengths, self._max_length = [len(task.source) for task in tasks], max(task.max_length for task in tasks)
        # The longest go first, so that no worker is left alone with one at the end.
        self._waiting = deque(sorted(range(len(tasks)), key=self._lengths.__getitem__, reverse=True))
        self._lock = threading.Lock()
        self.results: dict[int, list[Hypothesis]] = {}
        self.cancelled = False

    def work(self, decoder: Decoder, slots: int) -> None:
        search = BeamSearch(decoder, self._rules, slots, self._max_length)
        tokens = 0
        while not self.cancelled:
            if self._waiting and search.active <= _REFILL_BELOW * slots and tokens <= _REFILL_BELOW * _BATCH_TOKENS:
                while tokens < _BATCH_TOKENS and (keys := self._take(slots - search.active)):
                    search.add(keys, [self._tasks[key] for key in keys])
                    tokens += sum(self._lengths[key] for key in keys)
            if not search.active:
                return
            for key, hypotheses in search.step():
                self.results[key] = hypotheses
                tokens -= self._lengths[key]

    def _take(self, room: int) -> list[int]:
        """Sources for one pass of the encoder."""
        keys: list[int] = []
        tokens = 0
        with self._lock:
            while self._waiting and len(keys) < room and tokens < _ENCODER_TOKENS:
                keys.append(self._waiting.popleft())
                tokens += self._lengths[keys[-1]]
        return keys
