"""What a job reports of its host: CPU, memory, disk and versions for the heartbeat, and cores and
job slots for `workers = "auto"`. Hosts may not have psutil."""

import math
import os
import platform
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from ..store.project.jobs import Capacity

_PACKAGES = ("scrapy", "scrapy-redis", "scrapyd", "redis", "twisted", "w3lib")
# Over a shorter time, CPU use is mostly noise.
_CPU_WINDOW_SECONDS = 0.5
# Measuring a browser's memory is slow, so it is followed by a pause this many times as long.
_PAUSE_PER_MEASUREMENT = 100


class SystemMetrics:
    def __init__(self, children: Callable[[], Collection[int]]) -> None:
        self._clock, self._cpu = time.monotonic(), time.process_time()
        self._cpu_percent: float | None = None
        self._children = children
        self._memory: int | None = None
        self._memory_due = 0.0

    def read(self) -> dict[str, Any]:
        clock, cpu = time.monotonic(), time.process_time()
        if clock - self._clock >= _CPU_WINDOW_SECONDS:
            self._cpu_percent = round(100 * (cpu - self._cpu) / (clock - self._clock), 1)
            self._clock, self._cpu = clock, cpu
        if clock >= self._memory_due:
            began = time.thread_time()
            self._memory = _memory_with(self._children())
            self._memory_due = clock + (time.thread_time() - began) * _PAUSE_PER_MEASUREMENT
        return {
            "cpu_percent": self._cpu_percent,
            "memory_bytes": self._memory,
            "machine": _machine(),
            "system": platform.system(),
        }


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _memory_with(children: Collection[int]) -> int | None:
    """A page that several of them share counts once. A sandboxed one tells only of its own."""
    if not children:
        return _proc_sizes("self/status").get("VmRSS")
    return sum(
        _proc_sizes(f"{pid}/smaps_rollup").get("Pss")
        or _proc_sizes(f"{pid}/status").get("RssAnon", 0)
        for pid in ("self", *children)
    )


def _machine() -> dict[str, float | None]:
    memory = _proc_sizes("meminfo")
    disk = None
    with suppress(OSError):
        disk = shutil.disk_usage(".")
    return {
        "load": round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None,
        "cpus": os.cpu_count(),
        "memory_total_bytes": memory.get("MemTotal"),
        "memory_free_bytes": memory.get("MemAvailable"),
        "disk_total_bytes": disk.total if disk else None,
        "disk_free_bytes": disk.free if disk else None,
    }


def _proc_sizes(name: str) -> dict[str, int]:
    """The `Name: 123 kB` lines of a file under /proc, in bytes. Only Linux has them."""
    try:
        lines = Path("/proc", name).read_text(errors="replace").splitlines()
    except OSError:
        return {}
    rows = (line.split() for line in lines if line.endswith(" kB"))
    return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows}


def host_capacity() -> Capacity:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Capacity(min([cores or 1, *map(math.ceil, cpu_limits())]), _job_slots())


def cpu_limits(root: Path = Path("/")) -> Iterator[float]:
    """The quotas, in cores, that a container or systemd has set on this process's cgroups."""
    for folder in _cgroup_folders(root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
            with suppress(OSError, ValueError):  # No limit is written as "max" or as -1.
                quota, period = (int(n) for f in files for n in (folder / f).read_text().split())
                if quota > 0:
                    yield quota / period


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """With their parents, which limit them too. A container may see its own as the topmost."""
    with suppress(OSError):  # Only Linux has them.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / level


def _job_slots() -> int:
    """A job runs in Scrapyd's folder, so it reads the same configuration files."""
    config = import_module("scrapyd.config").Config()
    by_default = (os.cpu_count() or 1) * config.getint("max_proc_per_cpu", 4)
    return int(config.getint("max_proc", 0) or by_default)
