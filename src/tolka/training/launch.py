"""Several ranks on this machine, as child processes whose log, errors and result are the caller's.

torchrun's own launcher would import the caller's script again, and turn a one-line error into a page.
"""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from types import SimpleNamespace

from tolka.errors import TolkaError
from tolka.training.job import Job
from tolka.training.placement import LostRankError, Placement
from tolka.training.record import TrainingResult

_RESTARTS = 3

logger = logging.getLogger(__name__)


def launch(job: Job, ranks: int) -> TrainingResult:
    Placement(ranks - 1, ranks, ranks - 1, ranks).device(job.device)  # Too few GPUs: say so before anything starts.
    for _ in range(_RESTARTS):
        try:
            return _attempt(job, ranks)
        except LostRankError:
            logger.warning("a rank is lost; starting again from the last checkpoint")
            job = replace(job, resume=True, started=time.monotonic())
    return _attempt(job, ranks)


def _attempt(job: Job, ranks: int) -> TrainingResult:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = {"GLOO_SOCKET_IFNAME": loopback, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    workers: dict[Connection, subprocess.Popen[bytes]] = {}
    with ExitStack() as stack:
        address = "file://" + str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "store"))
        for rank in range(ranks):
            ours, theirs = Pipe()
            stack.enter_context(ours)
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            with theirs:  # In a session of its own, it gets a terminal's Ctrl-C only through this process.
                worker = subprocess.Popen(command, env=variables, pass_fds=[theirs.fileno()], start_new_session=True)
            workers[ours] = stack.enter_context(worker)
            stack.callback(worker.kill)  # After a result too: all is written, and PyTorch takes seconds to exit.
            ours.send((job, Placement(rank, ranks, rank, ranks, address, os.getpid())))
        try:
            return _relay(list(workers))
        except KeyboardInterrupt:
            for worker in workers.values():
                worker.terminate()
            try:
                return _relay(list(workers))
            except LostRankError:  # They had nothing to save yet.
                raise KeyboardInterrupt from None


def _relay(pipes: list[Connection]) -> TrainingResult:
    """Passes the ranks' log on until the leader's result, or a failure. A rank reports before the others miss it."""
    leader, lost = pipes[0], False
    while ready := wait(pipes, 0 if lost else None):
        for pipe in [each for each in pipes if each in ready]:
            try:
                message = pipe.recv()
            except (EOFError, ConnectionError):
                message = LostRankError()
            if isinstance(message, logging.LogRecord):
                if (target := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                    target.handle(message)
                continue
            pipes.remove(pipe)
            if isinstance(message, LostRankError):
                lost = True
            elif isinstance(message, Exception):
                raise message
            elif pipe is leader:
                result: TrainingResult = message
                return result
    raise LostRankError("ranks keep being lost; the same command with --resume goes on from the last checkpoint")


def _work(pipe: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that half-written files are removed.

    def send(message: object) -> None:
        with suppress(ConnectionError):  # The launcher is gone, and the run is saving and stopping.
            pipe.send(message)

    root = logging.getLogger("tolka")
    root.addHandler(QueueHandler(SimpleNamespace(put_nowait=send)))
    root.setLevel(logging.INFO)
    job, placement = pipe.recv()
    try:
        send(job.run_as(placement))
    except (TolkaError, OSError, MemoryError) as error:
        send(error)
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    _work(Connection(int(sys.argv[1])))
