"""What the scheduler deals in: a call's job, the lane of jobs that may be searched together, and a batch of them."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from operator import attrgetter

import msgspec
import numpy as np

from tolka.backends.engine import BatchSizes
from tolka.search.beam import BeamSearch, Hypothesis, SearchRules, Task
from tolka.search.decoder import ModelDecoder
from tolka.search.dense import DenseDecoder

_SMALL_JOB = 128  # Sentences.
_REFILL_BELOW = 0.8  # Waiting for this much room lets several sources share a pass of the encoder.


class Job:
    def __init__(self, tasks: Sequence[Task], n_best: int, cancel: threading.Event | None) -> None:
        self.tasks, self.n_best, self.cancel = tasks, n_best, cancel
        # The longest go first, so that no worker is left alone with one at the end.
        self.waiting = deque(sorted(range(len(tasks)), key=lambda at: len(tasks[at].source), reverse=True))
        self.running = 0
        self.results: dict[int, list[Hypothesis]] = {}
        self.error: BaseException | None = None
        self.ended = threading.Event()


class Lane:
    def __init__(self, rules: SearchRules, sentences: int, private: bool, sizes: BatchSizes) -> None:
        self.width, self._private, self.sizes = rules.decoding.width, private, sizes
        self._whole_beam = msgspec.structs.replace(rules.decoding, n_best=self.width)
        # Returning the whole beam lets in jobs with any `n_best`, such as retries, but would slow a large job.
        self.rules = replace(rules, decoding=self._whole_beam) if sentences <= _SMALL_JOB else rules
        self.jobs: tuple[Job, ...] = ()  # Replaced, never changed, so that workers may read it without the lock.
        self.batches: list[Batch] = []

    def admits(self, other: "Lane", n_best: int) -> bool:
        mine, theirs = self.rules, other.rules
        return (
            not (self._private or other._private)
            and mine.decoding.n_best >= min(n_best, self.width)
            and (self._whole_beam, mine.end, mine.unknown) == (other._whole_beam, theirs.end, theirs.unknown)
            and (mine.banned is theirs.banned or np.array_equal(mine.banned, theirs.banned))
        )

    def unfinished(self) -> int:
        return sum([len(job.tasks) - len(job.results) for job in self.jobs])

    def waiting(self) -> list[Job]:
        return [job for job in self.jobs if job.waiting]


class Batch:
    """Sentences in progress. One thread at a time runs it, but not always the same one."""

    def __init__(self, lane: Lane) -> None:
        self.lane, self.decoders = lane, list[ModelDecoder]()
        self.running: dict[int, tuple[Job, int]] = {}  # Each sentence's job and its place there, by its key.
        self._slots = max(1, lane.sizes.rows // lane.width)
        self._capacity = self._slots + -(-self._slots // 2)  # With a reserve for jobs that have nothing in progress.
        self._keys, self._tokens = count(), 0
        self._checked = lane.jobs  # No job can have been abandoned while these are the lane's.

    def open(self, decoders: list[ModelDecoder], max_length: int) -> None:
        rules = self.lane.rules
        dense = rules.decoding.samples or len(decoders) > 1
        decoder = DenseDecoder(decoders, rules.decoding) if dense else decoders[0]
        self._search, self.decoders = BeamSearch(decoder, rules, self._capacity, max_length), decoders

    def succeed(self, spare: "Batch", max_length: int) -> None:
        """Open with the decoders of a batch that has ended, and with its search if that has the same rules."""
        mine, theirs = self.lane, spare.lane
        if mine.rules.decoding == theirs.rules.decoding and mine.admits(theirs, 1):
            self._search, self.decoders = spare._search, spare.decoders
        else:
            self.open(spare.decoders, max_length)

    def is_hungry(self) -> bool:
        return (
            len(self.running) <= _REFILL_BELOW * self._slots and self._tokens <= _REFILL_BELOW * self.lane.sizes.tokens
        )

    def take(self, hungry: bool) -> list[int]:
        """Claim sources for one pass of the encoder, each from the job that has the fewest in progress."""
        lane, keys, before = self.lane, list[int](), self._tokens
        most = min(self._capacity, -(-lane.unfinished() // len(lane.batches)))
        jobs = lane.waiting()
        while jobs and len(self.running) < most and self._tokens - before < lane.sizes.encoded:
            job = min(jobs, key=attrgetter("running"))
            if job.running and not (hungry and len(self.running) < self._slots and self._tokens < lane.sizes.tokens):
                break
            keys.append(next(self._keys))
            self.running[keys[-1]] = job, job.waiting[0]
            self._tokens += len(job.tasks[job.waiting.popleft()].source)
            job.running += 1
            if not job.waiting:
                jobs.remove(job)
        return keys

    def start(self, keys: list[int]) -> None:
        self._search.add(keys, [job.tasks[at] for job, at in map(self.running.__getitem__, keys)])

    def step(self) -> list[tuple[int, list[Hypothesis]]]:
        return self._search.step()

    def deliver(self, key: int, hypotheses: list[Hypothesis]) -> Job:
        job, at = self.running[key]
        job.results[at] = hypotheses[: job.n_best]
        job.running -= 1
        self._forget(key)
        return job

    def drop_abandoned(self) -> None:
        if self._checked is self.lane.jobs:
            return
        self._checked = self.lane.jobs
        if keys := {key for key, (job, _) in self.running.items() if job.error}:
            self._search.drop(keys)
            for key in keys:
                self._forget(key)

    def _forget(self, key: int) -> None:
        job, at = self.running.pop(key)
        self._tokens -= len(job.tasks[at].source)
