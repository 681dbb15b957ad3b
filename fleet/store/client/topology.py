"""Which server has a key now: the master that the Sentinels name, or that of a Cluster's shard."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import redis
from redis.crc import key_slot

from ..record import Record

Address = tuple[str, int]

# After a failover the old master accepts writes for a while, so waiting for an error won't do.
_ASK_SENTINELS_EVERY_SECONDS = 1
# A Sentinel that does not answer is skipped for this long, so not every call waits for it.
_SKIP_SECONDS = 10


@dataclass(frozen=True)
class Topology(Record):
    """`sentinels` are URLs, and `nodes` further members of a Cluster to ask first."""

    sentinels: Sequence[str] = ()
    master: str | None = None
    cluster: bool = False
    nodes: Sequence[Address] = ()


SINGLE = Topology()


class NoMasterError(redis.ConnectionError):
    """No Sentinel named a master, or no node serves a slot."""


class Locator(Protocol):
    def locate(self, key: bytes) -> Address: ...

    def masters(self) -> list[Address]: ...

    def invalidate(self) -> None:
        """Drop the cached answer, so that the next call asks the servers again."""


class SentinelLocator:
    def __init__(self, sentinels: Sequence[redis.Redis], name: str) -> None:
        self._skip_until: dict[Any, float] = dict.fromkeys(sentinels, 0)
        self._name = name
        self._master: Address | None = None
        self._epoch = 0
        self._good_until = 0.0
        self._asking = threading.Lock()

    def locate(self, key: bytes) -> Address:
        if self._master is None:
            return self._refresh()
        if time.monotonic() > self._good_until:
            with self._asking:  # One thread asks for all.
                if time.monotonic() > self._good_until:
                    self._refresh()
        return self._master

    def masters(self) -> list[Address]:
        return [self.locate(b"")]

    def invalidate(self) -> None:
        self._good_until = 0

    def _refresh(self) -> Address:
        self._master = self._ask_all()
        self._good_until = time.monotonic() + _ASK_SENTINELS_EVERY_SECONDS
        return self._master

    def _ask_all(self) -> Address:
        """The latest epoch wins, as a Sentinel that was cut off still names the old master."""
        answers, problem = [], None
        for sentinel, skip_until in self._skip_until.items():
            if self._master and time.monotonic() < skip_until:
                continue
            try:
                epoch = sentinel.sentinel_master(self._name)["config-epoch"]
                # Halfway through a failover, only this has the new master.
                host, port = sentinel.execute_command(
                    "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name
                )
                answers.append((int(epoch), (host.decode(), int(port))))
            except redis.RedisError as error:
                self._skip_until[sentinel] = time.monotonic() + _SKIP_SECONDS
                if problem is None or type(error) is not redis.ConnectionError:
                    problem = error
        # Accept an older epoch only if every Sentinel answered, as when they were set up anew.
        if answers and (max(answers)[0] >= self._epoch or len(answers) == len(self._skip_until)):
            self._epoch, master = max(answers)
            return master
        if self._master:  # Without Sentinels there is no failover either.
            return self._master
        raise NoMasterError(f"no Sentinel named the master {self._name}: {problem}")


class ClusterLocator:
    def __init__(self, nodes: Sequence[Address], client_at: Callable[[Address], Any]) -> None:
        self._nodes = list(nodes)
        self._client_at = client_at
        self._ranges: list[tuple[int, int, Address]] = []
        self._is_stale = True

    def locate(self, key: bytes) -> Address:
        slot = key_slot(key)
        for first, last, master in self._current_ranges():
            if first <= slot <= last:
                return master
        self.invalidate()
        raise NoMasterError(f"no node of the Cluster serves slot {slot}")

    def masters(self) -> list[Address]:
        return sorted({master for _, _, master in self._current_ranges()})

    def invalidate(self) -> None:
        self._is_stale = True

    def _current_ranges(self) -> list[tuple[int, int, Address]]:
        if self._is_stale:
            asked, slots = self._ask_any()
            ranges, members = [], []
            for first, last, *servers in slots:
                # A node that does not know its own address gives none.
                shard = [((host or b"").decode() or asked[0], port) for host, port, *_ in servers]
                ranges.append((first, last, shard[0]))
                members += shard
            # The next to be asked is another, in case this one is cut off and out of date.
            others = [node for node in dict.fromkeys([*self._nodes, *members]) if node != asked]
            self._nodes, self._ranges, self._is_stale = [*others, asked], ranges, False
        return self._ranges

    def _ask_any(self) -> tuple[Address, Any]:
        problems: list[redis.RedisError] = []
        for node in self._nodes:
            try:
                return node, self._client_at(node).execute_command("CLUSTER", "SLOTS")
            except (redis.ConnectionError, redis.TimeoutError) as error:
                problems.append(error)
                self._nodes = [*(other for other in self._nodes if other != node), node]
        raise next((p for p in problems if isinstance(p, redis.AuthenticationError)), problems[0])
