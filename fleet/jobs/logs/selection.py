"""Choosing the logs to read, and reading them on all hosts at once."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fleet.context import Context
from fleet.errors import Exit
from fleet.fanout import fan_out
from fleet.jobs.history import History, KnownJob, read_history
from fleet.jobs.ids import match_job
from fleet.jobs.logs.reader import LogReader
from fleet.jobs.logs.records import Filter
from fleet.naming import run_of
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.project.runs import Run

T = TypeVar("T")


@dataclass(frozen=True)
class Query:
    """`bound` is how many bytes of each log may be read, from its end."""

    spider: str | None
    job: str | None
    with_ended: bool
    wanted: Filter
    bound: int
    run: Run | None = None

    def is_in_run(self, job: str, span: tuple[float, float] | None = None) -> bool:
        """The workers of a crawl that `start` began are told by the `span` of their lives."""
        if (run := self.run) is None or run.kind == "run":
            return run is None or run_of(job) == run.id
        began, ended = span or (math.inf, math.inf)
        overlaps = ended >= run.created_at and began <= (run.ended_at or math.inf)
        return overlaps and not run_of(job)


class Selection:
    def __init__(self, fleet: Context, query: Query) -> None:
        self.fleet, self.query = fleet, query
        self.history = history = read_history(fleet, query.spider)
        self.errors = {name: error for name, error in history.hosts.items() if error}
        if history.redis_error:
            fleet.operator.warn(f"{history.redis_error.cause} Going by what Scrapyd lists.")
        for name, error in self.errors.items():
            self.warn_of(name, error)
        self.skips_ended_jobs = False
        self.job = self._match(query.job) if query.job is not None else None
        chosen = {(job.host, job.spider, job.id) for job in self._choose()}
        self.readers = [
            LogReader(fleet, host, spider, job, query.wanted)
            for host, spider, job in sorted(chosen, key=str)
            if host in history.hosts
        ]

    @property
    def exit(self) -> Exit:
        if self.readers and all(reader.missing for reader in self.readers):
            return Exit.FAILED
        hosts = [reader.host for reader in self.readers] if self.job else self.history.hosts
        return Exit.across_hosts(host not in self.errors for host in hosts)

    def read_each(self, read: Callable[[LogReader], T]) -> list[T]:
        """What `read` gives for each log. The operator hears of whatever could not be read."""

        def on_host(api: Scrapyd) -> list[T]:
            return [read(reader) for reader in self.readers if reader.host == api.host.name]

        fleet, results = self.fleet, []
        answering = [host for host in fleet.hosts if host.name not in self.errors]
        for name, result in fan_out(fleet, answering, on_host).items():
            if isinstance(result, HostError):
                self.errors[name] = result
                self.warn_of(name, result)
            else:
                results += result
        for reader in self.readers:
            if reader.missing:
                self.warn_of_missing(reader)
        if cut := [str(reader) for reader in self.readers if reader.cut_short]:
            fleet.operator.warn(
                f"Only the last {self.query.bound / 1e6:g} MB were read of {', '.join(cut)}. "
                "Raise --scan-mb to go further back."
            )
        return results

    def tell_none_found(self, what: str) -> None:
        if self.readers:
            hint = " Add --all to read ended jobs too." * self.skips_ended_jobs
            self.fleet.operator.tell(f"{what} in what was read.{hint}")

    def warn_of(self, host: str, error: HostError) -> None:
        self.fleet.operator.warn(
            self.fleet.inventory.redact(f"{host}: {error.cause} {error.next_step}")
        )

    def warn_of_missing(self, reader: LogReader) -> None:
        self.fleet.operator.warn(
            f"There is no log of {reader}. Either the job has not written one, or it was removed: "
            "Scrapyd keeps only the latest jobs_to_keep logs of a spider, even of running jobs."
        )

    def _match(self, typed: str) -> str:
        jobs = self.history.jobs
        return match_job(typed, (job.id for job in jobs if self.query.spider in (None, job.spider)))

    def _choose(self) -> list[KnownJob]:
        history, tell = self.history, self.fleet.operator.tell
        if self.job:
            jobs = [job for job in history.jobs if job.id == self.job]
            readable = [job for job in jobs if job.has_run and job.host in history.hosts]
            if not any(job.has_run for job in jobs):
                tell(f"Job {self.job} has not started, so it has no log.")
            elif not readable:
                tell(f"Job {self.job} is not known to have run on a host of this inventory.")
            return readable
        jobs = [
            j for j in history.jobs_of(self.query.spider) if j.has_run and j.host in history.hosts
        ]
        jobs = [job for job in jobs if self.query.is_in_run(job.id, history.span(job))]
        if not jobs:
            tell("No job is known to have run, so there are no logs.")
        if self.query.with_ended or self.query.run or not jobs:
            return jobs
        if running := [job for job in jobs if job.live]:
            self.skips_ended_jobs = len(running) < len(jobs)
            return running
        tell("No worker is running. These are the logs of the last to end.")
        return _last_to_end(history, jobs)


def _last_to_end(history: History, jobs: list[KnownJob]) -> list[KnownJob]:
    """For each spider and host, its last job and those that ran beside it."""
    groups: dict[tuple[str, str | None], list[KnownJob]] = defaultdict(list)
    for job in jobs:
        groups[job.spider, job.host].append(job)
    chosen = []
    for group in groups.values():
        last_start = max(history.span(job)[0] for job in group)
        chosen += [job for job in group if history.span(job)[1] >= last_start]
    return chosen
