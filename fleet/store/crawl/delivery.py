"""Moving a run's items to the lists that the project's RedisPipeline chose for them.

Those lists are the spider's, so on a Cluster a run's script can't reach them. An item is therefore
committed with its page to the run's `undelivered` list, and any worker moves it on from there.
"""

from __future__ import annotations

import time

from redis import Redis

from ..client import scripts
from ..client.connection import await_replica
from ..client.scripts import SEPARATOR, split
from ..names import Names
from .items import BATCH_BYTES

_BATCH_ENTRIES = 1000
_INTERVAL_SECONDS = 0.25


class Delivery:
    """`crawl` is the id of one attempt at a run."""

    def __init__(self, client: Redis, names: Names, crawl: str) -> None:
        self._client, self._attempt = client, crawl.rpartition(".")[2]
        self._ledger = names.deliveries(crawl)
        self._state, self.key = names.crawl(crawl).state, names.crawl(crawl).undelivered
        self._due = 0.0

    @staticmethod
    def entry(key: str, data: bytes) -> bytes:
        """What goes in the list `self.key`, for an item that is meant for the list `key`."""
        return key.encode() + b"\0" + data

    def deliver(self, *, at_once: bool) -> None:
        """All that has been committed so far, by any worker. It is safe to repeat."""
        if not at_once and time.monotonic() < self._due:
            return
        first, total, entries = self._next_batch(0)
        end = first + total
        while entries and first < end:
            await_replica(self._client, self.key)
            arguments = [self._attempt, first, *entries]
            scripts.run(self._client, "items/deliver_items", [self._ledger], arguments)
            await_replica(self._client, self._ledger)
            first, _, entries = self._next_batch(first + len(entries))
        self._due = time.monotonic() + _INTERVAL_SECONDS

    def _next_batch(self, delivered: int) -> tuple[int, int, list[bytes]]:
        arguments = [delivered, _BATCH_ENTRIES, BATCH_BYTES, SEPARATOR]
        first, total, joined = scripts.run(
            self._client, "items/read_undelivered", [self.key, self._state], arguments
        )
        return first, total, split(joined)
