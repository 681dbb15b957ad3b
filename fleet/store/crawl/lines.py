"""The line of work that each site has, and each site's counters. See lua/shared/parking.lua."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

from .frontier import Entry, size_keys
from .script import CrawlScript

Sort = Literal["queued", "pages", "failed"]
# As in results.lua.
_RATE_BUCKET_SECONDS = 10
_PER_CALL = 500
# Lines may be uneven, so a listing reads more of each than its even share, up to this in all.
_LISTED_READS = 2000


class SiteCounts(NamedTuple):
    """`held_for` is the seconds left of a hold for every worker, or 0 while only probes pass."""

    site: str
    queued: int
    pages: int
    failed: int
    pages_per_second: float
    held_for: float | None


class Hold(NamedTuple):
    """`host` is empty if it is for every worker."""

    site: str
    host: str
    seconds_left: float


class Parked(NamedTuple):
    line: str
    entry: bytes
    is_seed: bool
    payload: bytes


class Lines:
    """Every call is short, however many sites and requests there are."""

    def __init__(self, script: CrawlScript) -> None:
        self._script = script
        self._client: Any = script.client
        self._names = script.names

    def top(
        self, sort: Sort, limit: int, now: float, unsorted: Mapping[str, int] | None = None
    ) -> list[SiteCounts]:
        """The sites with the most of `sort`, and then those with none of it. `unsorted` is each
        site's share of `count_unsorted`."""
        names = self._names
        queued_key, only_site, _ = self._where_queued_is_counted()
        more = Counter(unsorted)
        keys = {"queued": queued_key, "pages": names.site_pages, "failed": names.site_failed}
        sites = dict.fromkeys(only_site)
        for key in (keys[sort], *(key for name, key in keys.items() if name != sort)):
            for first in range(0, limit, _PER_CALL):
                page = self._client.zrevrange(key, first, min(first + _PER_CALL, limit) - 1)
                sites |= dict.fromkeys(site.decode() for site in page)
                if len(page) < _PER_CALL:
                    break
            if len(sites) >= limit + len(only_site):
                break
        sites |= dict.fromkeys(site for site, _ in more.most_common(limit))
        rows = [
            row._replace(queued=only_site.get(row.site, row.queued) + more[row.site])
            for batch in _batches(iter(sites))
            for row in self._counts(batch, list(keys.values()), now)
        ]
        return sorted(rows, key=lambda row: (-getattr(row, sort), row.site))[:limit]

    def count_unsorted(self) -> int:
        """The seeds and requests that no worker has looked at, and so are in no site's count."""
        return self._where_queued_is_counted()[2]

    def count(self) -> int:
        """How many sites have parked work."""
        return int(self._client.zcard(self._names.site_queued))

    def longest(self, count: int) -> dict[str, int]:
        """The sites with the most parked work, and how much each has."""
        found = self._client.zrevrange(self._names.site_queued, 0, count - 1, withscores=True)
        return {site.decode(): int(size) for site, size in found}

    def held(self, now: float, limit: int) -> tuple[int, list[Hold]]:
        """How many holds have time left, and those that have the most."""
        key, since = self._names.pauses, f"({now * 1000}"
        ends = self._client.zrevrangebyscore(key, "+inf", since, 0, limit, withscores=True)
        named = [(name.decode().partition("@"), end / 1000 - now) for name, end in ends]
        holds = [Hold(site, host, left) for (site, _, host), left in named]
        return self._client.zcount(key, since, "+inf"), holds

    def next(self, count: int, max_bytes: int) -> list[tuple[Entry, bool]]:
        """The heads of the lines, by priority and then in turn, and whether each is a seed."""
        first = self._client.zrange(self._names.parked_sites, 0, count)
        lines = [line.decode() for line in first[:count]]
        turns: Counter[str] = Counter()
        ranked = []
        for batch in self._read(lines, each=min(count, _LISTED_READS // max(len(lines), 1))):
            for parked, score in batch:
                turns[parked.line] += 1
                ranked.append(
                    (score, turns[parked.line], parked.payload[:max_bytes], parked.is_seed)
                )
        ranked.sort(key=lambda entry: entry[:2])
        has_scores = self._script.keys.queue_order == "priority"
        return [
            (Entry(start, score if has_scores else None), is_seed)
            for score, _, start, is_seed in ranked[:count]
        ]

    def scan(self, wanted: Callable[[str], bool] = lambda site: True) -> Iterator[list[Parked]]:
        """The work of the wanted sites. It can miss some of a line that workers are taking from.
        The caller may `remove` entries of a batch before it asks for the next."""
        lines = (line for line in self._every_line() if wanted(line.partition(" ")[0]))
        for some in _batches(lines):
            for batch in self._read(some):
                yield [parked for parked, _ in batch]

    def remove(self, batch: Sequence[Parked]) -> int:
        """Returns how many of them were still parked."""
        arguments = [part for parked in batch for part in (parked.line, parked.entry)]
        return int(self._script.run("crawl/remove_parked", arguments)) if batch else 0

    def use(self) -> None:
        """Have workers sort the shared queue into lines, even if it has only one site."""
        self._client.hset(self._names.state, "uses_lines", 1)
        self._client.hdel(self._names.state, "only_site")

    def reconsider(self) -> None:
        """Have workers look at each waiting line again, as its limit may have been raised."""
        for lines in _batches(self._every_line()):
            self._client.zadd(self._names.parked_sites, dict.fromkeys(lines, 0), xx=True, lt=True)

    def return_some(self) -> bool:
        """Once no worker is left, put parked work where plain Scrapy-Redis would find it.
        Returns False when there is nothing more to do."""
        return bool(self._script.run("crawl/return_parked"))

    def drop(self) -> None:
        names = self._names
        while lines := self._client.zrange(names.parked_sites, 0, _PER_CALL):
            self._client.unlink(*(names.parked(line.decode()) for line in lines))
            self._client.zrem(names.parked_sites, *lines)

    def _every_line(self) -> Iterator[str]:
        found = self._client.zscan_iter(self._names.parked_sites, count=_PER_CALL)
        return (line.decode() for line, _ in found)

    def _read(self, lines: list[str], each: int = -1) -> Iterator[list[tuple[Parked, float]]]:
        skip = 0
        while lines:
            done, found = self._script.run(
                "crawl/read_lines", lines=lines, skip=skip, most=_PER_CALL, each=each
            )
            batch = [
                (Parked(lines[n], entry, " s" in lines[n], entry.partition(b"|")[2]), float(score))
                for n, entry, score in found
            ]
            lines, skip = lines[done:], 0 if done else skip
            yield batch
            if unfinished := [parked.entry for parked, _ in batch if [parked.line] == lines[:1]]:
                scores = self._client.zmscore(self._names.parked(lines[0]), unfinished)
                skip += sum(score is not None for score in scores)

    def _where_queued_is_counted(self) -> tuple[str, dict[str, int], int]:
        """A key of counts; the count of the one site whose line is the shared queue, if any; and
        how much work neither of them counts."""
        names, keys = self._names, self._script.keys
        only_site, uses_lines = self._client.hmget(names.state, ["only_site", "uses_lines"])
        intake = [key for key in (*keys.starts, keys.queue) if key]
        waiting = (
            sum(size.entries or 0 for size in size_keys(self._client, intake)) if intake else 0
        )
        if only_site:
            return names.site_queued, {only_site.decode(): waiting} if waiting else {}, 0
        if waiting and not uses_lines and self._client.exists(names.site_returned):
            return names.site_returned, {}, 0
        return names.site_queued, {}, waiting

    def _counts(self, sites: list[str], keys: list[str], now: float) -> Iterator[SiteCounts]:
        names = self._names
        bucket, into_it = divmod(now, _RATE_BUCKET_SECONDS)
        keys = [*keys, *(names.site_rate(int(bucket) - ago) for ago in (0, 1)), names.pauses]
        columns = [self._client.zmscore(key, sites) for key in keys]
        probing = self._client.hmget(names.probes, sites)
        for site, probe, *scores in zip(sites, probing, *columns, strict=True):
            queued, pages, failed, latest, earlier, ends = (int(score or 0) for score in scores)
            # The last 10 s, as if the earlier bucket's pages had come evenly.
            recent = latest + earlier * (1 - into_it / _RATE_BUCKET_SECONDS)
            left = max(ends / 1000 - now, 0.0)
            held_for = left if left or probe else None
            yield SiteCounts(site, queued, pages, failed, recent / _RATE_BUCKET_SECONDS, held_for)


def _batches(names: Iterator[str]) -> Iterator[list[str]]:
    while batch := list(islice(names, _PER_CALL)):
        yield batch
