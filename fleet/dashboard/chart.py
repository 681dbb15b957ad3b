"""A crawl's history as the points of a chart."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from fleet.store.crawl.history import TIERS, Bucket, History
from fleet.store.project.jobs import BEAT_SECONDS

MAX_POINTS = 180
SHORTEST_SPAN = 60
# Over less time than this, the rate in a point that is still filling is mostly noise.
_SETTLED_SECONDS = 10
_MINUTE = 60
_FIGURES = ("pages", "items", "errors", "failed")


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
