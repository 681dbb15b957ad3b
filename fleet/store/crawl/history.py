"""What workers report of a crawl, in bounded space: its rates over time, its latest results,
Scrapy's stats, and which pipelines are open."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from redis import Redis

from ..client import scripts
from ..names import CrawlNames
from ..project.jobs import KEPT_SECONDS, Heartbeat
from ..project.spiders import Keys
from .failures import Failure
from .script import CrawlScript

# After this long without a heartbeat, how much work was left before says nothing of the pace.
MAX_BACKLOG_GAP_SECONDS = 10
_OPEN_PIPELINES = "open_pipelines:"


class Tier(NamedTuple):
    """Buckets of `step` seconds, each kept for `kept` seconds."""

    step: int
    kept: int


# The fine tier is what lets a crawl that began a moment ago draw a chart.
TIERS = (Tier(2, 15 * 60), Tier(60, 24 * 3600))


class Bucket(NamedTuple):
    """What all workers did from `start` on. Work that straddles two buckets is split."""

    start: int
    queue: int | None
    pages: float
    items: float
    errors: float
    failed: float


class Backlog(NamedTuple):
    """How many seeds and requests were `left` at a time, with those in flight."""

    time: float
    left: int


def backlog_in(stored: bytes | None) -> list[Backlog]:
    """Read what lua/crawl/record_backlog.lua wrote. The oldest comes first."""
    return [Backlog(ms / 1000, left) for ms, left in json.loads(stored or "[]")]


class WorkerTotals(NamedTuple):
    """What the workers without leases have counted. The only `failed` pages that they know of are
    those whose callback or pipeline raised. `pages_ok` goes by the status alone."""

    pages: int
    items: int
    errors: int
    failed: int
    pages_ok: int

    @property
    def have_succeeded(self) -> bool:
        """Items alone can show it, as a spider may handle any status, or fetch nothing."""
        return self.pages_ok > self.failed or (self.items > 0 and not self.failed)

    def since(self, earlier: "WorkerTotals") -> "WorkerTotals":
        return WorkerTotals(*(now - then for now, then in zip(self, earlier, strict=True)))


class StoredItem(NamedTuple):
    beginning: bytes
    size: int


class History:
    def __init__(self, client: Redis, names: CrawlNames, keys: Keys) -> None:
        self._client = client
        self._names = names
        self._keys = keys

    def record(self, job_id: str, report: Heartbeat) -> None:
        """Add what is new in a heartbeat that has been stored. Safe to repeat."""
        keys = [
            self._names.job_prefix + job_id,
            self._keys.queue or "",
            self._names.state,
            self._names.expiries,
            *map(self._key, TIERS),
        ]
        totals = [report.pages, report.items, report.errors, report.failed]
        counters = []
        if not report.leases:  # Nothing else counts this worker's pages for the crawl.
            totals.append(report.pages_ok)
            counters = [f"by_workers:{name}" for name in WorkerTotals._fields]
        started_ms = int(report.started_at * 1000)
        process = f"recorded:{report.pid}:{started_ms}"  # Two processes can share a job id.
        arguments = [process, started_ms, json.dumps(totals), json.dumps(TIERS)]
        arguments += [int(bool(self._keys.queue)), KEPT_SECONDS if self._names.copies_jobs else 0]
        arguments.append(json.dumps(counters))
        scripts.run(self._client, "crawl/record_history", keys, arguments)
        if report.phase == "running":
            script = CrawlScript(self._client, self._names, self._keys)
            script.run("crawl/record_backlog", max_gap_ms=MAX_BACKLOG_GAP_SECONDS * 1000)

    def buckets(self, tier: Tier, since: float, limit: int = -1) -> list[Bucket]:
        """The oldest first. There are none for a time at which no worker ran."""
        stored: Any = self._client.zrangebyscore(self._key(tier), since, "+inf", 0, limit)
        return [
            Bucket(start, None if queue is False else queue, *sums[:4])
            for start, queue, *sums in map(json.loads, stored)
        ]

    def latest_items(self, count: int, max_bytes: int) -> list[StoredItem]:
        if self._keys.items is None:
            return []
        found = scripts.run(
            self._client, "items/latest_items", [self._keys.items], [count, max_bytes]
        )
        return [StoredItem(*item) for item in found]

    def latest_failures(self, count: int) -> list[Failure]:
        """Those noted as recent, topped up from one page of the rest. The latest first."""
        client: Any = self._client
        names = self._names
        _, stored = client.hscan(names.failures, count=count)
        if ids := (client.hget(names.state, "recent_failures") or b"").split():
            stored.update(zip(ids, client.hmget(names.failures, ids), strict=True))
        failures = [Failure.load(data) for data in stored.values() if data]
        return sorted(failures, key=lambda failure: -failure.time)[:count]

    def _key(self, tier: Tier) -> str:
        return self._names.history(tier.step)


class Stats:
    """Scrapy's stats, as each of the workers last reported them."""

    def __init__(self, client: Redis, names: CrawlNames) -> None:
        self._client = client
        self._key = names.stats

    def save(self, job: str, stats: Mapping[str, Any]) -> None:
        self._client.hset(self._key, job, json.dumps(stats, default=str))

    def clear(self) -> None:
        self._client.unlink(self._key)

    def by_job(self) -> dict[str, dict[str, Any]]:
        stored: Any = self._client.hgetall(self._key)
        return {job.decode(): json.loads(stats) for job, stats in stored.items()}


class OpenPipelines:
    """Which workers have pipelines open that may hold rows. One that dies stays on record."""

    def __init__(self, client: Redis, names: CrawlNames) -> None:
        self._client, self._state = client, names.state

    def add(self, job_id: str, now: float) -> None:
        self._client.hset(self._state, _OPEN_PIPELINES + job_id, now)

    def remove(self, job_id: str) -> None:
        self._client.hdel(self._state, _OPEN_PIPELINES + job_id)


def opening_times(state: Mapping[bytes, bytes]) -> dict[str, float]:
    """By job, from the fields of the crawl's state."""
    prefix = _OPEN_PIPELINES.encode()
    return {
        name.removeprefix(prefix).decode(): float(time)
        for name, time in state.items()
        if name.startswith(prefix)
    }
