"""The processors and memory that this process may use."""

import math
import os
from pathlib import Path

from tolka.errors import require_count

MAX_THREADS = 1024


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


def container_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Processors granted by the cgroup (version 2 or 1), rounded up; None without a limit."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if all((cgroup / name).is_file() for name in names):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            return None if quota in ("max", "-1") else math.ceil(int(quota) / int(period))
    return None
