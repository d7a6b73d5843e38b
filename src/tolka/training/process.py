"""The state of the process while it trains: threads, random numbers, memory and signals."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from tolka.hardware import set_allocator


@contextmanager
def torch_setup(seed: int, threads: int, frugal: bool = False) -> Iterator[None]:
    """Seeds PyTorch and sets its threads, and gives the caller's back afterwards."""
    # glibc returns each large tensor to the system, and every step then pays to fault the same pages in again.
    # Keeping them is quicker, but leaves holes in the heap that would undo what the ways to save memory gain.
    set_allocator(mapped_from=2**18 if frugal else 32 * 2**20, kept=2**30)
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(previous)


def current_device(device: str) -> AbstractContextManager[None]:
    """Triton launches on the current GPU, wherever its tensors are."""
    return nullcontext() if device == "cpu" else torch.cuda.device(device)


@contextmanager
def stop_requests(shared: threading.Event | None = None) -> Iterator[threading.Event]:
    """An event that the first Ctrl-C or SIGTERM sets, so that the run can save. A second one acts as usual.

    With the event `shared` among ranks, it does not: a scheduler and torchrun may each pass the same signal on.
    """
    requested = shared or threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def request(number: int, frame: object) -> None:
        requested.set()
        if not shared:
            restore()

    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        restore()
