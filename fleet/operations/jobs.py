"""What ran, and how it ended."""

from dataclasses import dataclass
from datetime import datetime

from fleet.errors import Exit, FleetError
from fleet.operations.context import Fleet
from fleet.operations.fanout import fan_out
from fleet.operations.job_fate import State, fate_in_log, figures_in_log
from fleet.operations.job_history import History, KnownJob, read_history
from fleet.operations.naming import is_probe, release_of
from fleet.scrapyd import HostError, Scrapyd

_LOG_TAIL_BYTES = 16_000


@dataclass(frozen=True)
class Job:
    """`started_at` is in epoch seconds; `host_start_time` is on the host's wall clock."""

    id: str
    spider: str
    host: str | None
    state: State
    reason: str | None
    release: str | None
    probe: bool
    pages: int | None
    items: int | None
    started_at: float | None
    host_start_time: datetime | None
    duration_seconds: float | None


@dataclass(frozen=True)
class Source:
    name: str
    reachable: bool
    error: FleetError | None


@dataclass(frozen=True)
class Jobs:
    jobs: list[Job]
    older: int
    hosts: list[Source]
    redis: Source

    @property
    def exit(self) -> Exit:
        return Exit.across_hosts(source.reachable for source in (*self.hosts, self.redis))


def list_jobs(fleet: Fleet, spider: str | None, limit: int) -> Jobs:
    """All pending and running jobs, and then the `limit` that ended last."""
    history = read_history(fleet, spider)
    known = history.jobs_of(spider)
    live = sorted(
        (j for j in known if j.live), key=lambda j: (j.fate.state, j.spider, j.host or "")
    )
    ended = sorted((j for j in known if not j.live), key=lambda j: -history.span(j)[1])
    shown = live + ended[:limit]
    tails = _log_tails(fleet, [job for job in shown if job.fate.ask_log])
    redis_error = history.redis_error
    return Jobs(
        jobs=[_describe(fleet, history, job, tails.get((job.host, job.id))) for job in shown],
        older=len(ended[limit:]),
        hosts=[Source(name, error is None, error) for name, error in history.hosts.items()],
        redis=Source(fleet.inventory.redis.address, redis_error is None, redis_error),
    )


def _log_tails(fleet: Fleet, jobs: list[KnownJob]) -> dict[tuple[str | None, str], str | None]:
    def read(api: Scrapyd) -> dict[str, str | None]:
        here = [job for job in jobs if job.host == api.host.name]
        return {job.id: api.log_tail(job.spider, job.id, _LOG_TAIL_BYTES) for job in here}

    return {
        (host, job): tail
        for host, tails in fan_out(fleet, fleet.hosts, read).items()
        if not isinstance(tails, HostError)
        for job, tail in tails.items()
    }


def _describe(fleet: Fleet, history: History, job: KnownJob, log_tail: str | None) -> Job:
    heartbeat, fate = job.heartbeat, job.fate
    figures = (heartbeat.pages, heartbeat.items) if heartbeat else None
    if log_tail and fate.ask_log:
        fate = fate_in_log(fleet.inventory.redact(log_tail), fate)
        figures = figures_in_log(log_tail) or figures
    pages, items = figures or (None, None)
    start, end = history.span(job)
    start_is_exact = start and (heartbeat or job.host in history.utc_offsets)
    timed = start_is_exact or (job.listed and job.listed.end_time)
    return Job(
        id=job.id,
        spider=job.spider,
        host=job.host,
        state=fate.state,
        reason=fate.reason and fleet.inventory.redact(fate.reason),
        release=heartbeat.release if heartbeat else release_of(job.id),
        probe=is_probe(job.id),
        pages=pages,
        items=items,
        started_at=start if start_is_exact else None,
        host_start_time=job.listed.start_time if job.listed else None,
        duration_seconds=round(max(0, end - start), 1) if timed else None,
    )
