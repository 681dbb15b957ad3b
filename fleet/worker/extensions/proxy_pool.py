"""Takes turns among the inventory's proxies, and keeps each site off those that it refused."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ...store.crawl.politeness import FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS

_MAX_SITES = 10_000
# A proxy is in doubt until its first answer, and after this many failures with none from any site.
_FAILURES_TO_DOUBT = 5


@dataclass
class _Rest:
    ends: float = 0
    wait: float = 0
    next_probe: float = 0


class ProxyPool:
    """A proxy is known by its position in the list, as several may differ only in their login."""

    def __init__(self, size: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._turns, self._clock = deque(range(size)), clock
        self._rests: dict[str, dict[int, _Rest]] = {}
        self._failures = [_FAILURES_TO_DOUBT] * size

    def __len__(self) -> int:
        return len(self._turns)

    def choose(self, site: str) -> int:
        """The one unused for longest. A rested proxy gets one request, and then waits again."""
        rests, now = self._rests.get(site, {}), self._clock()
        ready = (p for p in self._turns if p not in rests or rests[p].next_probe <= now)
        proxy = next(ready, None)
        if proxy is None:
            proxy = min(rests, key=lambda each: rests[each].next_probe)
        if rest := rests.get(proxy):
            rest.next_probe = max(rest.next_probe, now + rest.wait)
        self._turns.remove(proxy)
        self._turns.append(proxy)
        return proxy

    def rest(self, site: str, proxy: int, at_least: float = 0) -> float:
        """Returns the seconds that it rests for. Refusals during one wait don't lengthen it."""
        self._failures[proxy] += 1
        if site not in self._rests and len(self._rests) >= _MAX_SITES:
            del self._rests[next(iter(self._rests))]
        rest, now = self._rests.setdefault(site, {}).setdefault(proxy, _Rest()), self._clock()
        if rest.ends <= now:
            rest.wait = min(rest.wait * 2 or FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS)
            rest.ends = now + rest.wait
        rest.next_probe = rest.ends = max(rest.ends, now + at_least)
        return rest.ends - now

    def recover(self, site: str, proxy: int) -> bool:
        """It got an answer. True if that ends a rest, which a late answer during one does not."""
        self._failures[proxy] = 0
        rests = self._rests.get(site, {})
        if proxy not in rests or (rests[proxy].ends > self._clock() and len(rests) < len(self)):
            return False
        del rests[proxy]
        return True

    def is_resting(self, site: str, proxy: int) -> bool:
        return proxy in self._rests.get(site, ())

    def may_be_down(self, proxy: int) -> bool:
        return self._failures[proxy] >= _FAILURES_TO_DOUBT

    def has_other(self, site: str, proxy: int) -> bool:
        """Whether there is another proxy that the site has not refused."""
        return len({proxy, *self._rests.get(site, ())}) < len(self)

    def wait_for_any(self, site: str) -> float:
        rests = self._rests.get(site, {})
        if len(rests) < len(self):
            return 0
        return max(0, min(rest.ends for rest in rests.values()) - self._clock())
