"""Which of the pages that workers gave to storage were committed with their request.

Each writer numbers its pages, and a page's index entry here is one bit. A page whose bit is set and
which storage lacks was not kept. One that storage has without its bit is ignored.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from redis import Redis

from ..client import scripts
from ..names import CrawlNames, Names

# The setting by which `keep_pages` reaches the workers: for how many runs, where 0 is none.
# --keep-pages gives ALL_PAGES, which leaves the number to the inventory.
KEEP_PAGES, ALL_PAGES = "FLEET_KEEP_PAGES", "all"
# Why a page is a *sample*, which is kept with nothing set.
Sample = Literal["failed", "lacking", "empty"]
SAMPLES: tuple[Sample, ...] = get_args(Sample)
# Of the crawl's state, in the order in which sync.lua reads them too.
_FIELDS = ("keeping", "run", *(f"sampled:{kind}" for kind in SAMPLES))


@dataclass(frozen=True)
class Keeping:
    """The `run` that a crawl's pages now belong to, the fields that are `checked` in its items,
    and how many samples it has."""

    run: str | None = None
    checked: tuple[str, ...] = ()
    sampled: dict[Sample, int] = field(default_factory=dict)

    @classmethod
    def from_reply(cls, reply: Any) -> Keeping:
        told, attached, *counts = reply
        # A lasting crawl that an earlier fleet has started was told nothing.
        run, *checked = json.loads(told) if told else [attached and attached.decode()]
        sampled = {kind: int(n or 0) for kind, n in zip(SAMPLES, counts, strict=True)}
        return cls(run, tuple(checked), sampled)


def keeps_all(settings: Any) -> bool:
    return str(settings.get(KEEP_PAGES) or 0) != "0"


class Ledger:
    def __init__(self, client: Redis, names: CrawlNames) -> None:
        self._client: Any = client
        self._names = names

    def keeping(self) -> Keeping:
        return Keeping.from_reply(self._client.hmget(self._names.state, _FIELDS))

    def keep_for(self, run: str, checked: Collection[str], *, is_new: bool) -> None:
        self._client.hset(self._names.state, "keeping", json.dumps([run, *checked]))
        if is_new:
            self._client.hdel(self._names.state, *_FIELDS[2:])

    def committed(self, run: str) -> dict[str, bytes]:
        """Each writer's bits."""
        key = self._names.kept(run)
        return {name: self._client.get(f"{key}:{name}") or b"" for name in self.writers(run)}

    def writers(self, run: str) -> list[str]:
        return sorted(name.decode() for name in self._client.smembers(self._names.kept(run)))

    def forget(self, run: str, writers: Collection[str]) -> None:
        if writers:
            key = self._names.kept(run)
            self._client.unlink(*(f"{key}:{name}" for name in writers))
            self._client.srem(key, *writers)


class Loans:
    """The segments from which a crawl's pages have their bodies, though an earlier run wrote them.

    A segment goes with the last run that has or borrows it. Whichever lets go of it does so before
    it looks for the others, so two that are deleted at once can't both leave it.
    """

    def __init__(self, client: Redis, names: Names, crawl: str) -> None:
        self._client: Any = client
        self._all, self._own, self._crawl = names.loans, names.crawl(crawl).borrowed, crawl

    def borrow(self, segments: Collection[str]) -> None:
        if segments:
            self._client.sadd(self._own, *segments)
            self._client.zadd(self._all, dict.fromkeys(map(self._loan, segments), 0))

    def borrowed(self) -> list[str]:
        return sorted(segment.decode() for segment in self._client.smembers(self._own))

    def give_back(self) -> list[str]:
        """Returns the segments, until they are forgotten."""
        if segments := self.borrowed():
            self._client.zrem(self._all, *map(self._loan, segments))
        return segments

    def forget(self) -> None:
        self._client.unlink(self._own)

    def unborrowed(self, segments: Sequence[str]) -> list[str]:
        with self._client.pipeline(transaction=False) as calls:
            for segment in segments:
                calls.zlexcount(self._all, f"[{segment} ", f"({segment}!")
            return [each for each, n in zip(segments, calls.execute(), strict=True) if not n]

    def _loan(self, segment: str) -> str:
        return f"{segment} {self._crawl}"


class Turns:
    """So that in a replay, each page of a repeated request is given out once, among all workers."""

    def __init__(self, client: Redis, names: CrawlNames) -> None:
        self._client: Any = client
        self._key = names.turns

    def take(self, page_id: str, turn: str, taker: str) -> bool:
        """Safe to repeat, if no other request has this `taker`."""
        return bool(
            scripts.run(self._client, "queue/take_turn", [self._key], [page_id, turn, taker])
        )

    def taken_in(self, turn: str) -> str | None:
        """A request is made again after a crash, or by `retry`, and must get the same page."""
        page_id = self._client.hget(self._key, turn)
        return page_id.decode() if page_id else None
