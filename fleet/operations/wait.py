"""Return when the crawl is done across the fleet, and never before."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Literal

from redis import RedisError

from fleet.errors import Exit
from fleet.operations.context import Fleet
from fleet.operations.fanout import in_background
from fleet.operations.keys import keys_for
from fleet.operations.spider_status import total_over
from fleet.operations.status import require_spider
from fleet.operations.survey import Survey, Worker, take_survey
from fleet.operations.verdict import has_work, holds_leases, verdict
from fleet.store.crawl.records import Counts
from fleet.store.project.spiders import SpiderInfo

Outcome = Literal["done", "page limit", "nothing succeeded", "no workers", "timeout"]

_POLL_SECONDS = 0.1
_SURVEY_SECONDS = 1
# Workers are missed for a moment after an outage, until their next heartbeat.
_NO_WORKERS_SECONDS = 3
# A plain worker looks for work every 5 s, so one that was idle for longer has found none.
_PLAIN_IDLE_SECONDS = 7
_EXITS: dict[Outcome, Exit] = {"done": Exit.OK, "page limit": Exit.OK, "timeout": Exit.TIMEOUT}


@dataclass(frozen=True)
class Waited:
    spider: str
    outcome: Outcome
    seconds: float = 0
    pages: int | None = None
    items: int | None = None
    failed: int | None = None
    remaining: int | None = None

    @property
    def exit(self) -> Exit:
        return _EXITS.get(self.outcome, Exit.FAILED)


def wait(fleet: Fleet, spider: str, timeout: float | None = None) -> Waited:
    began = time.monotonic()
    watcher = _Watcher(fleet, spider)
    latest = Waited(spider, "timeout")
    while latest.outcome == "timeout":
        try:
            latest = watcher.look()
        except RedisError:
            fleet.operator.progress("Waiting for Redis")
        if timeout is not None and time.monotonic() - began >= timeout:
            break
        time.sleep(_POLL_SECONDS if latest.outcome == "timeout" else 0)
    return replace(latest, seconds=round(time.monotonic() - began, 1))


class _Watcher:
    """Asks Redis often, and the hosts in the background, as a frozen one must not delay the end."""

    def __init__(self, fleet: Fleet, spider: str) -> None:
        self._fleet = fleet
        self._spider = fleet.inventory.spider(spider)
        self._survey = take_survey(fleet, fleet.inventory.hosts)
        if self._survey.redis_error:
            raise self._survey.redis_error
        require_spider(fleet, self._survey, spider)
        self._next_survey: Future[Survey] = in_background(self._survey_later)
        self._workers_seen = time.monotonic()
        if any(worker.foreign for worker in self._survey.workers_of(spider)):
            fleet.operator.warn(
                "fleet can't see inside jobs that it did not prepare, so it waits until they end."
            )

    def look(self) -> Waited:
        """How the wait ends if it ends now."""
        fleet, name = self._fleet, self._spider.name
        if self._next_survey.done():
            self._survey = self._next_survey.result()
            self._next_survey = in_background(self._survey_later)
        workers = self._survey.workers_of(name)
        # Under the lock, someone may be replacing the workers.
        if workers or self._survey.redis_error or fleet.store.is_locked():
            self._workers_seen = time.monotonic()
        profile = fleet.store.spiders.infos().get(name)
        counts = fleet.store.crawl(name, keys_for(self._spider, profile)).measure()
        remaining = (counts.seeds or 0) + (counts.queue or 0) + counts.in_flight
        leased = profile is not None and profile.leases
        done = counts.pages if leased else counts.items or 0
        pages, failed = (counts.pages, counts.failed) if leased else (None, None)
        if remaining or done:
            figures = _figures([w for w in workers if w.state != "pending"], counts, failed)
            fleet.operator.progress(f"Crawling {name}", done, done + remaining, figures)
        else:
            fleet.operator.progress(f"Waiting for {name} to have work")
        outcome = self._judge(counts, profile, workers)
        return Waited(name, outcome, 0, pages, counts.items, failed, remaining)

    def _judge(self, counts: Counts, profile: SpiderInfo | None, workers: list[Worker]) -> Outcome:
        started = [worker for worker in workers if worker.state != "pending"]
        # A plain worker that is still starting may yet bring start requests of its own.
        plain = [worker for worker in workers if not holds_leases(worker, profile)]
        if self._survey.redis_error is None and all(map(_has_long_been_idle, plain)):
            leasing = [worker for worker in started if worker not in plain]
            if verdict(counts, profile, leasing, self._spider.stall_after) == "done":
                none_did = counts.finished > 0 and counts.succeeded == 0 and not plain
                return "nothing succeeded" if none_did else "done"
        if counts.at_page_limit and not counts.in_flight:
            return "page limit"
        if time.monotonic() - self._workers_seen > _NO_WORKERS_SECONDS:
            return "no workers" if has_work(counts, profile) else "nothing succeeded"
        return "timeout"

    def _survey_later(self) -> Survey:
        time.sleep(_SURVEY_SECONDS)
        return take_survey(self._fleet, self._fleet.inventory.hosts)


def _figures(workers: list[Worker], counts: Counts, failed: int | None) -> str:
    """Those that are known."""
    figures = {
        "pages/s": total_over(workers, "pages_per_second", 0.0),
        "items": None if counts.items is None else counts.items + counts.drained,
        "failed": failed,
    }
    return ", ".join(f"{n:,} {name}" for name, n in figures.items() if n is not None)


def _has_long_been_idle(worker: Worker) -> bool:
    heartbeat, record = worker.heartbeat, worker.record
    return bool(
        record and record.beating and heartbeat and heartbeat.idle_seconds > _PLAIN_IDLE_SECONDS
    )
