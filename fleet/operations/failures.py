"""What failed, and putting it back."""

from collections import defaultdict
from dataclasses import dataclass

from fleet.errors import UsageError, suggest
from fleet.operations.context import Fleet
from fleet.operations.keys import refuse_wrong_types, reported_crawl
from fleet.store.crawl.failures import Failure


@dataclass(frozen=True)
class FailedRequest:
    url: str
    detail: str
    host: str
    time: float
    retryable: bool


@dataclass(frozen=True)
class Reason:
    """`unlisted` of the `count` failed after the list was full, and were only counted."""

    reason: str
    count: int
    unlisted: int
    requests: list[FailedRequest]


@dataclass(frozen=True)
class Failed:
    spider: str
    total: int
    reasons: list[Reason]


@dataclass(frozen=True)
class Retried:
    spider: str
    retried: int
    not_retryable: int
    has_workers: bool


def failed(
    fleet: Fleet, spider: str, reason: str | None = None, limit: int | None = None
) -> Failed:
    """The most common reason first, each with its latest `limit` requests."""
    failures = reported_crawl(fleet, spider).failures
    unlisted = failures.unlisted()
    by_reason: dict[str, list[Failure]] = defaultdict(list, {name: [] for name in unlisted})
    for _, failure in failures.listed():
        by_reason[failure.reason].append(failure)
    redact = fleet.inventory.redact
    reasons = [
        Reason(
            reason=name,
            count=len(listed) + unlisted.get(name, 0),
            unlisted=unlisted.get(name, 0),
            requests=[
                FailedRequest(redact(f.url), redact(f.detail), f.host, f.time, f.retryable)
                for f in sorted(listed, key=lambda failure: -failure.time)[:limit]
            ],
        )
        for name, listed in by_reason.items()
        if _matches(name, reason)
    ]
    reasons.sort(key=lambda group: (-group.count, group.reason))
    return Failed(spider, sum(group.count for group in reasons), reasons)


def retry(fleet: Fleet, spider: str, reason: str | None = None) -> Retried:
    crawl = reported_crawl(fleet, spider)
    refuse_wrong_types(crawl.measure())
    reasons = {key: failure.reason for key, failure in crawl.failures.listed()}
    ids = [key for key, name in reasons.items() if _matches(name, reason)]
    if reason and reasons and not ids:
        raise UsageError(f"Nothing failed with '{reason}'.", suggest(reason, reasons.values()))
    retried = crawl.failures.retry(ids)
    has_workers = any(r.spider == spider and r.beating for r in fleet.store.jobs.open().values())
    return Retried(spider, retried, len(ids) - retried, has_workers)


def _matches(name: str, wanted: str | None) -> bool:
    return wanted is None or wanted.lower() in name.lower()
