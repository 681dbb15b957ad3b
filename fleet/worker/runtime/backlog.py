"""Claims that wait to be started, and how many more the worker has room for."""

from __future__ import annotations

import time
from collections import deque

from ...store.crawl.lease import Work
from .ledger import Claim, Ledger

# Work is claimed ahead only to cover the next call to Redis. More would keep it from idle
# workers, and let it overtake requests of a higher priority.
AHEAD_SECONDS = 0.1
_RATE_WINDOW_SECONDS = 0.5


class Backlog:
    """A suspect was in flight at two deaths. It runs alone, once Redis knows that it does."""

    def __init__(self, ledger: Ledger, concurrency: int) -> None:
        self._ledger = ledger
        self._concurrency = concurrency
        self._ready: deque[Claim] = deque()
        self._suspects: deque[Claim] = deque()
        self._started, self._counted_since = 0, time.monotonic()
        self._ahead = 0
        self.alone: Claim | None = None

    def __bool__(self) -> bool:
        return bool(self._ready)

    @property
    def is_low(self) -> bool:
        return len(self._ready) <= self._ahead // 2

    def room(self, downloads: int) -> int:
        if self._suspects or self.alone:
            return 0
        return max(0, self._concurrency + self._ahead - downloads - len(self._ready))

    def add(self, work: Work) -> None:
        claim = Claim(work.claim, work.payload, work.is_seed, work.was_parked)
        if work.earlier_failure:
            claim.is_retry, claim.stored_before = True, work.earlier_failure.stored
        self._ledger.held.add(claim)
        (self._suspects if work.is_suspect else self._ready).append(claim)

    def pop(self) -> Claim:
        self._started += 1
        return self._ready.popleft()

    def isolate(self, announced: str, *, is_anything_running: bool) -> None:
        """Move the suspects along. `announced` is the claim that Redis knows to be alone."""
        if self.alone not in self._ledger.held:
            self.alone = None
        if not self._suspects or self._ready or is_anything_running:
            return
        if self.alone is None:
            self.alone = self._suspects[0]
        elif self.alone is self._suspects[0] and announced == self.alone.id:
            self._ready.append(self._suspects.popleft())

    def measure_pace(self) -> None:
        now = time.monotonic()
        if (elapsed := now - self._counted_since) >= _RATE_WINDOW_SECONDS:
            wanted = int(self._started / elapsed * AHEAD_SECONDS)
            self._ahead = min(wanted, 2 * (self._concurrency - 1))
            self._started, self._counted_since = 0, now

    def release_all(self) -> None:
        """Last first, as each goes back to the front."""
        for waiting in (self._suspects, self._ready):
            while waiting:
                self._ledger.release(waiting.pop())
        self.alone = None
