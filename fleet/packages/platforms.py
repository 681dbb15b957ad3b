"""A kind of host, in the terms of uv, of environment markers and of wheel tags."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging import tags
from packaging.markers import Environment

from fleet.errors import FleetError

BY_HAND = "install the requirements on the hosts, with include_dependencies = false under [project]"

_SYSTEMS = {"linux": "Linux", "darwin": "Darwin", "win32": "Windows"}
_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_GLIBC_TARGETS = (17, 28, *range(31, 41))  # The versions 2.x that uv has a name for.


@dataclass(frozen=True)
class Platform:
    """As `worker/host_platform.py` describes it. On macOS, `libc` is the system's version."""

    python: str
    implementation: str
    system: str
    machine: str
    libc: str

    def __str__(self) -> str:
        kind = "Python" if self.implementation == "cpython" else self.implementation
        system = "macOS" if self.system == "darwin" else _SYSTEMS.get(self.system, self.system)
        return f"{kind} {self.python} on {system} {self.machine}" + f" ({self.libc})" * bool(
            self.libc
        )

    @property
    def key(self) -> str:
        """Hosts with the same one get the same packages."""
        return f"{self.python} {self.target}" + f" {self.macos}" * bool(self.macos)

    @property
    def target(self) -> str:
        """uv's name for it."""
        machine = _MACHINES.get(self.machine)
        if self.implementation != "cpython" or not machine or self.system not in _SYSTEMS:
            raise FleetError(
                f"fleet can't bring packages for {self}.",
                f"Use a standard CPython on x86-64 or ARM64, or {BY_HAND}.",
            )
        if self.system != "linux":
            return f"{machine}-{'apple-darwin' if self.macos else 'pc-windows-msvc'}"
        if self.libc == "musl":
            return f"{machine}-unknown-linux-musl"
        return f"{machine}-manylinux_2_{self._glibc}"

    @property
    def macos(self) -> str:
        return f"{_numbers(self.libc)[0]}.0" if self.system == "darwin" else ""

    @property
    def markers(self) -> Environment:
        is_windows = self.system == "win32"
        return {
            "implementation_name": "cpython",
            "implementation_version": self.python,
            "os_name": "nt" if is_windows else "posix",
            "platform_machine": self.machine.upper() if is_windows else self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": "0",
            "platform_system": _SYSTEMS[self.system],
            "platform_version": "0",
            "python_full_version": self.python,
            "python_version": self.python.rpartition(".")[0],
            "sys_platform": self.system,
        }

    @property
    def wheel_tags(self) -> list[tags.Tag]:
        """Of the wheels that run there, with the best first."""
        python, systems = _numbers(self.python)[:2], list(self._system_tags())
        abi = f"cp{python[0]}{python[1]}"
        return [
            *tags.cpython_tags(python, [abi], systems),
            *tags.compatible_tags(python, abi, systems),
        ]

    @property
    def _glibc(self) -> int:
        return max((n for n in _GLIBC_TARGETS if n <= _numbers(self.libc)[1]), default=17)

    def _system_tags(self) -> Iterator[str]:
        if self.system == "win32":
            yield f"win_{self.machine}"
        elif self.system == "darwin":
            yield from tags.mac_platforms((_numbers(self.libc)[0], 0), self.machine)
        elif self.libc == "musl":
            yield from (f"musllinux_1_{minor}_{self.machine}" for minor in (2, 1))
        else:
            names = [f"_2_{minor}" for minor in range(self._glibc, 4, -1)] + ["2014", "2010", "1"]
            yield from (f"manylinux{name}_{self.machine}" for name in names)
        if self.system == "linux":
            yield f"linux_{self.machine}"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
