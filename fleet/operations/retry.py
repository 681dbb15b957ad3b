"""Put failed seeds and requests back in the queue."""

from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.crawl import refuse_wrong_types
from fleet.crawls.snapshot import find_crawl
from fleet.errors import UsageError, suggest
from fleet.results import Result
from fleet.store.crawl.failures import matches


@dataclass(frozen=True)
class Retried(Result):
    spider: str
    retried: int
    not_retryable: int
    has_workers: bool
    unlisted: int = 0


def retry(fleet: Context, spider: str, reason: str | None = None) -> Retried:
    crawl = find_crawl(fleet, spider)
    refuse_wrong_types(crawl.counts)
    reasons = {key: failure.reason for key, failure in crawl.records.failures.listed()}
    ids = [key for key, name in reasons.items() if matches(name, reason)]
    counted = crawl.records.failures.unlisted()
    unlisted = sum(count for name, count in counted.items() if matches(name, reason))
    if reason and (known := {*reasons.values(), *counted}) and not (ids or unlisted):
        raise UsageError(f"Nothing failed with '{reason}'.", suggest(reason, known))
    retried = crawl.records.failures.retry(ids)
    return Retried(spider, retried, len(ids) - retried, bool(crawl.workers), unlisted)
