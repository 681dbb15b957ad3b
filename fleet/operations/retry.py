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


def retry(fleet: Context, spider: str, reason: str | None = None) -> Retried:
    crawl = find_crawl(fleet, spider)
    refuse_wrong_types(crawl.counts)
    reasons = {key: failure.reason for key, failure in crawl.records.failures.listed()}
    ids = [key for key, name in reasons.items() if matches(name, reason)]
    if reason and reasons and not ids:
        raise UsageError(f"Nothing failed with '{reason}'.", suggest(reason, reasons.values()))
    retried = crawl.records.failures.retry(ids)
    return Retried(spider, retried, len(ids) - retried, bool(crawl.workers))
