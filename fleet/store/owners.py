"""Which project uses each queue, dupefilter and item list. All projects share this one record."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from redis import Redis

from .names import OWNERS, Names


class Owner(NamedTuple):
    key: str
    project: str
    spider: str


class Owners:
    def __init__(self, client: Redis, *, cluster: bool) -> None:
        self._client, self._cluster = client, cluster

    def all(self) -> set[Owner]:
        stored: Any = self._client.smembers(OWNERS)
        return {Owner(*json.loads(entry)) for entry in stored}

    def change(self, add: Iterable[Owner], remove: Iterable[Owner]) -> None:
        for command, owners in ((self._client.sadd, add), (self._client.srem, remove)):
            if entries := [json.dumps(owner) for owner in owners]:
                command(OWNERS, *entries)

    def deployed_projects(self) -> Iterator[str]:
        """This scans every key, so it is for what the record does not answer."""
        before, _, after = Names("*", cluster=self._cluster).current.partition("*")
        for key in set(self._client.scan_iter(match=f"{before}*{after}", count=1000)):
            yield key.decode(errors="replace").removeprefix(before).removesuffix(after)
