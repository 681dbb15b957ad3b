"""A cache of the requests that this worker has already sent to the dupefilter in Redis."""

import time
from collections.abc import Hashable

# There are two generations, and a hit moves a key to the newer. Together they take about 10 MB.
GENERATION_SIZE = 30_000
# With `recrawl_after`, a fingerprint can expire in Redis just after it was cached here. So the
# cache is cleared this often, which bounds how late a recrawl can be.
LIFE_AS_SHARE_OF_EXPIRY = 0.01
MAX_LIFE_SECONDS = 60


class Seen:
    """It must forget whenever Redis may have, or a page would never be asked for again."""

    def __init__(self) -> None:
        self._recent: set[Hashable] = set()
        self._older: set[Hashable] = set()
        self._size = self._epoch = 0
        self._cleared_at = time.monotonic()

    def __contains__(self, key: Hashable) -> bool:
        if key in self._recent:
            return True
        if key in self._older:
            self.add(key)
            return True
        return False

    def add(self, key: Hashable) -> None:
        if len(self._recent) >= GENERATION_SIZE:
            self._older, self._recent = self._recent, set()
        self._recent.add(key)

    def follow_dupefilter(self, size: int, epoch: int, recrawl_after: int) -> None:
        """Clear the cache if the dupefilter shrank, or fleet edited it, which changes the epoch."""
        life = min(recrawl_after * LIFE_AS_SHARE_OF_EXPIRY, MAX_LIFE_SECONDS)
        is_old = 0 < life < time.monotonic() - self._cleared_at
        if size < self._size or epoch != self._epoch or is_old:
            self.clear()
        self._size, self._epoch = size, epoch

    def clear(self) -> None:
        self._recent, self._older = set(), set()
        self._cleared_at = time.monotonic()
