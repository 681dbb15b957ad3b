"""What is in a crawl's queue, and what its keys cost."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.queued_request import read_request, read_url
from fleet.store.crawl.clearing import every_key
from fleet.store.crawl.peek import Entry, QueuePeek, memory_of, size_keys

TOP_DOMAINS = 10
# The URL comes first in a request, and Scrapy drops those over 2,083 characters by default.
URL_BYTES = 4_000


@dataclass(frozen=True)
class QueuedRequest:
    """None is what could not be read."""

    url: str | None
    method: str | None
    callback: str | None
    priority: int | None
    depth: int | None
    is_seed: bool = False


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
    of_parked: bool = False


@dataclass(frozen=True)
class KeyUse:
    role: str
    key: str
    type: str
    entries: int | None
    bytes: int | None


def key_uses(crawl: Crawl) -> list[KeyUse]:
    """The spider's keys, then those of fleet's that can grow large and exist."""
    client, names = crawl.fleet.store.client, crawl.fleet.store.names.crawl(crawl.name)
    growing = [key for key in names.for_scripts if key not in (names.state, names.workers)]
    growing += [names.accepted, names.saved_queue, names.saved_dupefilter, *names.cookies]
    roles = [*every_key(crawl.keys), *(("fleet", key) for key in growing)]
    every = [key for _, key in roles]
    found = zip(roles, size_keys(client, every), memory_of(client, every), strict=True)
    return [
        KeyUse(role, key, size.type, crawl.entries_in(size), memory)
        for (role, key), size, memory in found
        if role != "fleet" or size.type != "none"
    ]


def next_work(
    crawl: Crawl, peek: QueuePeek, order: str | None, count: int, max_bytes: int
) -> list[QueuedRequest]:
    """Among equals, parked work is first, as the rest has yet to be parked behind it."""
    entries = crawl.records.lines.next(count, max_bytes) if crawl.counts.parked else []
    entries += [(entry, False) for entry in peek.next(count, order, max_bytes)]
    entries.sort(key=lambda each: each[0].score or 0)
    return [
        (_describe_seed if is_seed else describe_request)(crawl.fleet, entry)
        for entry, is_seed in entries[:count]
    ]


def _describe_seed(fleet: Context, entry: Entry) -> QueuedRequest:
    url = read_url(entry.beginning, is_seed=True) or entry.beginning.decode(errors="replace")
    return QueuedRequest(fleet.inventory.redact(url), None, None, None, None, is_seed=True)


def describe_request(fleet: Context, entry: Entry) -> QueuedRequest:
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


def sample_domains(peek: QueuePeek, size: int) -> Sample:
    entries = peek.sample(size, URL_BYTES)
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


def parked_domains(crawl: Crawl) -> Sample:
    """Exact, from the sites' counters."""
    lines = crawl.records.lines
    domains = [Domain(*pair) for pair in lines.longest(TOP_DOMAINS).items()]
    domains.sort(key=lambda each: (-each.count, each.domain))
    return Sample(crawl.counts.parked, 0, False, False, lines.count(), domains, of_parked=True)


def _domain(entry: Entry) -> str | None:
    try:
        return urlsplit(_text(read_request(entry.beginning).get("url")) or "").hostname
    except ValueError:
        return None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _whole(value: Any) -> int | None:
    return value if type(value) is int and value.bit_length() < 64 else None
