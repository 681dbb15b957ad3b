"""How many cores and job slots this host has, for `workers = "auto"`."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from ..store.project.jobs import Capacity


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
