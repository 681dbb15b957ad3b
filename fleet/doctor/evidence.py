"""What the checks work from."""

from dataclasses import dataclass, field
from typing import Any

from fleet.context import Context
from fleet.jobs.snapshot import Snapshot
from fleet.scrapyd import HostError, ListedJob


@dataclass(frozen=True)
class Trial:
    """What running the project showed about a host. `spider` is the one that was probed."""

    spider: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    error: HostError | None = None


@dataclass
class Evidence:
    """`spider` is the one asked about. `unchecked` says what could not be looked at, and why."""

    snapshot: Snapshot
    spider: str | None = None
    spiders: list[str] = field(default_factory=list)
    redis_info: dict[str, Any] = field(default_factory=dict)
    stuck_jobs: dict[str, list[ListedJob]] = field(default_factory=dict)
    trials: dict[str, Trial] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)

    @property
    def fleet(self) -> Context:
        return self.snapshot.fleet

    @property
    def examined(self) -> list[str]:
        return [self.spider] if self.spider else self.spiders
