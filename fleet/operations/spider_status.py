"""One spider's figures, and the verdict that follows from them."""

from dataclasses import dataclass, field, replace
from typing import Literal

from fleet.operations.context import Fleet
from fleet.operations.keys import are_guessed, keys_for
from fleet.operations.survey import Survey, Worker
from fleet.store.crawl import Counts
from fleet.store.spiders import Keys, Profile

State = Literal["crawling", "stalled", "paused", "done", "idle", "unknown"]


@dataclass(frozen=True)
class SpiderStatus:
    name: str
    workers: int | None
    state: State = "unknown"
    start_urls: int | None = None
    queue: int | None = None
    in_flight: int | None = None
    dupefilter: int | None = None
    items: int | None = None
    items_total: int | None = None
    failed: int | None = None
    pages_per_second: float | None = None
    items_per_second: float | None = None
    keys: Keys | None = None
    keys_guessed: bool = False
    warnings: list[str] = field(default_factory=list)


def spider_status(
    fleet: Fleet, survey: Survey, name: str, profile: Profile | None, *, all_seen: bool
) -> SpiderStatus:
    workers = [worker for worker in survey.workers_of(name) if worker.state != "pending"]
    known = SpiderStatus(name, len(workers) if all_seen else None)
    if survey.redis_error:
        return known
    spider = fleet.inventory.spider(name)
    keys = keys_for(spider, profile)
    counts = fleet.store.crawl(name, keys).measure()
    return replace(
        known,
        state=verdict(counts, workers) if workers or all_seen else "unknown",
        start_urls=counts.seeds,
        queue=counts.queue,
        dupefilter=counts.dupefilter,
        items=counts.items,
        items_total=counts.items,
        pages_per_second=_total_rate(workers, "pages_per_second"),
        items_per_second=_total_rate(workers, "items_per_second"),
        keys=keys,
        keys_guessed=are_guessed(spider, profile),
        warnings=[
            *(profile.warnings if profile else ()),
            *(f"The key {w.key} is a {w.found}, not a {w.expected}." for w in counts.wrong_types),
        ],
    )


def verdict(counts: Counts, workers: list[Worker]) -> State:
    if counts.seeds or counts.queue:
        return "crawling" if workers else "paused"
    if workers or counts.wrong_types:
        return "unknown"
    return "done" if counts.dupefilter or counts.items else "idle"


def _total_rate(workers: list[Worker], figure: str) -> float | None:
    if not all(worker.record and worker.report for worker in workers):
        return None
    beating = [worker.report for worker in workers if worker.record and worker.record.beating]
    return round(float(sum(getattr(report, figure) for report in beating)), 1)
