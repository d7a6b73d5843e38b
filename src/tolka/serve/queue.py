"""The threads on which requests are translated, and the bound on how many may wait for one."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from tolka.translation.scheduler import check_cancel

_LONG, _HUGE = 2**12, 2**16  # Characters from which a request counts as such.
_LONG_THREADS = 4  # And as many for huge requests, which may hold theirs for an hour.
_THREADS_FOR_A_WORKER = 48  # Each has at least a sentence in progress, so this many fill a batch.


def busy() -> HTTPException:
    return HTTPException(429, "the server is busy; try again shortly", {"Retry-After": "1"})


class Queue:
    """Long requests have threads of their own and a quarter of the places, so they cannot shut out short ones."""

    def __init__(self, places: int, compute_threads: int) -> None:
        self._places, self._long_places = places, max(1, places // 4)
        self._short = ThreadPoolExecutor(_THREADS_FOR_A_WORKER * compute_threads, "tolka-request")
        self._long = ThreadPoolExecutor(_LONG_THREADS, "tolka-long-request")
        self._huge = ThreadPoolExecutor(_LONG_THREADS, "tolka-huge-request")
        self.accepted = self._long_accepted = 0

    async def run[Result](self, request: Request, size: int, work: Callable[[threading.Event], Result]) -> Result:
        """The event is set if the client leaves. The request's body must have been read."""
        long, cancel = size >= _LONG, threading.Event()
        if self.accepted >= self._places or (long and self._long_accepted >= self._long_places):
            raise busy()

        def work_unless_cancelled() -> Result:
            check_cancel(cancel)
            return work(cancel)

        self.accepted += 1
        self._long_accepted += long
        departure = asyncio.ensure_future(request.receive())
        departure.add_done_callback(lambda _: cancel.set())
        try:
            threads = self._huge if size >= _HUGE else self._long if long else self._short
            return await asyncio.get_running_loop().run_in_executor(threads, work_unless_cancelled)
        finally:
            departure.cancel()
            self.accepted -= 1
            self._long_accepted -= long
            if cancel.is_set():
                raise ClientDisconnect
