"""Requests that this worker has sent before, and need not ask Redis about."""

from __future__ import annotations

import time
from collections.abc import Hashable

# Links that repeat are few, and stay in by being met again. This many take about 10 MB.
GENERATION_SIZE = 30_000
# Redis may forget a request just after this worker sent it, as another had sent it long before.
# So where requests expire, the cache lasts only a moment: the most that a recrawl can be late by.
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
        """A dupefilter that shrank has expired or been cleared. fleet's edits move the epoch."""
        life = min(recrawl_after * LIFE_AS_SHARE_OF_EXPIRY, MAX_LIFE_SECONDS)
        is_old = 0 < life < time.monotonic() - self._cleared_at
        if size < self._size or epoch != self._epoch or is_old:
            self.clear()
        self._size, self._epoch = size, epoch

    def clear(self) -> None:
        self._recent, self._older = set(), set()
        self._cleared_at = time.monotonic()
