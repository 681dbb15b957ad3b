"""One spider's figures, and its workers'. What can't be known is None."""

from dataclasses import dataclass, field, replace

from fleet.crawls.crawl import Crawl, CrawlState
from fleet.crawls.dupefilters import dupefilter_concerns
from fleet.crawls.estimate import time_left
from fleet.crawls.fields import field_warnings
from fleet.crawls.losses import signs_of_loss
from fleet.crawls.ownership import others_data
from fleet.crawls.rests import current_rests
from fleet.crawls.sites import workers_without_site_rules
from fleet.crawls.warnings import obstacles, outdated_limits, outdated_workers
from fleet.crawls.workers import Worker, total_over
from fleet.store.crawl.drops import drops_in
from fleet.store.crawl.dupefilters import Dupefilter
from fleet.store.crawl.rests import Rest
from fleet.store.project.jobs import Heartbeat
from fleet.store.project.spiders import Keys


@dataclass(frozen=True)
class WorkerStatus:
    """`heartbeat` is None for a job that fleet did not deploy, or that has not started."""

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
    state: CrawlState = "unknown"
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
    dropped: dict[str, int] | None = None
    seconds_left: int | None = None
    resting: list[Rest] = field(default_factory=list)
    fields: dict[str, float] | None = None
    repeated: int | None = None


def spider_status(crawl: Crawl) -> SpiderStatus:
    snapshot, workers = crawl.snapshot, crawl.started_workers
    if snapshot.redis_error:
        return crawl_figures(crawl)
    return replace(
        crawl_figures(crawl),
        warnings=[
            *(() if crawl.is_only_for_runs else _warnings_of_results(crawl)),
            *others_data(crawl),
            *(
                outdated_workers(crawl.fleet.inventory, workers, crawl.release, snapshot)
                if snapshot.release
                else ()
            ),
            *outdated_limits(crawl, workers),
            *workers_without_site_rules(crawl),
            *obstacles(crawl),
            *map(str, dupefilter_concerns(crawl)),
        ],
    )


def crawl_figures(crawl: Crawl) -> SpiderStatus:
    """Without warnings, whose advice does not suit the crawl of a run."""
    snapshot, workers = crawl.snapshot, crawl.started_workers
    # Heartbeats stand in for a host that does not answer, but only fleet's workers send them.
    all_seen = snapshot.release is not None or not snapshot.host_errors
    by_worker = [_worker_status(worker) for worker in crawl.workers]
    known = SpiderStatus(crawl.name, len(workers) if all_seen else None, by_worker=by_worker)
    if snapshot.redis_error:
        return known

    counts, shape = crawl.counts, crawl.counts.dupefilter_shape
    plain = [worker for worker in workers if not crawl.holds_leases(worker)]
    plain_in_flight = total_over(plain, "in_flight")
    # Only the runtime counts pages and keeps failures.
    counted = not plain and (crawl.has_leases if crawl.info else not counts.dupefilter)
    return replace(
        known,
        state=crawl.state(workers) if workers or all_seen else "unknown",
        start_urls=counts.seeds,
        queue=counts.queue,
        in_flight=None if plain_in_flight is None else counts.in_flight + plain_in_flight,
        dupefilter=None if crawl.info and crawl.info.own_scheduler else counts.dupefilter,
        dupefilter_shape=shape if shape.record or crawl.keys.dupefilter_type else None,
        items=crawl.items,
        items_total=crawl.items_total,
        failed=counts.failed if counted or counts.failed else None,
        dropped=drops_in(counts.counters) if counted else None,
        pages=counts.all_pages if counted or any(counts.by_workers) else None,
        pages_per_second=total_over(workers, "pages_per_second", 0.0),
        items_per_second=total_over(workers, "items_per_second", 0.0),
        resting=current_rests(crawl),
        seconds_left=time_left(crawl),
        fields=crawl.records.coverage.whole().shares,
        repeated=counts.repeated,
        keys=crawl.keys,
        keys_guessed=crawl.keys_guessed,
    )


def _warnings_of_results(crawl: Crawl) -> list[str]:
    return [*signs_of_loss(crawl), *field_warnings(crawl)]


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


def with_item_rate(now: SpiderStatus, then: SpiderStatus | None, seconds: float) -> SpiderStatus:
    """Workers without heartbeats report no rate, so take it from the growth of the item list."""
    before = then.items_total if then else None
    if now.items_per_second is not None or before is None or now.items_total is None:
        return now
    return replace(now, items_per_second=round(max(0, now.items_total - before) / seconds, 1))
