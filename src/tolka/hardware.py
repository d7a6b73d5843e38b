"""The processors and memory that this process may use."""

import ctypes
import math
import os
import platform
from pathlib import Path

from tolka.errors import require_count

MAX_THREADS = 1024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def resolve_threads(requested: int | None) -> int:
    """The requested number of compute threads, or one for each processor that affinity and quota grant."""
    if requested is not None:
        require_count("threads", requested, 1, MAX_THREADS)
        return requested
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, container_quota() or visible)


def physical_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """In bytes, within a container's limit; infinite where the system does not say."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    limits = (cgroup / name for name in ("memory.max", "memory/memory.limit_in_bytes"))
    return min([machine, *(float(path.read_text().replace("max", "inf")) for path in limits if path.is_file())])


def set_allocator(mapped_from: int, kept: int, arenas: int | None = None) -> None:
    """Under glibc: the bytes from which a block is mapped apart, the freed bytes to keep, and the most heaps."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in {_M_ARENA_MAX: arenas, _M_MMAP_THRESHOLD: mapped_from, _M_TRIM_THRESHOLD: kept}.items():
            if value is not None:
                ctypes.CDLL(None).mallopt(setting, value)


def container_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Processors granted by the cgroup (version 2 or 1), rounded up; None without a limit."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if all((cgroup / name).is_file() for name in names):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            return None if quota in ("max", "-1") else math.ceil(int(quota) / int(period))
    return None
