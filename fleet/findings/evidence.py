"""What `doctor` gathers for its checks, and how any check states what it finds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import Requirement
from redis import ResponseError

from fleet.context import Context
from fleet.crawls.view import CrawlView
from fleet.jobs.snapshot import Snapshot
from fleet.results import Finding
from fleet.scrapyd import HostError, ListedJob
from fleet.store.project.runs import Run

Findings = Iterator[Finding]


def problem(cause: str, fix: str, subject: str = "", check: str = "") -> Finding:
    """The table fills in the `subject` and the `check`, unless they are not the usual ones."""
    return Finding("problem", check, subject, cause, fix)


def warning(cause: str, fix: str, subject: str = "", check: str = "") -> Finding:
    return Finding("warning", check, subject, cause, fix)


def problem_if(is_serious: object, cause: str, fix: str, subject: str = "") -> Finding:
    return (problem if is_serious else warning)(cause, fix, subject)


def note(cause: str, fix: str) -> Finding:
    return Finding("note", "", "", cause, fix)


@dataclass(frozen=True)
class HostReport:
    """What running the project showed about a host. `spider` is the one that was probed."""

    spider: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    error: HostError | None = None


@dataclass(frozen=True)
class Installed:
    """A host's packages. `markers` are what a requirement's conditions are tested against."""

    python: str
    markers: dict[str, str]
    packages: dict[str, str]


@dataclass
class Evidence:
    """`spider` is the one asked about. `unchecked` says what could not be looked at, and why."""

    snapshot: Snapshot
    spider: str | None = None
    spiders: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    # By host.
    stuck_jobs: dict[str, list[ListedJob]] = field(default_factory=dict)
    reports: dict[str, HostReport] = field(default_factory=dict)
    installed: dict[str, Installed] = field(default_factory=dict)
    # What hosts must have installed, and the options that tell pip where to get it.
    requirements: list[Requirement] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)

    # Redis's INFO, and by subject that of its master, or of each in a Cluster that answers.
    redis_info: dict[str, Any] = field(default_factory=dict)
    masters: dict[str, dict[str, Any]] = field(default_factory=dict)
    silent_masters: list[str] = field(default_factory=list)

    # Why storage can't be used, by subject, and the bytes in each place that it was before.
    storage_errors: dict[str, str] = field(default_factory=dict)
    storage_elsewhere: dict[str, int] = field(default_factory=dict)

    # Every spider's lasting crawl, and the examined spiders' runs.
    crawls: list[CrawlView] = field(default_factory=list)
    running: list[CrawlView] = field(default_factory=list)
    latest_runs: list[Run] = field(default_factory=list)
    broken_runs: list[Run] = field(default_factory=list)

    @property
    def fleet(self) -> Context:
        return self.snapshot.fleet

    @property
    def examined(self) -> list[str]:
        return [self.spider] if self.spider else self.spiders

    def is_in_use(self, spider: str | None) -> bool:
        return spider in self.snapshot.desired or spider in self.fleet.inventory.spiders

    @contextmanager
    def skipping(self, what: str) -> Iterator[None]:
        """A Redis that is full, read-only or restricted refuses only some commands."""
        try:
            yield
        except ResponseError as error:
            self.unchecked.append(f"{what}. {self.fleet.explain(error).cause}")
