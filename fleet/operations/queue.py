"""What is queued, and what a crawl's keys cost. Looking changes nothing."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from fleet.operations.context import Fleet
from fleet.operations.keys import are_guessed, reported_crawl
from fleet.operations.queued_request import read_request
from fleet.store.crawl.clearing import keys_by_part
from fleet.store.crawl.peek import Entry, KeySize, QueuePeek, memory_of, size_keys
from fleet.store.project.spiders import Keys

TOP_DOMAINS = 10
_REQUEST_BYTES = 64_000
# The URL comes first in a request, and Scrapy drops those over 2,083 characters by default.
_URL_BYTES = 4_000
_USUAL_ORDER = {"zset": "priority", "list": "fifo"}


@dataclass(frozen=True)
class QueuedRequest:
    """None is what could not be read."""

    url: str | None
    method: str | None
    callback: str | None
    priority: int | None
    depth: int | None


@dataclass(frozen=True)
class Domain:
    domain: str
    count: int


@dataclass(frozen=True)
class Sample:
    """`only_ends` and `only_front` say that the rest of a long queue was out of reach."""

    size: int
    unreadable: int
    only_ends: bool
    only_front: bool
    distinct_domains: int
    domains: list[Domain]


@dataclass(frozen=True)
class KeyUse:
    role: str
    key: str
    type: str
    entries: int | None
    bytes: int | None


@dataclass(frozen=True)
class QueueReport:
    spider: str
    queue: int | None
    parked: int
    order: str | None
    order_guessed: bool
    next: list[QueuedRequest]
    sample: Sample
    keys: list[KeyUse]
    keys_guessed: bool


def look_at_queue(fleet: Fleet, spider: str, limit: int, sample_size: int) -> QueueReport:
    crawl = reported_crawl(fleet, spider)
    keys, counts = crawl.keys, crawl.measure()
    uses = _key_uses(fleet, spider, keys)
    if counts.dupefilter_shape.kind == "bloom":
        uses = [
            replace(u, entries=counts.dupefilter) if u.role == "dupefilter" else u for u in uses
        ]
    queue = next(
        (KeySize(use.key, use.type, use.entries) for use in uses if use.role == "queue"),
        KeySize("", "none", None),
    )
    as_reported = keys.queue_order is not None and queue.type in ("none", keys.queue_type)
    order = keys.queue_order if as_reported else _USUAL_ORDER.get(queue.type)
    peek = QueuePeek(fleet.store.client, queue)
    return QueueReport(
        spider=spider,
        queue=queue.entries,
        parked=counts.parked,
        order=order,
        order_guessed=order is not None and not as_reported,
        next=[_request(fleet, entry) for entry in peek.next(limit, order, _REQUEST_BYTES)],
        sample=_sample(peek, sample_size),
        keys=uses,
        keys_guessed=are_guessed(
            fleet.inventory.spider(spider), fleet.store.spiders.infos().get(spider)
        ),
    )


def _key_uses(fleet: Fleet, spider: str, keys: Keys) -> list[KeyUse]:
    """The spider's keys, then those of fleet's that can grow large and exist."""
    client, names = fleet.store.client, fleet.store.names.crawl(spider)
    growing = [key for key in names.for_scripts if key not in (names.state, names.workers)]
    growing += [names.accepted, names.saved_queue, names.saved_dupefilter]
    roles = [*keys_by_part(keys).items(), *(("fleet", key) for key in growing)]
    every = [key for _, key in roles]
    found = zip(roles, size_keys(client, every), memory_of(client, every), strict=True)
    return [
        KeyUse(role, key, size.type, size.entries, memory)
        for (role, key), size, memory in found
        if role != "fleet" or size.type != "none"
    ]


def _request(fleet: Fleet, entry: Entry) -> QueuedRequest:
    fields = read_request(entry.beginning)
    url, meta = _text(fields.get("url")), fields.get("meta")
    priority = _whole(fields.get("priority"))
    if entry.score is not None and math.isfinite(entry.score):
        priority = _whole(-int(entry.score))
    return QueuedRequest(
        url=url and fleet.inventory.redact(url),
        method=_text(fields.get("method")),
        callback=_text(fields.get("callback")),
        priority=priority,
        depth=_whole(meta.get("depth")) if isinstance(meta, dict) else None,
    )


def _sample(peek: QueuePeek, size: int) -> Sample:
    entries = peek.sample(size, _URL_BYTES)
    counts = Counter(filter(None, map(_domain, entries)))
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return Sample(
        size=len(entries),
        unreadable=len(entries) - counts.total(),
        only_ends=peek.reaches_only_ends,
        only_front=peek.reaches_only_front,
        distinct_domains=len(counts),
        domains=[Domain(*pair) for pair in ranked[:TOP_DOMAINS]],
    )


def _domain(entry: Entry) -> str | None:
    try:
        return urlsplit(_text(read_request(entry.beginning).get("url")) or "").hostname
    except ValueError:
        return None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _whole(value: Any) -> int | None:
    return value if type(value) is int and value.bit_length() < 64 else None
