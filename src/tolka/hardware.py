"""The processors and memory that this process may use."""

import ctypes
import math
import os
import platform
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

from tolka.errors import TolkaError, require_count, require_torch

MAX_THREADS = 1024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def resolve_threads(requested: int | None) -> int:
    """The requested number of compute threads, or one for each processor that affinity and quota grant."""
    if requested is not None:
        require_count("threads", requested, 1, MAX_THREADS)
        return requested
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, container_quota() or visible)


def limit_spinning() -> None:
    """Before PyTorch loads. By default its idle threads spin so long that any other busy process stalls it."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")


def resolve_device(requested: str) -> str:
    """`cpu` or `cuda:N`. For `auto`, PyTorch is imported only where NVIDIA's driver shows a GPU."""
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(requested))):
        raise TolkaError(f"unknown device {requested!r}; choose from auto, cpu, cuda, cuda:N")
    if requested == "cpu" or (requested == "auto" and not (_driver_shows_gpu() and find_spec("torch"))):
        return "cpu"
    require_torch(f"the device {requested}")
    index, count = int(match[1] or 0), gpu_count()
    if index < count:
        return f"cuda:{index}"
    if requested == "auto":
        return "cpu"
    raise TolkaError(f"there is no device {requested}: PyTorch finds {count or 'no'} GPU{'s' * (count > 1)} here")


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def half_precision(device: str) -> str:
    """bfloat16 cannot overflow, but GPUs before Ampere lack it."""
    import torch

    return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"


def triton_lacks() -> str | None:
    """What is missing for the GPU's kernels to run."""
    if not find_spec("triton"):
        return "Triton, which PyTorch brings only on Linux"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "gcc or clang, with which Triton builds its launcher"
    return None


def _driver_shows_gpu() -> bool:
    """By the driver's device on Linux, or by the one through which Windows lends its GPU to WSL."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg"))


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
