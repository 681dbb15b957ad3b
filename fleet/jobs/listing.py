"""A job as `fleet jobs` shows it, with what only the end of its log can tell."""

from dataclasses import dataclass, replace
from datetime import datetime

from fleet.context import Context
from fleet.fanout import fan_out
from fleet.jobs.history import History, KnownJob
from fleet.jobs.status import JobState, figures_in_log, status_in_log
from fleet.naming import is_probe, release_of
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.advice import how_to_keep_items
from fleet.store.project.spiders import KEEP_ITEMS


@dataclass(frozen=True)
class Job:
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


def describe_jobs(fleet: Context, history: History, jobs: list[KnownJob]) -> list[Job]:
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


def _describe(fleet: Context, history: History, job: KnownJob, log_tail: str | None) -> Job:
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
    return Job(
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
