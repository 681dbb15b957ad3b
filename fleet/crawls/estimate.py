"""How long a crawl has left, going by how fast its remaining work has shrunk in the last minute."""

from collections.abc import Sequence
from itertools import pairwise

from fleet.crawls.crawl import Crawl
from fleet.store.crawl.history import MAX_BACKLOG_GAP_SECONDS, Backlog

_MIN_SECONDS = 3
# It has stopped shrinking after this long without a drop, unless it was always this slow.
_STANDSTILL_SECONDS, _STANDSTILL_REQUESTS = 5, 3


def time_left(crawl: Crawl) -> int | None:
    counts = crawl.counts
    is_moving = crawl.workers and counts.remaining and not counts.at_limit
    return seconds_left(counts.backlog, crawl.snapshot.now) if is_moving else None


def seconds_left(samples: Sequence[Backlog], now: float) -> int | None:
    """None unless the work has shrunk steadily since it was at its largest."""
    if not samples or now - samples[-1].time > MAX_BACKLOG_GAP_SECONDS:
        return None
    peak, last = max(samples, key=lambda sample: (sample.left, sample.time)), samples[-1]
    since = [sample for sample in samples if sample.time >= peak.time]
    if len(since) < 3 or last.time - peak.time < _MIN_SECONDS:
        return None
    # The slower half counts, so that one sudden drop, as by `fleet exclude`, is not a trend.
    middle = since[len(since) // 2]
    rate = min(_rate(peak, middle), _rate(middle, last))
    noise = max(later.left - earlier.left for earlier, later in pairwise(since))
    if rate <= 0 or peak.left - last.left <= 2 * max(noise, 1):
        return None
    lately = max(_STANDSTILL_SECONDS, _STANDSTILL_REQUESTS / rate)
    recent = next(sample for sample in since if sample.time >= last.time - lately)
    return max(1, round(last.left / rate)) if recent.left > last.left else None


def describe(seconds: int) -> str:
    """Rounded, as befits an estimate."""
    units = (("days", 86400), ("h", 3600), ("min", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"about {round(seconds / size):,} {name}"


def _rate(earlier: Backlog, later: Backlog) -> float:
    return (earlier.left - later.left) / (later.time - earlier.time)
