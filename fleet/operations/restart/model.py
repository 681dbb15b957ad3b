"""What a restart is asked for, and what it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from fleet.errors import Exit
from fleet.operations.ending import STOP_SECONDS
from fleet.scrapyd import HostError

Outcome = Literal["restarted", "up to date", "put back", "failed", "left out", "not reached"]


@dataclass(frozen=True)
class RestartOptions:
    args: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    batch: int | None = None
    observe: float = 15
    timeout: float = STOP_SECONDS
    force: bool = False
    even_if_current: bool = False


@dataclass(frozen=True)
class HostRestart:
    name: str
    outcome: Outcome
    workers: int | None
    error: HostError | None = None

    @property
    def ok(self) -> bool:
        return self.outcome in ("restarted", "up to date")


@dataclass(frozen=True)
class Restarted:
    spider: str
    release: str
    halted: bool
    retried: int
    hosts: list[HostRestart]

    @property
    def exit(self) -> Exit:
        return Exit.FAILED if self.halted else Exit.across_hosts(host.ok for host in self.hosts)
