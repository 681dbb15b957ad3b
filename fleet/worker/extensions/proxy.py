"""Sends requests through the inventory's proxies. One is set on a request only while that is
being sent, so neither it nor its password reaches the queue, a failure record or the spider."""

import random
import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from ...store.crawl.politeness import FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS
from ..compat.browser import browser_handlers
from ..compat.downloader import has_own_proxy, use_socks_handler

_HEADER = b"Proxy-Authorization"
_MAX_SITES = 10_000
# A proxy is in doubt until its first answer, and after this many failures with none from any site.
_FAILURES_TO_DOUBT = 5


class Proxy:
    """Scrapy takes the login as a header. The handler for SOCKS gets it inside the proxy's URL, as
    it would mangle a password with a slash if it had to take it from the header."""

    def __init__(self, urls: str, settings: BaseSettings) -> None:
        self._urls = urls.split()
        self.addresses = [_without_login(url) for url in self._urls]
        self.pool = ProxyPool(len(self._urls))
        if any(map(_is_socks, self._urls)):
            use_socks_handler(settings)
        self._browser_handlers = browser_handlers(settings)
        # A browser keeps the proxy that it was started with.
        self.for_browser = _as_playwright_takes(random.choice(self._urls))
        self._replaced: dict[Request, tuple[Any, Any]] = {}
        self._used: WeakKeyDictionary[Request, int] = WeakKeyDictionary()

    def used_for(self, request: Request) -> int | None:
        """The position in the list of the proxy that the request was sent through, if any."""
        return self._used.get(request)

    def address_for(self, request: Request) -> str | None:
        if self._goes_to_browser(request):
            return self.for_browser["server"]
        return None if (used := self.used_for(request)) is None else self.addresses[used]

    def before_sending(self, request: Request) -> None:
        # A browser would send the header with the login on to the site.
        if has_own_proxy(request) or request in self._replaced or self._goes_to_browser(request):
            return
        parts = urlparse_cached(request)
        site = (parts.hostname or "").rstrip(".")
        self._used[request] = chosen = self.pool.choose(site)
        self._replaced[request] = request.meta.get("proxy"), request.headers.get(_HEADER)
        url = self._urls[chosen]
        if _is_socks(url):
            _route(request, url, None)
        else:
            _route(request, self.addresses[chosen], _authorization(url))

    def after_sending(self, request: Request, response: object) -> None:
        if request in self._replaced:
            _route(request, *self._replaced.pop(request))

    def _goes_to_browser(self, request: Request) -> bool:
        is_asked = bool(request.meta.get("playwright"))
        return is_asked and urlparse_cached(request).scheme in self._browser_handlers


def _as_playwright_takes(url: str) -> dict[str, str]:
    parts = urlsplit(url)
    login = {"username": unquote(parts.username or ""), "password": unquote(parts.password or "")}
    return {"server": _without_login(url), **(login if "@" in parts.netloc else {})}


def _authorization(url: str) -> bytes | None:
    parts = urlsplit(url)
    login = unquote_to_bytes(f"{parts.username or ''}:{parts.password or ''}")
    return b"Basic " + b64encode(login) if "@" in parts.netloc else None


def _is_socks(url: str) -> bool:
    return url.startswith("socks")


def _without_login(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _route(request: Request, address: str | None, authorization: bytes | None) -> None:
    request.meta.pop("proxy", None)
    request.headers.pop(_HEADER, None)
    if address:
        request.meta["proxy"] = address
    if authorization:
        request.headers[_HEADER] = authorization


@dataclass
class _Rest:
    ends: float = 0
    wait: float = 0
    next_probe: float = 0


class ProxyPool:
    """Takes turns among the proxies, and keeps each site off those that it refused. A proxy is
    known by its position in the list, as several may differ only in their login."""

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
