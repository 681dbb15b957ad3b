"""Storage's part in Redis: the index of all blobs, and the bytes of those that Redis holds.

The index is here whatever the backend. So limits hold among workers, a name never becomes a path,
and environments that share a bucket know only their own blobs.
"""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from redis import Redis, ResponseError

from ..client import scripts
from ..client.routing import RoutedRedis
from ..names import Names

# The place of the blobs that Redis holds. Any other is a URL.
REDIS = "redis"
# With its header, a value just fits an allocation of 256 KiB. lua/shared/blobs.lua has it too.
_CHUNK = 262_080
_WRITE_MS = 600_000
_BATCH = 200


class Blob(NamedTuple):
    id: str
    size: int
    place: str

    @classmethod
    def new(cls, size: int, place: str) -> Blob:
        return cls(secrets.token_hex(12), size, place)

    @classmethod
    def parse(cls, entry: bytes) -> Blob:
        blob_id, size, place = entry.decode().split(" ", 2)
        return cls(blob_id, int(size), place)

    @property
    def entry(self) -> str:
        return f"{self.id} {self.size} {self.place}"


class Blobs:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client: Any = client
        self._base = names.storage

    def reserve(self, blob: Blob, limit: int, share: float) -> bool:
        """Whether there is room for it, once the oldest evictable blobs have gone."""
        return self._make_room(blob.place, limit, blob.entry, int(limit * share))

    def trim(self, place: str, limit: int) -> None:
        self._make_room(place, limit, "", 0)

    def commit(self, blob: Blob, name: str, *, evictable: bool, favoured: bool = False) -> bool:
        state = "pinned" if not evictable else "favoured" if favoured else "evictable"
        return bool(self._run("commit", blob.entry, name, state))

    def renew(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _BATCH):
            self._run("renew", *names[start : start + _BATCH])

    def abandon(self, blob: Blob) -> None:
        self._remove("unwritten", [blob.entry])

    def drop(self, names: Sequence[str]) -> None:
        self._remove("names", names)

    def dropped(self, place: str) -> list[Blob]:
        """Some of those whose bytes are yet to be removed."""
        return list(
            map(Blob.parse, self._client.srandmember(f"{self._base}dropped:{place}", _BATCH))
        )

    def forget(self, dropped: Sequence[Blob]) -> None:
        self._remove("removed", [blob.entry for blob in dropped])

    def find(self, name: str) -> Blob | None:
        entry = self._client.hget(self._base + "entries", name)
        return Blob.parse(entry) if entry else None

    def named(self, prefix: str) -> Iterator[tuple[str, Blob]]:
        first, last = b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"
        while names := self._client.zrangebylex(self._base + "names", first, last, 0, _BATCH):
            entries = zip(names, self._client.hmget(self._base + "entries", names), strict=True)
            yield from ((name.decode(), Blob.parse(entry)) for name, entry in entries if entry)
            first = b"(" + names[-1]

    def usage(self) -> dict[str, Counter[str]]:
        """Bytes by place, and then by the states of lua/shared/blobs.lua."""
        usage: dict[str, Counter[str]] = defaultdict(Counter)
        for field, size in self._client.hgetall(self._base + "usage").items():
            state, place = field.decode().split(" ", 1)
            usage[place][state] = int(size)
        return usage

    def memory_allowed(self) -> int | None:
        """A third of what all else leaves of three quarters of `maxmemory`, if there is one.

        So one project takes at most a quarter, and any number leave a quarter free.
        """
        server, info = self._client, {}
        if isinstance(server, RoutedRedis):
            server = server.node_for(self._base.encode())
        with suppress(ResponseError):  # An ACL may forbid it.
            info = server.info("memory")
        if not info.get("maxmemory"):
            return None
        own = self.usage()[REDIS]
        others = max(0, info["used_memory"] - own["pinned"] - own["evictable"] - own["favoured"])
        return max(0, int(info["maxmemory"] * 3 // 4 - others) // 3)

    def write(self, blob_id: str, data: bytes) -> None:
        for number, start in enumerate(range(0, len(data), _CHUNK)):
            self._client.set(self._chunk(blob_id, number), data[start : start + _CHUNK])

    def read(self, blob_id: str, start: int, end: int) -> bytes:
        parts = []
        for number in range(start // _CHUNK, (end - 1) // _CHUNK + 1):
            first, last = max(0, start - number * _CHUNK), min(_CHUNK, end - number * _CHUNK) - 1
            parts.append(self._client.getrange(self._chunk(blob_id, number), first, last) or b"")
        return b"".join(parts)

    def _chunk(self, blob_id: str, number: int) -> str:
        return f"{self._base}chunk:{blob_id}:{number}"

    def _make_room(self, place: str, limit: int, entry: str, most: int) -> bool:
        while (answer := self._run("make_room", place, limit, entry, _WRITE_MS, most)) == b"again":
            pass
        return bool(answer == b"ok")

    def _remove(self, kind: Literal["names", "unwritten", "removed"], some: Sequence[str]) -> None:
        for start in range(0, len(some), _BATCH):
            self._run("remove", kind, *some[start : start + _BATCH])

    def _run(self, script: str, *args: str | int) -> Any:
        keys = [self._base + "usage"]
        return scripts.run(self._client, f"storage/{script}", keys, [self._base, *args])
