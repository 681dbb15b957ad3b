"""One spider's figures, and its workers'. What can't be known is None."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from fleet.crawls.view import CrawlState, CrawlView
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.workers import Worker, total_over
from fleet.results import Finding
from fleet.store.crawl.failures import drops_in
from fleet.store.crawl.frontier import Dupefilter
from fleet.store.crawl.history import MAX_BACKLOG_GAP_SECONDS, Backlog
from fleet.store.crawl.politeness import Rest
from fleet.store.project.jobs import Heartbeat
from fleet.store.project.runs import Totals
from fleet.store.project.spiders import Keys

_MIN_SECONDS = 3
# It has stopped shrinking after this long without a drop, unless it was always this slow.
_STANDSTILL_SECONDS, _STANDSTILL_REQUESTS = 5, 3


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
class LatestRuns(Totals):
    """A spider's latest runs, summed. `state` is the most pressing of their `outcomes`.

    The figures from `workers` to `workers_by_run` are of those that are running.
    """

    state: str
    outcomes: dict[str, int]
    ended_at: float | None
    workers: int | None
    start_urls: int | None
    queue: int | None
    in_flight: int | None
    dupefilter: int | None
    pages_per_second: float | None
    items_per_second: float | None
    workers_by_run: dict[str, list[WorkerStatus]]
    broken: int = 0
    empty: int = 0


@dataclass(frozen=True)
class SpiderStatus:
    """All but `latest_runs` is of the spider's lasting crawl."""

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
    findings: list[Finding] = field(default_factory=list)
    has_lasting_crawl: bool | None = None
    latest_runs: LatestRuns | None = None

    @property
    def all_workers(self) -> list[WorkerStatus]:
        of_runs = self.latest_runs.workers_by_run.values() if self.latest_runs else ()
        return [worker for workers in (self.by_worker, *of_runs) for worker in workers]


def crawl_figures(view: CrawlView) -> SpiderStatus:
    """Without its findings."""
    workers, known = view.started_workers, workers_only(view.snapshot, view.name, view.workers)
    counts, shape = view.counts, view.counts.dupefilter_shape
    plain = view.plain_workers
    plain_in_flight = total_over(plain, "in_flight")
    # Only the runtime counts pages and keeps failures.
    counted = not plain and (view.mode.has_runtime if view.info else not counts.dupefilter)
    return replace(
        known,
        state=view.state(workers) if workers or known.workers is not None else "unknown",
        start_urls=counts.seeds,
        queue=counts.queue,
        in_flight=None if plain_in_flight is None else counts.in_flight + plain_in_flight,
        dupefilter=None if view.info and view.info.own_scheduler else counts.dupefilter,
        dupefilter_shape=shape if shape.record or view.keys.dupefilter_type else None,
        items=view.items,
        items_total=view.items_total,
        failed=counts.failed if counted or counts.failed else None,
        dropped=drops_in(counts.counters) if counted else None,
        pages=counts.all_pages if counted or any(counts.by_workers) else None,
        pages_per_second=total_over(workers, "pages_per_second", 0.0),
        items_per_second=total_over(workers, "items_per_second", 0.0),
        resting=view.current_rests,
        seconds_left=time_left(view),
        fields={} if view.is_blank else view.crawl.records.coverage.whole().shares,
        repeated=counts.repeated,
        has_lasting_crawl=not view.is_vacant,
        keys=view.keys,
        keys_guessed=view.crawl.keys_guessed,
    )


def workers_only(snapshot: Snapshot, spider: str, workers: list[Worker]) -> SpiderStatus:
    """All that can be known without Redis."""
    # Heartbeats stand in for a host that does not answer, but only fleet's workers send them.
    all_seen = snapshot.release is not None or not snapshot.host_errors
    count = sum(worker.state != "pending" for worker in workers) if all_seen else None
    return SpiderStatus(spider, count, by_worker=list(map(_worker_status, workers)))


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


def time_left(view: CrawlView) -> int | None:
    counts = view.counts
    is_moving = view.workers and counts.remaining and not counts.at_limit
    return seconds_left(counts.backlog, view.snapshot.now) if is_moving else None


def seconds_left(samples: Sequence[Backlog], now: float) -> int | None:
    """None unless the work has shrunk steadily since it was at its largest."""
    if not samples or now - samples[-1].time > MAX_BACKLOG_GAP_SECONDS:
        return None
    peak, last = max(samples, key=lambda sample: (sample.left, sample.time)), samples[-1]
    since = [sample for sample in samples if sample.time >= peak.time]
    if len(since) < 3 or last.time - peak.time < _MIN_SECONDS:
        return None
    # The slower half counts, so that one sudden drop, as by `fleet exclude`, is not a trend.
    middle = since[len(since) // 2]
    rate = min(_rate(peak, middle), _rate(middle, last))
    noise = max(later.left - earlier.left for earlier, later in pairwise(since))
    if rate <= 0 or peak.left - last.left <= 2 * max(noise, 1):
        return None
    lately = max(_STANDSTILL_SECONDS, _STANDSTILL_REQUESTS / rate)
    recent = next(sample for sample in since if sample.time >= last.time - lately)
    return max(1, round(last.left / rate)) if recent.left > last.left else None


def describe_time(seconds: int) -> str:
    """Rounded, as befits an estimate."""
    units = (("days", 86400), ("h", 3600), ("min", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"about {round(seconds / size):,} {name}"


def _rate(earlier: Backlog, later: Backlog) -> float:
    return (earlier.left - later.left) / (later.time - earlier.time)
