"""Every job that Scrapyd lists or Redis remembers, and how `fleet jobs` shows each."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from redis import RedisError

from fleet.context import Context
from fleet.errors import FleetError
from fleet.fanout import fan_out
from fleet.jobs.snapshot import snapshot_without_redis, take_snapshot
from fleet.jobs.status import (
    JobState,
    JobStatus,
    figures_in_log,
    status_in_log,
    status_of_listed,
    status_of_unlisted,
)
from fleet.jobs.workers import HostView, with_neighbours
from fleet.names import is_probe, release_of
from fleet.scrapyd import HostError, ListedJob, Scrapyd
from fleet.store.advice import how_to_keep_items
from fleet.store.project.jobs import SILENT_AFTER_SECONDS, Heartbeat, JobRecord
from fleet.store.project.spiders import KEEP_ITEMS

_ZONE_STEP_SECONDS = 900


@dataclass(frozen=True)
class KnownJob:
    id: str
    spider: str
    host: str | None
    status: JobStatus
    listed: ListedJob | None
    record: JobRecord | None

    @property
    def heartbeat(self) -> Heartbeat | None:
        return self.record.heartbeat if self.record else None

    @property
    def live(self) -> bool:
        return self.status.state in ("pending", "running")

    @property
    def has_run(self) -> bool:
        return self.status.state != "pending" and (self.listed or self.heartbeat) is not None

    @property
    def routine_probe(self) -> bool:
        return is_probe(self.id) and self.status.state != "crashed"


@dataclass(frozen=True)
class History:
    jobs: list[KnownJob]
    hosts: dict[str, HostError | None]
    redis_error: FleetError | None
    utc_offsets: dict[str, int]
    now: float

    def jobs_of(self, spider: str | None) -> list[KnownJob]:
        return [j for j in self.jobs if spider in (None, j.spider) and not j.routine_probe]

    def epoch(self, host: str | None, wall_time: datetime) -> float:
        """For ordering. A host whose zone is unknown is taken to be in that of another, or ours."""
        usual = next(iter(self.utc_offsets.values()), time.localtime().tm_gmtoff)
        return wall_time.replace(tzinfo=UTC).timestamp() - self.utc_offsets.get(host or "", usual)

    def span(self, job: KnownJob) -> tuple[float, float]:
        """About when a job started and was last alive, for ordering. Zeros if it never ran."""
        if job.listed and (start := job.listed.start_time):
            end = job.listed.end_time
            return self.epoch(job.host, start), self.epoch(job.host, end) if end else self.now
        if job.record and job.heartbeat:
            return job.heartbeat.started_at, max(job.heartbeat.started_at, job.record.seen_at or 0)
        return 0, 0


@dataclass(frozen=True)
class JobSummary:
    """`started_at` is in epoch seconds; `host_start_time` is on the host's wall clock."""

    id: str
    spider: str
    host: str | None
    state: JobState
    reason: str | None
    release: str | None
    probe: bool
    pages: int | None
    items: int | None
    started_at: float | None
    host_start_time: datetime | None
    duration_seconds: float | None


def read_history(fleet: Context, spider: str | None) -> History:
    """Of the chosen hosts, for all spiders. `spider` is only checked for its spelling."""
    # Scrapyd first: a job that it lists as finished has then sent its last heartbeat.
    views = {
        name: HostView(error=jobs) if isinstance(jobs, HostError) else HostView(jobs)
        for name, jobs in fan_out(fleet, fleet.hosts, Scrapyd.jobs).items()
    }
    try:
        now, store = fleet.store.now(), fleet.store.jobs
        records, redis_error = store.history(), None
        fresh = store.changed_since(now - SILENT_AFTER_SECONDS)
        views = with_neighbours(fleet, views, records, ended=True)
    except RedisError as error:
        now, records, redis_error, fresh = time.time(), {}, fleet.explain(error), set()
        views = with_neighbours(fleet, views, None, ended=True)

    errors = {name: view.error for name, view in views.items()}
    jobs = [
        KnownJob(job.id, job.spider, host, status_of_listed(job, record), job, record)
        for host, view in views.items()
        for job in view.jobs_of(fleet.inventory.project.name)
        for record in [records.get(job.id)]
    ]
    listed = {job.id for job in jobs}
    for record in records.values():
        host = record.spec.host if record.spec else None
        if record.spider and record.id not in listed and (host in errors or not fleet.narrowed):
            answered = host in errors and errors[host] is None
            status = status_of_unlisted(
                record, host_answered=answered, just_scheduled=record.id in fresh
            )
            jobs.append(KnownJob(record.id, record.spider, host, status, None, record))

    if spider and all(job.spider != spider for job in jobs):
        answering = [host for host in fleet.hosts if errors[host.name] is None]
        if redis_error:
            snapshot_without_redis(fleet, redis_error).require_spider(spider)
        else:
            take_snapshot(fleet, answering).require_spider(spider)
    return History(jobs, errors, redis_error, _utc_offsets(jobs), now)


def _utc_offsets(jobs: list[KnownJob]) -> dict[str, int]:
    """Each host's zone, from its latest job whose start both Scrapyd and Redis have timed."""
    starts = sorted(
        (job.heartbeat.started_at, job.listed.start_time.replace(tzinfo=UTC).timestamp(), job.host)
        for job in jobs
        if job.host and job.heartbeat and job.listed and job.listed.start_time
    )
    return {
        host: round((wall - epoch) / _ZONE_STEP_SECONDS) * _ZONE_STEP_SECONDS
        for epoch, wall, host in starts
    }


def describe_jobs(fleet: Context, history: History, jobs: list[KnownJob]) -> list[JobSummary]:
    """With what only the end of a job's log can tell."""
    tails = _log_tails(fleet, [job for job in jobs if job.status.ask_log])
    return [_describe(fleet, history, job, tails.get((job.host, job.id))) for job in jobs]


def _log_tails(fleet: Context, jobs: list[KnownJob]) -> dict[tuple[str | None, str], str | None]:
    def read(api: Scrapyd) -> dict[str, str | None]:
        here = [job for job in jobs if job.host == api.host.name]
        return {job.id: api.log_tail(job.spider, job.id) for job in here}

    return {
        (host, job): tail
        for host, tails in fan_out(fleet, fleet.hosts, read).items()
        if not isinstance(tails, HostError)
        for job, tail in tails.items()
    }


def _describe(fleet: Context, history: History, job: KnownJob, log_tail: str | None) -> JobSummary:
    heartbeat, status = job.heartbeat, job.status
    figures = (heartbeat.pages, heartbeat.items) if heartbeat else None
    if log_tail and status.ask_log:
        status = status_in_log(fleet.inventory.redact(log_tail), status)
        figures = figures_in_log(log_tail) or figures
    if heartbeat and heartbeat.open_pipelines and not job.live:
        way_out = how_to_keep_items(job.spider)
        spec = job.record.spec if job.record else None
        if heartbeat.leases and spec and spec.settings.get(KEEP_ITEMS):
            way_out = "With keep_items, `fleet items` has them all."
        has_closed = heartbeat.phase == "ended" and heartbeat.close_reason
        fate = "met an error as it closed" if has_closed else "died with its pipelines open"
        death = f"It {fate}, so {', '.join(heartbeat.open_pipelines)} may lack rows. {way_out}"
        cause = f"{status.reason.rstrip('.')}. " if status.reason else ""
        status = replace(status, reason=cause + death)
    pages, items = figures or (None, None)
    start, end = history.span(job)
    start_is_exact = start and (heartbeat or job.host in history.utc_offsets)
    timed = start_is_exact or (job.listed and job.listed.end_time)
    return JobSummary(
        id=job.id,
        spider=job.spider,
        host=job.host,
        state=status.state,
        reason=status.reason and fleet.inventory.redact(status.reason),
        release=heartbeat.release if heartbeat else release_of(job.id),
        probe=is_probe(job.id),
        pages=pages,
        items=items,
        started_at=start if start_is_exact else None,
        host_start_time=job.listed.start_time if job.listed else None,
        duration_seconds=round(max(0, end - start), 1) if timed else None,
    )
