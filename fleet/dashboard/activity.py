"""What the dashboard shows beyond a status: a crawl's recent past, and the hosts' machines."""

from collections.abc import Iterable
from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.failures import FailedRequest
from fleet.crawls.status import SpiderStatus
from fleet.dashboard.chart import Chart, chart
from fleet.dashboard.items import Item, preview
from fleet.store.crawl.history import History
from fleet.store.crawl.records import CrawlRecords
from fleet.store.project.spiders import Keys

FAILURES = 10
REASONS = 8
ITEMS = 5
ITEM_BYTES = 16_000


@dataclass(frozen=True, kw_only=True)
class RecentFailure(FailedRequest):
    reason: str


@dataclass(frozen=True)
class Activity:
    chart: Chart
    failures: list[RecentFailure]
    reasons: list[tuple[str, int]]
    items: list[Item]


def activity(
    fleet: Context, crawl: str, keys: Keys, span: int | None, *, has_ended: bool = False
) -> Activity:
    """The chart covers `span` seconds, or else all the history there is."""
    store, redact = fleet.store, fleet.inventory.redact
    names = store.names.crawl(crawl)
    history = History(store.client, names, keys)
    reasons = CrawlRecords(store.client, names, keys).failures.commonest_reasons(REASONS)
    return Activity(
        chart(history, store.now(), span, has_ended=has_ended),
        [
            RecentFailure(reason=redact(failure.reason), **vars(FailedRequest.of(failure, redact)))
            for failure in history.latest_failures(FAILURES)
        ],
        [(redact(reason), count) for reason, count in reasons],
        [preview(stored, redact) for stored in history.latest_items(ITEMS, ITEM_BYTES)],
    )


def machines(crawls: Iterable[SpiderStatus]) -> dict[str, dict[str, float | None]]:
    """Scrapyd tells nothing of its machine, so only hosts with a live worker are here."""
    return {
        worker.host: worker.heartbeat.machine
        for crawl in crawls
        for worker in crawl.by_worker
        if worker.host and worker.heartbeat and worker.state != "silent"
    }
