"""The files that a crawl has downloaded and that are yet to be delivered, and their parcels.

Each folder on a host has a sorted set of paths. A path's score is 0 while it waits, the end of a
lease while a sender has it, and `_SENT` once it is in storage. It is removed when it has arrived.
So any process on that host can send it, and a file that did not arrive is always on record.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

from redis import Redis

from .client import scripts
from .lock import Lock
from .names import CrawlNames
from .record import Record

LEASE_SECONDS = 15
_SENT = 2**52
_BATCH = 500
_NAMED_FOLDERS = 3


@dataclass(frozen=True)
class Folder(Record):
    """A local FILES_STORE or IMAGES_STORE on one host. Its files arrive under `name`.

    `root` is relative to the working folder if it is in there, as it then moves with each release.
    `shown` is its whole path.
    """

    host: str
    name: str
    root: str
    shown: str

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(repr((self.host, self.name, self.root)).encode()).hexdigest()[:12]


class Backlog(NamedTuple):
    folder: Folder
    unsent: int
    sent: int


@dataclass(frozen=True)
class FilesLeft(Record):
    """The downloaded files that have not been delivered.

    `on_hosts` counts them by `host:/folder`, and some may be `in_storage` too. `why` is the last
    thing that kept one from arriving.
    """

    count: int
    on_hosts: dict[str, int]
    in_storage: int = 0
    why: str = ""

    @property
    def where(self) -> str:
        places = [f"{place} ({count:,})" for place, count in self.on_hosts.items()]
        more = f" and {len(places) - _NAMED_FOLDERS:,} more" * (len(places) > _NAMED_FOLDERS)
        stored = f", and {self.in_storage:,} of them in storage too" * bool(self.in_storage)
        return f"They are in {', '.join(places[:_NAMED_FOLDERS])}{more}{stored}."

    @property
    def sentence(self) -> str:
        return f"{self.count:,} file(s) did not arrive. {self.where} {self.why}".rstrip()


class Piece(NamedTuple):
    """Some of a file. A parcel, which is one blob in storage, has one or more."""

    folder: str
    path: str
    offset: int
    is_last: bool
    data: bytes

    def packed(self) -> bytes:
        return json.dumps([*self[:-1], len(self.data)]).encode() + b"\n" + self.data

    @classmethod
    def all_in(cls, parcel: bytes) -> Iterator[Piece]:
        at = 0
        while at < len(parcel):
            start = parcel.index(b"\n", at) + 1
            folder, path, offset, is_last, size = json.loads(parcel[at:start])
            at = start + size
            yield cls(folder, path, offset, is_last, parcel[start:at])


def parcels_of(crawl: str) -> str:
    """How their names in storage begin. A sender's id and a number follow."""
    return f"files/{quote(crawl, safe='@')}/"


class Files:
    def __init__(self, client: Redis, names: CrawlNames) -> None:
        self._client: Any = client
        self._prefix = names.prefix
        self._folders, self._senders = names.prefix + "folders", names.prefix + "file-senders"

    def lock(self, holder: str = "") -> Lock:
        """For whoever collects them."""
        return Lock(self._client, self._prefix + "files-lock", holder)

    def add(self, folder: Folder, paths: Collection[str]) -> None:
        if paths:
            self._client.hset(self._folders, folder.id, folder.dump())
            self._client.zadd(self._of(folder), dict.fromkeys(map(os.fsencode, paths), 0))

    def forget(self, folder: Folder, paths: Collection[str]) -> None:
        """Those that the project has moved or removed."""
        if paths:
            self._client.zrem(self._of(folder), *map(os.fsencode, paths))

    def folders(self) -> dict[str, Folder]:
        return Folder.load_all(self._client.hgetall(self._folders))

    def backlogs(self) -> list[Backlog]:
        """Of the folders that have any."""
        found = []
        for folder in self.folders().values():
            # In this order, a file that is being sent is never missed.
            unsent = self._client.zcount(self._of(folder), 0, _SENT - 1)
            found.append(
                Backlog(folder, unsent, self._client.zcount(self._of(folder), _SENT, _SENT))
            )
        return [each for each in found if each.unsent or each.sent]

    def left(self, why: str = "") -> FilesLeft | None:
        on_hosts, backlogs = Counter[str](), self.backlogs()
        for folder, unsent, sent in backlogs:
            on_hosts[f"{folder.host}:{folder.shown}"] += unsent + sent
        if not backlogs:
            return None
        in_storage = 0 if why else sum(each.sent for each in backlogs)
        return FilesLeft(on_hosts.total(), dict(sorted(on_hosts.items())), in_storage, why)

    def take(self, folder: Folder, most: int, held: Sequence[str] = ()) -> list[str]:
        """It also renews the leases on those that are `held`."""
        keys, args = [self._of(folder), self._senders], [folder.host, LEASE_SECONDS * 1000, most]
        taken = scripts.run(
            self._client, "crawl/take_files", keys, [*args, *map(os.fsencode, held)]
        )
        return list(map(os.fsdecode, taken))

    def mark_sent(self, folder: Folder, paths: Sequence[str]) -> None:
        self._settle(folder, _SENT, paths)

    def release(self, folder: Folder, paths: Sequence[str]) -> None:
        self._settle(folder, 0, paths)

    def remove(self, folder: Folder, paths: Sequence[str]) -> None:
        self._settle(folder, "", paths)

    def send_again(self, folder: Folder) -> None:
        while sent := self._client.zrangebyscore(self._of(folder), _SENT, _SENT, 0, _BATCH):
            self._client.zadd(self._of(folder), dict.fromkeys(sent, 0))

    def hosts_with_senders(self, now: float) -> set[str]:
        hosts = self._client.zrangebyscore(self._senders, now * 1000, "+inf")
        return {host.decode() for host in hosts}

    def note_sender_left(self, host: str) -> None:
        self._client.zrem(self._senders, host)

    def delete(self) -> None:
        if folders := self.folders().values():
            self._client.unlink(*map(self._of, folders), self._senders, self._folders)

    def _settle(self, folder: Folder, score: int | str, paths: Sequence[str]) -> None:
        for start in range(0, len(paths), _BATCH):
            some = map(os.fsencode, paths[start : start + _BATCH])
            scripts.run(self._client, "crawl/settle_files", [self._of(folder)], [score, *some])

    def _of(self, folder: Folder) -> str:
        return f"{self._prefix}files:{folder.id}"
