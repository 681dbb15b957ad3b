"""The places that CONCURRENT_REQUESTS gives, and who may have them."""

from __future__ import annotations

import math
import time
from collections import Counter

from scrapy import Request

# A site takes no more places once it has this many for each free one.
HELD_PER_FREE_PLACE = 2
# With no other site for this long, it may have them all.
COMPANY_SECONDS = 60


class Downloads(set[Request]):
    """Stands in for the set whose size Scrapy holds against CONCURRENT_REQUESTS. Requests that
    only wait for their site are left out of that size."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: set[Request] = set()
        self.short_of_the_gate: dict[Request, float] = {}

    def __len__(self) -> int:
        return max(0, super().__len__() - len(self.waiting))

    def add(self, request: Request) -> None:
        super().add(request)
        self.short_of_the_gate[request] = time.monotonic()

    def remove(self, request: Request) -> None:
        super().remove(request)
        self.short_of_the_gate.pop(request, None)
        self.waiting.discard(request)


class Places:
    """Counts the requests on the wire. A slow site leaves places free for the others."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.free = count
        self._held: Counter[str] = Counter()
        self._latest_site: str | None = None
        self._in_company_until = -math.inf

    def meet(self, site: str) -> None:
        if self._latest_site not in (None, site):
            self._in_company_until = time.monotonic() + COMPANY_SECONDS
        self._latest_site = site

    def is_sending_to(self, site: str) -> bool:
        return site in self._held

    def has_its_share(self, site: str) -> bool:
        held = self._held[site]
        is_in_company = time.monotonic() < self._in_company_until
        return is_in_company and held > 0 and held >= self.free * HELD_PER_FREE_PLACE

    def take(self, site: str) -> None:
        self.free -= 1
        self._held[site] += 1

    def leave(self, site: str) -> None:
        self.free += 1
        self._held[site] -= 1
        if not self._held[site]:
            del self._held[site]
