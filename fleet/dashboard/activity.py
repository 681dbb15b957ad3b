"""What the dashboard shows beyond a status: a spider's recent past, and the hosts' machines."""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from fleet.context import Context
from fleet.operations.status import Status
from fleet.store.crawl.history import TIERS, Bucket, History, StoredItem
from fleet.store.project.jobs import BEAT_SECONDS
from fleet.store.project.spiders import Keys

FAILURES = 10
ITEMS = 5
ITEM_BYTES = 16_000
SHOWN_FIELDS = 20
SHOWN_CHARACTERS = 300
MAX_POINTS = 180
SHORTEST_SPAN = 60
# Over less time than this, the rate in a point that is still filling is mostly noise.
_SETTLED_SECONDS = 10


@dataclass(frozen=True)
class Point:
    """Rates per second, from `time` on. `queue` is None while no worker ran to measure it."""

    time: int
    queue: int | None
    pages: float
    items: float
    errors: float
    failed: float


@dataclass(frozen=True)
class Chart:
    step: int
    points: list[Point]


@dataclass(frozen=True)
class RecentFailure:
    url: str
    reason: str
    detail: str
    host: str
    time: float


@dataclass(frozen=True)
class Item:
    """One that is too large to read, or is no JSON object, has a single field with no name."""

    fields: list[tuple[str, str]]
    size: int
    shortened: bool


@dataclass(frozen=True)
class Activity:
    chart: Chart
    failures: list[RecentFailure]
    items: list[Item]


def activity(fleet: Context, spider: str, keys: Keys, span: int | None) -> Activity:
    """The chart covers `span` seconds, or else all the history there is."""
    store, redact = fleet.store, fleet.inventory.redact
    history = History(store.client, store.names.crawl(spider), keys)
    return Activity(
        chart(history, store.now(), span),
        [
            RecentFailure(redact(f.url), redact(f.reason), redact(f.detail), f.host, f.time)
            for f in history.latest_failures(FAILURES)
        ],
        [_item(stored, redact) for stored in history.latest_items(ITEMS, ITEM_BYTES)],
    )


def machines(status: Status) -> dict[str, dict[str, float | None]]:
    """Scrapyd tells nothing of its machine, so only hosts with a live worker are here."""
    return {
        worker.host: worker.heartbeat.machine
        for spider in status.spiders
        for worker in spider.by_worker
        if worker.host and worker.heartbeat and worker.state != "silent"
    }


def chart(history: History, now: float, span: int | None) -> Chart:
    end = now - BEAT_SECONDS  # Not every worker has reported on the time since.
    span = span or _recorded_span(history, now)
    tier = next(tier for tier in TIERS if tier.kept >= span)
    step = tier.step * math.ceil(span / MAX_POINTS / tier.step)
    first = math.ceil((now - span) / step) * step
    groups: dict[int, list[Bucket]] = defaultdict(list)
    for bucket in history.buckets(tier, first):
        groups[bucket.start // step * step].append(bucket)
    if not groups:
        return Chart(step, [])
    starts = range(first, int(end) - min(step, _SETTLED_SECONDS) + 1, step)
    return Chart(step, [_point(start, min(step, end - start), groups[start]) for start in starts])


def _recorded_span(history: History, now: float) -> int:
    fine, coarse = TIERS
    oldest = history.buckets(coarse, now - coarse.kept, limit=1)
    if oldest and now - oldest[0].start < fine.kept:
        oldest = history.buckets(fine, oldest[0].start, limit=1)
    age = math.ceil(now - oldest[0].start) if oldest else 0
    # The margin keeps the oldest bucket in view once points are aligned to their step.
    return min(coarse.kept, max(SHORTEST_SPAN, age + age // 20))


def _point(start: int, seconds: float, buckets: list[Bucket]) -> Point:
    depths = [bucket.queue for bucket in buckets if bucket.queue is not None]
    rates = {
        name: round(sum(getattr(bucket, name) for bucket in buckets) / seconds, 4)
        for name in ("pages", "items", "errors", "failed")
    }
    return Point(start, max(depths, default=None), **rates)


def _item(stored: StoredItem, redact: Callable[[str], str]) -> Item:
    text = stored.beginning.decode(errors="replace")
    fields = [(redact(name), redact(value)) for name, value in _fields(text)]
    shown = [(_cut(name), _cut(value)) for name, value in fields[:SHOWN_FIELDS]]
    return Item(shown, stored.size, shown != fields or stored.size > len(stored.beginning))


def _fields(text: str) -> list[tuple[str, str]]:
    try:
        return [
            (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for name, value in json.loads(text).items()
        ]
    except (ValueError, AttributeError, RecursionError):
        return [("", text)]


def _cut(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"
