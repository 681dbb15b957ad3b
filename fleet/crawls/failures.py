"""A crawl's failures as commands report them: grouped by reason, with secrets masked."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

from fleet.crawls.crawl import Crawl
from fleet.store.crawl.failures import FILE_PREFIX, Failure, matches


@dataclass(frozen=True)
class FailedRequest:
    url: str
    detail: str
    host: str
    time: float
    retryable: bool
    referrer: str | None = None

    @classmethod
    def of(cls, failure: Failure, redact: Callable[[str], str]) -> Self:
        url, detail = redact(failure.url), redact(failure.detail)
        referrer = failure.referrer and redact(failure.referrer)
        return cls(url, detail, failure.host, failure.time, failure.retryable, referrer)


@dataclass(frozen=True)
class Reason:
    """Of the `count`, `retry` can put back `retryable`, and `unlisted` were only counted."""

    reason: str
    count: int
    unlisted: int
    requests: list[FailedRequest]
    retryable: int = 0
    kind: Literal["page", "file"] = "page"


def reasons_of(crawl: Crawl, reason: str | None = None, limit: int | None = None) -> list[Reason]:
    """Pages before files, the commonest reason first, each with its latest `limit` requests."""
    failures = crawl.records.failures
    unlisted = failures.unlisted()
    by_reason: dict[str, list[Failure]] = defaultdict(list, {name: [] for name in unlisted})
    for _, failure in failures.listed():
        by_reason[failure.reason].append(failure)
    redact = crawl.fleet.inventory.redact
    reasons = [
        Reason(
            reason=redact(name),
            count=len(listed) + unlisted.get(name, 0),
            unlisted=unlisted.get(name, 0),
            requests=[
                FailedRequest.of(failure, redact)
                for failure in sorted(listed, key=lambda failure: -failure.time)[:limit]
            ],
            retryable=sum(failure.retryable for failure in listed),
            kind="file" if name.startswith(FILE_PREFIX) else "page",
        )
        for name, listed in by_reason.items()
        if matches(name, reason)
    ]
    return sorted(reasons, key=lambda group: (group.kind == "file", -group.count, group.reason))
