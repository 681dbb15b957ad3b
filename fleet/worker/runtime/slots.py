"""The slots that CONCURRENT_REQUESTS allows, and how sites share them."""

import math
import time
from collections import Counter
from collections.abc import Callable

from scrapy import Request

# A site gets no more slots once it holds this many for each one that is free.
HELD_PER_FREE_SLOT = 2
# A site may have every slot once no other site has been seen for this long.
SHARING_SECONDS = 60
# A site that answers within this time frees its slots soon enough for the others.
QUICK_SECONDS = 0.5


class Downloads(set[Request]):
    """Replaces the downloader's set of active requests, whose length Scrapy limits. The length
    leaves out those `waiting` for their site. `en_route` has when each request entered the
    downloader, until it reaches its download slot."""

    def __init__(self, on_end: Callable[[Request], None]) -> None:
        self._on_end = on_end
        self.waiting: set[Request] = set()
        self.en_route: dict[Request, float] = {}

    def __len__(self) -> int:
        return max(0, super().__len__() - len(self.waiting))

    def add(self, request: Request) -> None:
        super().add(request)
        self.en_route[request] = time.monotonic()

    def remove(self, request: Request) -> None:
        super().remove(request)
        self.en_route.pop(request, None)
        self.waiting.discard(request)
        self._on_end(request)


class Slots:
    """Counts the requests that are being sent, so that one slow site can't take every slot."""

    def __init__(self, count: int) -> None:
        self.count = self.free = count
        self.held: Counter[str] = Counter()
        self.quick: set[str] = set()
        self._latest_site: str | None = None
        self._shared_until = -math.inf

    def note_site(self, site: str) -> None:
        if self._latest_site not in (None, site):
            self._shared_until = time.monotonic() + SHARING_SECONDS
        self._latest_site = site

    def has_its_share(self, site: str) -> bool:
        held, is_shared = self.held[site], time.monotonic() < self._shared_until
        return is_shared and held > 0 and held >= self.free * HELD_PER_FREE_SLOT

    def take(self, site: str) -> None:
        self.free -= 1
        self.held[site] += 1

    def release(self, site: str, seconds: float) -> None:
        self.free += 1
        self.held[site] -= 1
        if self.held[site] and seconds < QUICK_SECONDS:
            self.quick.add(site)
        else:
            self.quick.discard(site)
        if not self.held[site]:
            del self.held[site]
