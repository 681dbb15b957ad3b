"""Put failed seeds and requests back in the queue."""

from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.crawl import refuse_wrong_types
from fleet.errors import UsageError, suggest
from fleet.results import Result
from fleet.runs.crawl import RunCrawl, chosen_crawl
from fleet.runs.steering import record_endings, refuse_unless_resumable, resume
from fleet.store.crawl.failures import matches


@dataclass(frozen=True)
class Retried(Result):
    """A run that had ended is `resumed` with so many requests, the `retried` ones among them."""

    spider: str
    retried: int
    not_retryable: int
    has_workers: bool
    unlisted: int = 0
    run: str | None = None
    resumed: int = 0


def retry(
    fleet: Context, spider: str | None, reason: str | None = None, run: str | None = None
) -> Retried:
    fleet.require_own_project()
    crawl = chosen_crawl(fleet, spider, run)
    if isinstance(crawl, RunCrawl):
        [latest] = record_endings(fleet, [crawl.run])
        refuse_unless_resumable(latest)
        crawl = RunCrawl.of(crawl.snapshot, latest)
    refuse_wrong_types(crawl.counts)
    reasons = {key: failure.reason for key, failure in crawl.records.failures.listed()}
    ids = [key for key, name in reasons.items() if matches(name, reason)]
    counted = crawl.records.failures.unlisted()
    unlisted = sum(count for name, count in counted.items() if matches(name, reason))
    if reason and (known := {*reasons.values(), *counted}) and not (ids or unlisted):
        raise UsageError(f"Nothing failed with '{reason}'.", suggest(reason, known))
    retried = crawl.records.failures.retry(ids)
    resumed = resume(crawl) if isinstance(crawl, RunCrawl) else 0
    left, has_workers = len(ids) - retried, bool(crawl.workers)
    return Retried(crawl.name, retried, left, has_workers, unlisted, crawl.run_id, resumed)
