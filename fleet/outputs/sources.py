"""Where an export's batches come from: a copy leaves them in Redis, and a drain takes them out."""

import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

import psutil
import redis

from fleet.context import Context, this_process, whoami
from fleet.errors import FleetError, LockedError
from fleet.fanout import in_background
from fleet.outputs.destination import COPY_PREFIX, RefusedError, Sink
from fleet.store.crawl.items import (
    BehindError,
    Cursor,
    DrainLock,
    ItemList,
    LockLostError,
    Place,
    Staged,
    batch_prefix,
)
from fleet.store.lock import EXPIRY_SECONDS

T = TypeVar("T")
Write = Callable[[str, list[bytes]], None]

_RETRY_SECONDS = 0.25
_OUTAGE_SECONDS = 10
HOW_WRITES_ARE_LOST = "as in a restart without its append-only file or in a failover"
_WENT_BACK = f"Redis has lost writes, {HOW_WRITES_ARE_LOST}"


class WentBackError(FleetError):
    """To go on would write some items twice."""


class Retrying:
    """Repeats a call through an outage of Redis: for a while, or without end when following."""

    def __init__(self, fleet: Context, *, endless: bool) -> None:
        self._operator = fleet.listener
        self._endless = endless

    def __call__(self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return call()
            except (redis.ConnectionError, redis.TimeoutError) as error:
                is_late = not self._endless and time.monotonic() > deadline
                if is_late or isinstance(error, redis.AuthenticationError):
                    raise
                self._operator.progress("Waiting for Redis")
                time.sleep(_RETRY_SECONDS)


class Copy:
    def __init__(self, items: ItemList, retrying: Retrying, start: int, to: Sink) -> None:
        self._items = items
        self._retrying = retrying
        self._cursor, self._to = Cursor(start), to
        self._servers = deque([retrying(items.server)], maxlen=3)  # Around the last two reads.
        self._ahead: Future[tuple[list[bytes], Cursor]] | None = None

    def feed(self, limit: int, write: Write) -> int:
        """Pass on the next batch, and return its size."""
        entries, self._cursor = self._ahead.result() if self._ahead else self._read(limit)
        remaining = limit - len(entries)
        # Redis gathers the next batch while this one is written.
        self._ahead = in_background(self._read, remaining) if entries and remaining else None
        if entries:
            write(COPY_PREFIX + self._name_batch(len(entries)), entries)
        return len(entries)

    def set_aside(self, id: str, length: int, refused: RefusedError) -> None:
        """Does nothing: a copy leaves every item where it is."""

    def _name_batch(self, length: int) -> str:
        return secrets.token_hex(16)

    def _read(self, limit: int) -> tuple[list[bytes], Cursor]:
        entries, cursor = self._retrying(lambda: self._items.read(self._cursor, limit))
        self._servers.append(self._retrying(self._items.server))
        has_moved = cursor.index - len(entries) != self._cursor.index
        if has_moved and len(set(self._servers)) > 1 and not self._to.drops_repeats():
            raise WentBackError(
                f"{_WENT_BACK}, so the export has lost its place.", "Run it again from the start."
            )
        return entries, cursor


class Excerpt(Copy):
    """A copy of `part` of the list, which a sink takes as it does a drain: each item once.

    A batch's id says which items of the part it has, so the sink's latest tells where to go on.
    That batch is passed on again first, as MongoDB may have only some of it.
    """

    def __init__(
        self, items: ItemList, retrying: Retrying, part: range, to: Sink, source: str
    ) -> None:
        self._prefix, self._length = batch_prefix(source), len(part)
        first, length = (int(n, 16) for n in (to.latest_batch or "0-0").split("-")[-2:])
        # A part begins before the list does if another drain has taken some of it since.
        self._latest = range(part.start + first, part.start + first + length)
        start = max(self._latest.stop, 0)
        self._passed = start - part.start
        super().__init__(items, retrying, start, to)

    def feed(self, limit: int, write: Write) -> int:
        latest, self._latest = self._latest, range(0)
        if self._to.latest_batch and latest and latest.start >= 0:
            entries, _ = self._retrying(lambda: self._items.read(Cursor(latest.start), len(latest)))
            write(self._to.latest_batch, entries)
        left = self._length - self._passed
        return super().feed(left, write) if left > 0 else 0

    def _name_batch(self, length: int) -> str:
        first, self._passed = self._passed, self._passed + length
        return f"{self._prefix}{first:010x}-{length:04x}"


class Drain:
    """It fails if Redis goes back. If that was before it began, one that `asks` may go on."""

    def __init__(
        self,
        fleet: Context,
        items: ItemList,
        retrying: Retrying,
        lock: DrainLock,
        to: Sink,
        *,
        asks: bool,
    ) -> None:
        self._confirm, self._asks = fleet.confirm, asks
        self._reached, self._written = Place.of(to.latest_batch), ""
        self._items = items
        self._retrying = retrying
        self._lock = lock
        self._to = to

    def feed(self, limit: int, write: Write) -> int:
        """Pass on the next batch, drop it from Redis once it is written, and return its size."""
        items, to = self._items, self._to
        batch, self._asks = self._stage(limit), False
        if batch is None:
            return 0
        if batch.destination != to.id:
            self._redirect(batch)
        if batch.id != self._written:  # Redis may have gone back to just before its release.
            write(batch.id, batch.entries)
        self._reached, self._written = Place.of(batch.id), batch.id
        self._retrying(lambda: items.release(batch))
        return len(batch.entries)

    def set_aside(self, id: str, length: int, refused: RefusedError) -> None:
        """In one step, so that after a crash the staged batch is just what remains to write."""
        indexes, release = refused.reasons, refused.is_rest_written
        self._under_lock(
            lambda: self._items.set_aside(self._lock, id, length, indexes, release=release)
        )

    def _stage(self, limit: int) -> Staged | None:
        items, to = self._items, self._to
        while True:
            try:
                return self._under_lock(
                    lambda: items.stage(self._lock, to.id, to.name, limit, self._reached)
                )
            except BehindError:
                cause = f"{_WENT_BACK}, so it may hold items that {to.name} already has."
            if not to.drops_repeats():
                if not self._asks:
                    raise WentBackError(cause, "Drain the rest to another destination.")
                self._confirm(f"{cause} They would be added again.")
            self._retrying(lambda: items.move_past(self._reached))

    def _under_lock(self, call: Callable[[], T]) -> T:
        try:
            return self._retrying(call)
        except LockLostError:
            raise FleetError(
                "Another drain took over while this one was held up.", "No item was lost."
            ) from None

    def _redirect(self, batch: Staged) -> None:
        other = batch.destination_name
        if other == self._to.name:
            other, advice = f"an earlier or different {other}", ""
        else:
            advice = " Draining to there again would settle that."
        self._confirm(
            f"An interrupted drain was writing {len(batch.entries):,} items to {other}. "
            f"If they are written here, they may be in both.{advice}"
        )
        self._retrying(lambda: self._items.redirect(batch, self._to.id, self._to.name))


@contextmanager
def drain_lock(fleet: Context, items: ItemList) -> Iterator[DrainLock]:
    """Waits for as long as a dead holder's lock can last."""
    lock = items.lock(this_process())
    deadline = time.monotonic() + EXPIRY_SECONDS + 1
    while holder := lock.acquire():
        if time.monotonic() > deadline:
            raise LockedError(
                f"{items.key} is being drained by {holder}.", "Wait for that drain, or end it."
            )
        if _has_died_here(holder):
            lock.evict(holder)
        else:
            fleet.listener.progress(f"Waiting for the drain by {holder}")
            time.sleep(_RETRY_SECONDS)
    try:
        yield lock
    finally:
        lock.release()


def _has_died_here(holder: str) -> bool:
    """A wrong yes is harmless: a drain that has lost the lock stops."""
    match = re.fullmatch(rf"{re.escape(whoami())} \(pid (\d+)\)", holder)
    return match is not None and not psutil.pid_exists(int(match[1]))
