"""A crawl's failures as commands report them: grouped by reason, with secrets masked."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, Self

from fleet.crawls.crawl import Crawl
from fleet.storage.pages import KeptPages, run_of
from fleet.store.crawl.failures import FILE_PREFIX, Failure, matches


class FailedPages:
    """The kept pages of a crawl's failures. Those of a lasting crawl may be of several runs."""

    def __init__(self, crawl: Crawl) -> None:
        self.crawl = crawl
        self._of_run = cache(partial(KeptPages, crawl.fleet.store, crawl.fleet.storage, crawl.id))

    def has(self, page_id: str) -> bool:
        return self._of_run(run_of(page_id)).has(page_id)


@dataclass(frozen=True)
class FailedRequest:
    """`page` is the id of its response, if that is kept."""

    url: str
    detail: str
    host: str
    time: float
    retryable: bool
    referrer: str | None = None
    page: str | None = None

    @classmethod
    def of(cls, failure: Failure, pages: FailedPages) -> Self:
        redact = pages.crawl.fleet.inventory.redact
        url, detail = redact(failure.url), redact(failure.detail)
        referrer = failure.referrer and redact(failure.referrer)
        page = failure.page if failure.page and pages.has(failure.page) else None
        return cls(url, detail, failure.host, failure.time, failure.retryable, referrer, page)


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
    redact, pages = crawl.fleet.inventory.redact, FailedPages(crawl)

    def shown(listed: list[Failure]) -> list[Failure]:
        """The kept pages are those of the first failures, so one of them is always shown."""
        latest = sorted(listed, key=lambda failure: -failure.time)
        kept = next((each for each in latest if each.page and pages.has(each.page)), None)
        some = latest[:limit]
        return [*some[:-1], kept] if kept and kept not in some else some

    reasons = [
        Reason(
            reason=redact(name),
            count=len(listed) + unlisted.get(name, 0),
            unlisted=unlisted.get(name, 0),
            requests=[FailedRequest.of(failure, pages) for failure in shown(listed)],
            retryable=sum(failure.retryable for failure in listed),
            kind="file" if name.startswith(FILE_PREFIX) else "page",
        )
        for name, listed in by_reason.items()
        if matches(name, reason)
    ]
    return sorted(reasons, key=lambda group: (group.kind == "file", -group.count, group.reason))
