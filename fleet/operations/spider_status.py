"""One spider's figures, and its workers'."""

from dataclasses import dataclass, field, replace
from typing import Any

from fleet.operations.context import Fleet
from fleet.operations.dupefilters import dupefilter_concerns
from fleet.operations.keys import are_guessed, keys_for
from fleet.operations.survey import Survey, Worker
from fleet.operations.verdict import State, holds_leases, verdict
from fleet.operations.warnings import (
    guarantee_warnings,
    older_code,
    older_politeness,
    paused_sites,
    troubles,
)
from fleet.store.crawl.dupefilters import Dupefilter
from fleet.store.project.jobs import Heartbeat
from fleet.store.project.spiders import Keys, SpiderInfo


@dataclass(frozen=True)
class WorkerStatus:
    """`heartbeat` is None for a job that fleet did not prepare, or that has not started."""

    job: str
    host: str | None
    release: str | None
    state: str
    silent_seconds: float | None
    heartbeat: Heartbeat | None


@dataclass(frozen=True)
class SpiderStatus:
    name: str
    workers: int | None
    state: State = "unknown"
    start_urls: int | None = None
    queue: int | None = None
    in_flight: int | None = None
    dupefilter: int | None = None
    dupefilter_shape: Dupefilter | None = None
    items: int | None = None
    items_total: int | None = None
    failed: int | None = None
    pages: int | None = None
    pages_per_second: float | None = None
    items_per_second: float | None = None
    keys: Keys | None = None
    keys_guessed: bool = False
    warnings: list[str] = field(default_factory=list)
    by_worker: list[WorkerStatus] = field(default_factory=list)


def spider_status(
    fleet: Fleet, survey: Survey, name: str, profile: SpiderInfo | None, release: str | None
) -> SpiderStatus:
    # Heartbeats stand in for a host that does not answer, but only fleet's workers send them.
    all_seen = release is not None or not any(view.error for view in survey.hosts.values())
    workers = [worker for worker in survey.workers_of(name) if worker.state != "pending"]
    by_worker = [_worker_status(worker) for worker in survey.workers_of(name)]
    known = SpiderStatus(name, len(workers) if all_seen else None, by_worker=by_worker)
    if survey.redis_error:
        return known
    spider = fleet.inventory.spider(name)
    keys = keys_for(spider, profile)
    crawl = fleet.store.crawl(name, keys)
    counts = crawl.measure()
    plain = [worker for worker in workers if not holds_leases(worker, profile)]
    plain_in_flight = total_over(plain, "in_flight")
    # Only the runtime counts pages and keeps failures.
    counted = not plain and (profile.leases if profile else not counts.dupefilter)
    shape = counts.dupefilter_shape
    state = verdict(counts, profile, workers, spider.stall_after)
    return replace(
        known,
        state=state if workers or all_seen else "unknown",
        start_urls=counts.seeds,
        queue=counts.queue,
        in_flight=None if plain_in_flight is None else counts.in_flight + plain_in_flight,
        dupefilter=counts.dupefilter,
        dupefilter_shape=shape if shape.record or keys.dupefilter_type else None,
        items=counts.items,
        items_total=None if counts.items is None else counts.items + counts.drained,
        failed=counts.failed if counted or counts.failed else None,
        pages=counts.pages if counted else None,
        pages_per_second=total_over(workers, "pages_per_second", 0.0),
        items_per_second=total_over(workers, "items_per_second", 0.0),
        keys=keys,
        keys_guessed=are_guessed(spider, profile),
        warnings=[
            *guarantee_warnings(profile, workers),
            *older_code(workers, release),
            *older_politeness(fleet.inventory, name, workers),
            *troubles(fleet, counts, workers),
            *(paused_sites(fleet, crawl) if counts.parked else ()),
            *map(str, dupefilter_concerns(spider, profile, counts, is_running=bool(workers))),
        ],
    )


def _worker_status(worker: Worker) -> WorkerStatus:
    record, heartbeat = worker.record, worker.heartbeat
    state: str = "running" if worker.state == "heard" else worker.state
    if record and heartbeat and not record.beating and not record.ended:
        state = "silent"
    elif worker.stopping:
        state = "stopping"
    elif heartbeat and heartbeat.phase == "starting":
        state = "starting"
    silent_seconds = record.silent_seconds if record else None
    return WorkerStatus(worker.job, worker.host, worker.release, state, silent_seconds, heartbeat)


def total_over(workers: list[Worker], figure: str, zero: float = 0) -> Any:
    """Over the workers that still beat. None if any can't report."""
    if any(worker.foreign for worker in workers):
        return None
    beating = [worker.heartbeat for worker in workers if worker.record and worker.record.beating]
    return round(sum((getattr(heartbeat, figure) for heartbeat in beating), zero), 1)
