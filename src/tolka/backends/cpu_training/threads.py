"""Running a job on several threads. The kernels release the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from tolka.hardware import MAX_THREADS

_HELPERS = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="tolka-training")  # Started only as they are needed.


def share(job: Callable[[int], None], tasks: int) -> None:
    """job(0) to job(tasks - 1), at once. All have ended when this returns or raises."""
    helping = [_HELPERS.submit(job, task) for task in range(1, tasks)]
    try:
        job(0)
    finally:
        wait(helping)
    for helper in helping:
        helper.result()
