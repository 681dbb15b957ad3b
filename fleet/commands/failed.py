"""List the seeds and requests that failed."""

from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.failures import Reason, reasons_of
from fleet.results import Result
from fleet.runs.record import chosen_crawl


@dataclass(frozen=True)
class Failed(Result):
    spider: str
    total: int
    reasons: list[Reason]
    retryable: int = 0
    run: str | None = None


def failed(
    fleet: Context,
    spider: str | None,
    reason: str | None = None,
    limit: int | None = None,
    run: str | None = None,
) -> Failed:
    crawl = chosen_crawl(fleet, spider, run).crawl
    reasons = reasons_of(crawl, reason, limit)
    retryable = sum(group.retryable for group in reasons)
    total = sum(group.count for group in reasons)
    return Failed(crawl.name, total, reasons, retryable, crawl.run_id)
