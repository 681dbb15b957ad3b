"""A crawl's failures, by reason and a page at a time."""

import math
import threading
import time
from dataclasses import dataclass, replace
from itertools import islice

from fleet.commands.pages import PageRow
from fleet.crawls.crawl import Crawl
from fleet.crawls.failures import FailedPages, FailedRequest
from fleet.runs.pages import pages_of, run_of_crawl
from fleet.storage import StorageError
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.history import History

PAGE_SIZE = 10
REASONS = 30
SAMPLES = 50
# A list can have 100,000 failures, and must be read whole to be sorted. So the longer it is, the
# longer it is kept: a second for each so many.
_FAILURES_PER_SECOND = 5000
_KEPT_LISTS = 2


@dataclass(frozen=True, kw_only=True)
class FailureRow(FailedRequest):
    reason: str


@dataclass(frozen=True)
class FailurePage:
    """`rows` are those of the `listed` failures that come after the `skipped` newer ones.

    The `unlisted` were only counted.
    """

    reasons: list[tuple[str, int]]
    listed: int
    unlisted: int
    page: int
    pages: int
    skipped: int
    rows: list[FailureRow]


class FailureLists:
    """Those that readers are paging through, the latest failure first. It outlives snapshots."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, list[Failure]]] = {}
        self._lock = threading.Lock()

    def of(self, crawl: Crawl) -> list[Failure]:
        with self._lock:
            expiry, failures = self._kept.pop(crawl.id, (0, []))
            if expiry <= time.monotonic():
                failures = [failure for _, failure in crawl.records.failures.listed()]
                failures.sort(key=lambda failure: (-failure.time, failure.url))
                expiry = time.monotonic() + len(failures) / _FAILURES_PER_SECOND
            self._kept = dict([*self._kept.items(), (crawl.id, (expiry, failures))][-_KEPT_LISTS:])
            return failures


def failure_page(crawl: Crawl, lists: FailureLists, reason: str | None, page: int) -> FailurePage:
    """A page beyond the last is the last."""
    store, stored, redact = crawl.fleet.store, crawl.records.failures, crawl.fleet.inventory.redact
    if reason is None and page == 1:  # What every reader sees first needs no scan.
        history = History(store.client, store.names.crawl(crawl.id), crawl.keys)
        failures, listed = history.latest_failures(PAGE_SIZE), stored.count_listed()
    else:
        failures = lists.of(crawl)
        wanted = {name for name in {f.reason for f in failures} if reason in (None, redact(name))}
        failures = [failure for failure in failures if failure.reason in wanted]
        listed = len(failures)
    pages = max(1, math.ceil(listed / PAGE_SIZE))
    page = min(page, pages)
    skipped, kept = (page - 1) * PAGE_SIZE, FailedPages(crawl)
    rows = [
        FailureRow(reason=redact(failure.reason), **vars(FailedRequest.of(failure, kept)))
        for failure in failures[skipped : skipped + PAGE_SIZE]
    ]
    reasons = [(redact(name), count) for name, count in stored.commonest_reasons(REASONS)]
    unlisted = sum(n for name, n in stored.unlisted().items() if reason in (None, redact(name)))
    return FailurePage(reasons, listed, unlisted, page, pages, skipped, rows)


@dataclass(frozen=True)
class KeptView:
    """Of the `kept` pages, `samples` has those that went wrong, once the reader has asked."""

    run: str
    kept: int
    samples: list[PageRow] | None = None
    error: str | None = None


def kept_view(crawl: Crawl, *, with_samples: bool) -> KeptView | None:
    """Only the samples need more than Redis."""
    if (run := run_of_crawl(crawl)) is None:
        return None
    pages = pages_of(crawl.fleet, run)
    view = KeptView(run.id, pages.count()[0])
    if not with_samples:
        return view
    try:
        samples = islice(pages.entries(only_samples=True), SAMPLES)
        return replace(view, samples=[PageRow.of(crawl.fleet, entry) for entry in samples])
    except StorageError as error:
        return replace(view, error=str(error))
