"""A crawl's recent past: its history as a chart, and its latest items."""

import json
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fleet.context import Context
from fleet.store.crawl.history import TIERS, Bucket, History, StoredItem
from fleet.store.project.jobs import BEAT_SECONDS
from fleet.store.project.spiders import Keys

ITEMS = 5
ITEM_BYTES = 16_000

MAX_POINTS = 180
SHORTEST_SPAN = 60
# Over less time than this, the rate in a point that is still filling is mostly noise.
_SETTLED_SECONDS = 10
_MINUTE = 60
_FIGURES = ("pages", "items", "errors", "failed")

SHOWN_FIELDS = 20
SHOWN_CHARACTERS = 300
# The cut may have split an escape, or a password, which could then not be recognised.
_DROPPED_AT_CUT = 200
_FIELD_NAME = re.compile(r'\s*[{,]\s*"((?:[^"\\]|\\.)*)"\s*:\s*')
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


# The chart


@dataclass(frozen=True)
class ErrorsPerMinute:
    """Errors are rare, so they are taken over a minute or more: from `since` to the point's end."""

    since: int
    logged: float
    failed: float


@dataclass(frozen=True)
class Point:
    """Rates per second from `time` to `until`, and the queue's peak if a worker measured it."""

    time: int
    until: int
    queue: int | None
    pages: float
    items: float
    errors: float
    failed: float
    per_minute: ErrorsPerMinute | None


@dataclass(frozen=True)
class Chart:
    step: int
    points: list[Point]


def chart(history: History, now: float, span: int | None, *, has_ended: bool = False) -> Chart:
    """The chart of a run that has ended stops where its history does."""
    end = now - BEAT_SECONDS  # Not every worker has reported on the time since.
    span = span or _recorded_span(history, now)
    tier = next(tier for tier in TIERS if tier.kept >= span)
    since = now - span
    if has_ended and (recorded := history.buckets(tier, since)):
        since = max(since, recorded[0].start - tier.step)
        end = min(end, recorded[-1].start + tier.step)
        span = max(1, math.ceil(end - since))
    step = tier.step * math.ceil(span / MAX_POINTS / tier.step)
    first = math.ceil(since / step) * step
    buckets = history.buckets(tier, first - _MINUTE)
    if not buckets or buckets[-1].start < first:
        return Chart(step, [])

    def point(start: int) -> Point:
        until = min(start + step, end)
        own = _between(buckets, start, until)
        peak = max((bucket.queue for bucket in own if bucket.queue is not None), default=None)
        rates = {name: _rate(own, name, until - start) for name in _FIGURES}
        since = min(start, int(until - _MINUTE) // tier.step * tier.step)
        errors = _per_minute(buckets, since, until) if since >= now - tier.kept else None
        return Point(start, int(until), peak, per_minute=errors, **rates)

    last = int(end) - min(step, _SETTLED_SECONDS)
    return Chart(step, [point(start) for start in range(first, last + 1, step)])


def _recorded_span(history: History, now: float) -> int:
    fine, coarse = TIERS
    oldest = history.buckets(coarse, now - coarse.kept, limit=1)
    if oldest and now - oldest[0].start < fine.kept:
        oldest = history.buckets(fine, oldest[0].start, limit=1)
    age = math.ceil(now - oldest[0].start) if oldest else 0
    # The margin keeps the oldest bucket in view once points are aligned to their step.
    return min(coarse.kept, max(SHORTEST_SPAN, age + age // 20))


def _between(buckets: list[Bucket], start: float, end: float) -> list[Bucket]:
    first, last = (bisect_left(buckets, time, key=lambda b: b.start) for time in (start, end))
    return buckets[first:last]


def _per_minute(buckets: list[Bucket], since: int, until: float) -> ErrorsPerMinute:
    recent, minutes = _between(buckets, since, until), (until - since) / _MINUTE
    return ErrorsPerMinute(
        since, _rate(recent, "errors", minutes), _rate(recent, "failed", minutes)
    )


def _rate(buckets: list[Bucket], figure: str, period: float) -> float:
    return round(math.fsum(getattr(bucket, figure) for bucket in buckets) / period, 4)


# Items


@dataclass(frozen=True)
class Item:
    """One that is no JSON object has a single field with no name."""

    fields: list[tuple[str, str]]
    size: int
    shortened: bool


def preview(stored: StoredItem, redact: Callable[[str], str]) -> Item:
    """As a few short fields, even if only its beginning was read."""
    text = stored.beginning.decode(errors="replace")
    fields = [(redact(name), redact(value)) for name, value in _fields(text)]
    if is_cut := stored.size > len(stored.beginning):
        name, value = fields[-1]
        fields[-1] = (name, f"{value[:-_DROPPED_AT_CUT]}…")
    shown = [(_shorten(name), _shorten(value)) for name, value in fields[:SHOWN_FIELDS]]
    return Item(shown, stored.size, is_cut or shown != fields)


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """One at a time, as a JSON parser gives nothing of a string that has no end."""
    position, decoder = 0, json.JSONDecoder()
    while field := _FIELD_NAME.match(text, position):
        name = _unescape(field[1])
        try:
            value, position = decoder.raw_decode(text, field.end())
        except (ValueError, RecursionError):
            yield name, _unescape(text[field.end() :].removeprefix('"'))
            return
        yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if not position:
        yield "", _unescape(text)


def _unescape(text: str) -> str:
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def _shorten(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"


# Both


@dataclass(frozen=True)
class Activity:
    chart: Chart
    items: list[Item]


def activity(
    fleet: Context, crawl: str, keys: Keys, span: int | None, *, has_ended: bool = False
) -> Activity:
    """The chart covers `span` seconds, or else all the history there is."""
    store, redact = fleet.store, fleet.inventory.redact
    history = History(store.client, store.names.crawl(crawl), keys)
    return Activity(
        chart(history, store.now(), span, has_ended=has_ended),
        [preview(stored, redact) for stored in history.latest_items(ITEMS, ITEM_BYTES)],
    )
