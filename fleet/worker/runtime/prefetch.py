"""Claims that wait to be started, and how many more the worker should ask for."""

import time
from collections import deque

from ...store.crawl.lease import Work
from .claims import Claim, Claims

# Prefetch only enough work to last until the next call to Redis. More would keep it from idle
# workers, and let it overtake requests of a higher priority.
PREFETCH_SECONDS = 0.1
_RATE_WINDOW_SECONDS = 0.5


class PrefetchQueue:
    """A *suspect* is a request that was in flight at two crashes. It is `isolated`: it runs with
    nothing else in flight, and only once Redis knows that, so a third crash can be blamed on it."""

    def __init__(self, claims: Claims, concurrency: int) -> None:
        self._claims, self._concurrency = claims, concurrency
        self._ready: deque[Claim] = deque()
        self._suspects: deque[Claim] = deque()
        self._started, self._counted_since = 0, time.monotonic()
        self._extra = 0
        self.isolated: Claim | None = None

    def __bool__(self) -> bool:
        return bool(self._ready)

    @property
    def is_low(self) -> bool:
        return len(self._ready) <= self._extra // 2

    def free_slots(self, downloads: int) -> int:
        if self._suspects or self.isolated:
            return 0
        return max(0, self._concurrency + self._extra - downloads - len(self._ready))

    def add(self, work: Work) -> None:
        claim = Claim(work.claim, work.payload, work.is_seed, work.was_parked, work.site, work.slot)
        claim.is_probe, claim.fails_as = work.is_probe, work.fails_as
        if work.earlier_failure:
            claim.is_retry, claim.stored_before = True, work.earlier_failure.stored
        self._claims.held.add(claim)
        (self._suspects if work.is_suspect else self._ready).append(claim)

    def pop(self) -> Claim:
        self._started += 1
        return self._ready.popleft()

    def isolate_next_suspect(self, announced: str, *, is_anything_running: bool) -> None:
        """`announced` is the id of the claim that Redis knows to be isolated."""
        if self.isolated not in self._claims.held:
            self.isolated = None
        if not self._suspects or self._ready or is_anything_running:
            return
        if self.isolated is None:
            self.isolated = self._suspects[0]
        elif self.isolated is self._suspects[0] and announced == self.isolated.id:
            self._ready.append(self._suspects.popleft())

    def resize(self) -> None:
        """Prefetch in proportion to the rate at which claims are being started."""
        now = time.monotonic()
        if (elapsed := now - self._counted_since) >= _RATE_WINDOW_SECONDS:
            wanted = int(self._started / elapsed * PREFETCH_SECONDS)
            self._extra = min(wanted, 2 * (self._concurrency - 1))
            self._started, self._counted_since = 0, now

    def hand_back(self) -> None:
        for waiting in (self._suspects, self._ready):
            while waiting:  # The last goes first, as each returns to the front of the queue.
                self._claims.hand_back(waiting.pop())
        self.isolated = None
