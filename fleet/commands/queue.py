"""Show the next requests, the top domains and each key's memory. Looking changes nothing."""

from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.queue import (
    KeyUse,
    QueuedRequest,
    Sample,
    key_uses,
    next_work,
    parked_domains,
    sample_domains,
)
from fleet.crawls.view import find_crawl
from fleet.results import Result
from fleet.store.crawl.frontier import KeySize, QueuePeek

_REQUEST_BYTES = 64_000
_USUAL_ORDER = {"zset": "priority", "list": "fifo"}


@dataclass(frozen=True)
class QueueReport(Result):
    spider: str
    queue: int | None
    parked: int
    order: str | None
    order_guessed: bool
    next: list[QueuedRequest]
    sample: Sample
    keys: list[KeyUse]
    keys_guessed: bool


def look_at_queue(fleet: Context, spider: str, limit: int, sample_size: int) -> QueueReport:
    view = find_crawl(fleet, spider)
    keys, uses = view.keys, key_uses(view)
    queue = next(
        (KeySize(use.key, use.type, use.entries) for use in uses if use.role == "queue"),
        KeySize("", "none", None),
    )
    as_reported = keys.queue_order is not None and queue.type in ("none", keys.queue_type)
    order = keys.queue_order if as_reported else _USUAL_ORDER.get(queue.type)
    peek = QueuePeek(fleet.store.client, queue)
    is_mostly_parked = view.counts.parked > (queue.entries or 0)
    return QueueReport(
        spider=spider,
        queue=queue.entries,
        parked=view.counts.parked,
        order=order,
        order_guessed=order is not None and not as_reported,
        next=next_work(view, peek, order, limit, _REQUEST_BYTES),
        sample=parked_domains(view) if is_mostly_parked else sample_domains(peek, sample_size),
        keys=uses,
        keys_guessed=view.crawl.keys_guessed,
    )
