"""Continuous batching: the searches of all calls share the running batches, which are kept full.

A worker is any thread that runs batches. A caller is one until its own job ends, so a lone sentence never changes
threads. Further workers start when there are batches for them, and end when there are none.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain, repeat
from weakref import WeakSet

from tolka.backends.engine import BatchSizes, Engine
from tolka.errors import TolkaError
from tolka.search.beam import Hypothesis, SearchRules, Task
from tolka.translation.batch import Batch, Job, Lane

_TURN_SECONDS = 0.01  # For each batch, when there are more of them than workers.
_SPARE_BATCHES = 2  # Ended ones are kept for their memory: one for each worker, and this many more.


class _SharedFailure(Exception):
    """A batch failed, and another job in it may be the cause."""


def check_cancel(cancel: threading.Event | None) -> None:
    if cancel and cancel.is_set():
        raise _cancelled()


def _cancelled() -> TolkaError:
    return TolkaError("the call was cancelled")


class Scheduler:
    def __init__(self, engines: Sequence[Engine], max_length: int) -> None:
        """Several engines form an ensemble. No task may have a `max_length` above this one."""
        self._engines, self._max_length = engines, max_length
        self._most_workers = engines[0].workers(sys.maxsize)
        self._start_empty()
        _schedulers.add(self)

    def _start_empty(self) -> None:
        self._lock = threading.Lock()  # For the fields below, and for lanes and jobs. Never held during a step.
        self._lanes: list[Lane] = []
        self._paused: deque[Batch] = deque()
        self._workers: set[threading.Thread] = set()
        self._idle: deque[Batch] = deque(maxlen=self._most_workers + _SPARE_BATCHES)

    def search(
        self, rules: SearchRules, tasks: Sequence[Task], cancel: threading.Event | None = None
    ) -> list[list[Hypothesis]]:
        """The n best of each task, in order. Any thread may call."""
        check_cancel(cancel)
        if not tasks:
            return []
        # Whole distributions are handled on the host, whatever runs the model.
        sizes = BatchSizes() if rules.decoding.samples or len(self._engines) > 1 else self._engines[0].sizes
        for private in chain([False], repeat(True)):  # Ctrl-C in another call can break even a private batch.
            job = Job(tasks, rules.decoding.n_best, cancel)
            self._run(job, Lane(rules, len(tasks), private, sizes))
            if not isinstance(job.error, _SharedFailure):
                break
        if job.error:
            raise job.error
        return [job.results[at] for at in range(len(tasks))]

    def _run(self, job: Job, lane: Lane) -> None:
        caller = threading.current_thread()
        try:
            with self._lock:
                lane = next((each for each in self._lanes if each.admits(lane, job.n_best)), lane)
                if not lane.jobs:
                    self._lanes.append(lane)
                lane.jobs += (job,)
                self._arrange(caller)
            if caller in self._workers:
                self._work(job)
            job.ended.wait()
        except BaseException as error:  # Such as Ctrl-C.
            with self._lock:
                self._end(lane, job, error)
                self._workers.discard(caller)
                self._arrange()
            raise

    def _arrange(self, volunteer: threading.Thread | None = None) -> None:
        """Give each lane its batches, and the batches their workers."""
        for lane in self._lanes:
            if lane.waiting():
                unfinished = lane.unfinished()
                for _ in range(len(lane.batches), min(unfinished, self._engines[0].workers(unfinished * lane.width))):
                    lane.batches.append(Batch(lane))
                    self._paused.append(lane.batches[-1])
        for _ in range(min(len(self._paused), self._most_workers - len(self._workers))):
            worker = volunteer or threading.Thread(target=self._work, name="tolka-worker")
            if not volunteer:
                worker.start()
            self._workers.add(worker)
            volunteer = None

    def _end(self, lane: Lane, job: Job, error: BaseException | None = None) -> None:
        if job in lane.jobs:
            job.error = error
            lane.jobs = tuple(each for each in lane.jobs if each is not job)
            self._lanes = [each for each in self._lanes if each.jobs]
        job.ended.set()

    def _work(self, own: Job | None = None) -> None:
        batch = None
        while True:
            try:
                with self._lock:
                    if batch:
                        self._put_down(batch)
                    batch = None
                    if not self._paused or (own and own.ended.is_set()):
                        self._workers.discard(threading.current_thread())
                        return self._arrange()
                    batch = self._paused.popleft()
                self._take_turn(batch, own)
            except BaseException as error:
                if batch:
                    self._fail(batch, error)
                if not (batch and isinstance(error, Exception)):
                    raise
                batch = None

    def _put_down(self, batch: Batch) -> None:
        if batch.running or batch.lane.waiting():
            self._paused.append(batch)
        else:
            batch.lane.batches.remove(batch)
            self._idle.append(batch)

    def _fail(self, batch: Batch, error: BaseException) -> None:
        """The batch is given up. If it held several jobs, each is searched again in batches of its own."""
        with self._lock:
            lane = batch.lane
            lane.batches = [each for each in lane.batches if each is not batch]
            jobs = {job for job, _ in batch.running.values()} or set(lane.jobs)
            to_blame = len(jobs) == 1 and isinstance(error, Exception)
            for job in jobs:
                self._end(lane, job, error if to_blame else _SharedFailure())
            self._arrange()

    def _take_turn(self, batch: Batch, own: Job | None) -> None:
        if not batch.decoders:
            with self._lock:
                spare = self._idle.pop() if self._idle else None
            if spare:
                batch.succeed(spare, self._max_length)
            else:
                batch.open([engine.decoder() for engine in self._engines], self._max_length)
        lane, team, deadline = batch.lane, self._team_size(batch.lane), time.monotonic() + _TURN_SECONDS
        with ExitStack() as stack:
            for engine, decoder in zip(self._engines, batch.decoders, strict=True):
                stack.enter_context(engine.team(decoder, team))
            workers = len(self._workers)
            while True:
                self._refill(batch)
                if not batch.running:
                    return
                finished = batch.step()
                if finished:
                    self._deliver(batch, finished)
                if (own and own.ended.is_set()) or (self._paused and time.monotonic() > deadline):
                    return
                if (finished or workers != len(self._workers)) and team != self._team_size(lane):
                    return

    def _team_size(self, lane: Lane) -> int:
        """Helpers wait by spinning, so an ensemble, whose members take turns, has none."""
        rows = lane.unfinished() * lane.width
        return self._engines[0].team_size(rows, len(self._workers)) if len(self._engines) == 1 else 1

    def _refill(self, batch: Batch) -> None:
        lane, waiting = batch.lane, False
        for job in lane.jobs:
            if job.cancel and job.cancel.is_set():
                with self._lock:
                    self._end(lane, job, _cancelled())
            elif job.waiting:
                waiting = True
        batch.drop_abandoned()
        hungry = waiting and batch.is_hungry()
        while waiting:
            with self._lock:
                keys = batch.take(hungry)
            if not keys:
                return
            batch.start(keys)

    def _deliver(self, batch: Batch, finished: list[tuple[int, list[Hypothesis]]]) -> None:
        with self._lock:
            for key, hypotheses in finished:
                job = batch.deliver(key, hypotheses)
                if len(job.results) == len(job.tasks):
                    self._end(batch.lane, job)


def _after_fork() -> None:
    """The child has none of the other threads, and would wait for their work and their locks forever."""
    for scheduler in _schedulers:
        _inherited.append(vars(scheduler).copy())  # Freeing a GPU's decoder would call CUDA, which a child must not.
        scheduler._start_empty()


_schedulers: WeakSet[Scheduler] = WeakSet()
_inherited: list[object] = []
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
