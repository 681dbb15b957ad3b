"""What is kept of like runs for later ones to go by. It outlives the runs that are pruned."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from redis import Redis

from ..client import scripts
from ..names import Names
from ..record import Record
from .trust import DISTRUST_SECONDS

# Longer than a year, for a run that is made once a year.
KEPT_SECONDS = 400 * 86_400


@dataclass(frozen=True)
class Baseline(Record):
    """A good run, which later ones with the same spider and arguments are compared with.

    It has a `page_limit` if it ended there. `at` is its run's `as_of`.
    """

    id: str
    items: int | None
    fields: dict[str, float] = field(default_factory=dict)
    page_limit: int | None = None
    seeded_from: str = ""
    at: float = 0


@dataclass(frozen=True)
class GoodRuns(Record):
    """Like runs, latest first, and the largest share of failed pages that was ever accepted."""

    latest: list[Baseline] = field(default_factory=list)
    accepted_failed: float = 0

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> GoodRuns:
        latest = list(map(Baseline.from_fields, values["latest"]))
        return super().from_fields(values | {"latest": latest})

    def until(self, moment: float) -> GoodRuns:
        return replace(self, latest=[each for each in self.latest if each.at <= moment])


class Series:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def baseline(self, like: str) -> Baseline | None:
        stored: Any = self._client.get(self._names.baseline(like))
        return Baseline.load(stored) if stored else None

    def save_baseline(self, like: str, baseline: Baseline) -> None:
        self._keep(self._names.baseline(like), baseline.dump())

    def good_runs(self, like: str) -> GoodRuns:
        """An earlier fleet stores only the baseline."""
        stored: Any = self._client.get(self._names.good_runs(like))
        good, last = GoodRuns.load(stored) if stored else GoodRuns(), self.baseline(like)
        if last and all(each.id != last.id for each in good.latest):
            return replace(good, latest=[last, *good.latest])
        return good

    def save_good_runs(self, like: str, good: GoodRuns) -> None:
        self._keep(self._names.good_runs(like), good.dump())

    def progress(self, series: str) -> tuple[float | None, float | None]:
        """When its last success was made, and its first run."""
        times: Any = self._client.zmscore(self._names.progress, [series, f"{series} first"])
        return times[0], times[1]

    def note_success(self, series: str, at: float) -> None:
        """An earlier time than it has changes nothing."""
        self._client.zremrangebyscore(self._names.progress, 0, at - KEPT_SECONDS)
        self._client.zadd(self._names.progress, {series: at}, gt=True)

    def note_first_run(self, series: str, at: float) -> None:
        self._client.zadd(self._names.progress, {f"{series} first": at}, nx=True)

    def empty_since(self, series: str) -> float | None:
        """When its last good run with items ended, or else when its first good one began."""
        stored: Any = self._client.get(self._names.empty_since(series))
        return float(stored) if stored else None

    def save_empty_since(self, series: str, moment: float) -> None:
        self._keep(self._names.empty_since(series), repr(moment))

    def distrusted(self, spider: str, now: float) -> list[str]:
        """The sites that have lately called a changed page unchanged."""
        key, since = self._names.distrusted(spider), now - DISTRUST_SECONDS
        sites: Any = self._client.zrangebyscore(key, since, "+inf")
        return [site.decode() for site in sites]

    def distrust(self, spider: str, sites: Iterable[str], now: float) -> None:
        self._client.zadd(key := self._names.distrusted(spider), dict.fromkeys(sites, now))
        self._client.zremrangebyscore(key, 0, now - DISTRUST_SECONDS)
        scripts.expire_later(self._client, self._names.expiries, key, DISTRUST_SECONDS)

    def _keep(self, key: str, value: str) -> None:
        """For later runs to go by."""
        self._client.set(key, value)
        scripts.expire_later(self._client, self._names.expiries, key, KEPT_SECONDS)
