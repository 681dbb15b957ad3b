"""Scrapy takes a robots.txt that it could not fetch as "allow all", and never asks again."""

import time
from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.defer import Deferred

from ...store.crawl.politeness import GRACE_SECONDS
from ..compat.downloader import forget_robots_txt, is_for_robots_txt
from ..compat.engine import Engine
from .recent import Recent
from .refusals import Refusals
from .sites import referrer_of

_RETRY_SECONDS = 2
# The meta key of a request for robots.txt: its server, and whether that was known to be up.
_ASKED = "_fleet_robots"


class RobotsWatch:
    """The outermost downloader middleware. While a server refuses its robots.txt, that is asked for
    again before each page. If it is refused even after a page has worked, it is itself broken."""

    hand_back_queued: Callable[[str], None]

    @classmethod
    def install(cls, settings: BaseSettings, priority: int) -> None:
        if settings.getbool("ROBOTSTXT_OBEY"):
            settings["DOWNLOADER_MIDDLEWARES_BASE"].set(f"{__name__}.RobotsWatch", -1000, priority)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "RobotsWatch":
        return cls(crawler)

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.spider
        self._crawler, self._refusals = crawler, Refusals(crawler.settings, crawler.spider)
        # For each server that has refused its robots.txt: whether a page has worked since.
        self._refused: Recent[bool] = Recent()
        self._wait_until: Recent[float] = Recent()

    def process_request(self, request: Request, spider: Any = None) -> None:
        server = urlparse_cached(request).netloc
        if is_for_robots_txt(request):
            request.meta.setdefault(_ASKED, (server, self._refused.get(server, False)))
            if server in self._refused:
                request.meta["dont_retry"] = True
        elif server in self._refused:
            forget_robots_txt(self._crawler, server)
        elif server not in self._wait_until:
            # If a page of its own linked here, another worker has seen this server work.
            has_worked = f"//{server}/" in (referrer_of(request) or "")
            self._wait_until.put(server, time.monotonic() + GRACE_SECONDS if has_worked else 0)

    def process_response(self, request: Request, response: Response, spider: Any = None) -> Any:
        if _ASKED in request.meta:
            return self._asked(request, response) or response
        server = urlparse_cached(request).netloc
        is_first_answer = self._refused.get(server) is False and "cached" not in response.flags
        if is_first_answer and not self._refusals.of(response):
            self._refused[server] = True
            self.hand_back_queued(server)  # They have passed an "allow all" that may be wrong.
        return response

    def process_exception(self, request: Request, exception: Exception, spider: Any = None) -> Any:
        return self._asked(request, exception) if _ASKED in request.meta else None

    def _asked(self, request: Request, outcome: Response | Exception) -> Any:
        (server, was_up), refusal = request.meta[_ASKED], self._refusals.of(outcome)
        if not refusal or refusal.is_denial or was_up:
            self._refused.pop(server, None)
            return None
        # Many sites that are well have no robots.txt, and say so with a 500.
        if refusal.reason != "HTTP 500" and time.monotonic() < self._wait_until.get(server, 0):
            return self._ask_again(request)
        self._refused.put(server, False)
        return None

    async def _ask_again(self, request: Request) -> Request:
        engine = Engine(self._crawler)
        later: Deferred[None] = Deferred()
        engine.call_later(_RETRY_SECONDS, lambda: later.callback(None))
        await maybe_deferred_to_future(later)
        if engine.is_closing:
            self._wait_until.clear()
        return request.replace(meta=request.meta | {"dont_retry": True})
