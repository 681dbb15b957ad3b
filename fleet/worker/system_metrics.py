"""CPU, memory and disk figures for the heartbeat. Hosts may not have psutil."""

import os
import platform
import shutil
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = ("scrapy", "scrapy-redis", "scrapyd", "redis", "twisted", "w3lib")
# Over a shorter time, CPU use is mostly noise.
_CPU_WINDOW_SECONDS = 0.5


class SystemMetrics:
    def __init__(self) -> None:
        self._clock, self._cpu = time.monotonic(), time.process_time()
        self._cpu_percent: float | None = None

    def read(self) -> dict[str, Any]:
        clock, cpu = time.monotonic(), time.process_time()
        if clock - self._clock >= _CPU_WINDOW_SECONDS:
            self._cpu_percent = round(100 * (cpu - self._cpu) / (clock - self._clock), 1)
            self._clock, self._cpu = clock, cpu
        return {
            "cpu_percent": self._cpu_percent,
            "memory_bytes": _proc_sizes("self/status").get("VmRSS"),
            "machine": _machine(),
            "system": platform.system(),
        }


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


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
