"""A browser's pages as their downloads end. A page and its context stay in the worker that opened
them, while a request may go back to Redis, and the next to another worker."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import maybeDeferred

from ..compat.browser import Call, wrap_method
from ..extensions.browser import Browsers
from .tracker import Tracker

_PAGE = "playwright_page"
# A page whose script is busy can't be asked.
_LOOK_SECONDS = 5
_HAS_STORAGE = "async () => localStorage.length + (await indexedDB.databases()).length > 0"


class Pages:
    def __init__(self, crawler: Crawler, tracker: Tracker, browsers: Browsers) -> None:
        self._tracker, self._browsers = tracker, browsers
        self._found: Callable[[str], None] | None = None
        self._handed_on: WeakSet[Request] = WeakSet()  # They came with a page of the spider's.
        crawler.signals.connect(self._sending, signals.request_reached_downloader)

    def watch(self, found: Callable[[str], None]) -> None:
        """In a shared run, call `found` with whatever a browser has that the others lack."""
        self._found = found
        wrap_method("Page.close", self._close)

    def close_unused(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        """The first stage. Pages that no callback gets would stay open, until none are left."""
        if not request.meta.get("playwright"):
            return proceed()
        claim, page = self._tracker.running.get(request), request.meta.get(_PAGE)
        is_own = request not in self._handed_on
        if isinstance(result, Request) and is_own:
            _forget_download(result)

        async def tidy_up() -> None:
            if page and claim and claim.scraping_since is None and is_own:
                _forget_download(request)
                with suppress(Exception):
                    await page.close()
            elif page:  # The callback may have signed in, and left it open.
                await self._look_at(page)

        return _then(proceed, tidy_up)

    def confirm(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        """The last stage. What a dying browser did to a page must not count, so the claim is not
        finished until the browser has answered."""

        async def await_answer() -> None:
            await self._browsers.check()
            if (page := request.meta.get(_PAGE)) and page.is_closed():
                del request.meta[_PAGE]  # Or a failed request could not be stored for `retry`.

        is_whole = isinstance(result, Response) and _PAGE not in request.meta
        if is_whole or not request.meta.get("playwright"):
            return proceed()
        return _then(proceed, await_answer)

    def _sending(self, request: Request) -> None:
        if request.meta.get(_PAGE):
            self._handed_on.add(request)
        if self._found and request.meta.get("playwright_context_kwargs"):
            self._found("a request sets up a browser's context, which other workers would lack")

    async def _close(self, close: Call, page: Any, **options: Any) -> Any:
        await self._look_at(page)
        return await close(**options)

    async def _look_at(self, page: Any) -> None:
        if self._found and not page.is_closed() and await _has_state(page):
            self._found("its browser keeps cookies or storage, which other workers can't get")


async def _has_state(page: Any) -> bool:
    with suppress(Exception):  # It has crashed, or shows an error and so has no storage.
        if await page.context.cookies():
            return True
        return bool(await asyncio.wait_for(page.evaluate(_HAS_STORAGE), _LOOK_SECONDS))
    return False


def _forget_download(request: Request) -> None:
    """Neither a page nor the handle of an element can be serialized."""
    request.meta.pop(_PAGE, None)
    methods = request.meta.get("playwright_page_methods") or ()
    for method in methods.values() if isinstance(methods, dict) else methods:
        with suppress(AttributeError):  # scrapy-playwright ignores what is no PageMethod.
            method.result = None


def _then(proceed: Callable[[], Any], step: Callable[[], Awaitable[None]]) -> Any:
    async def take_step(outcome: Any) -> Any:
        await step()
        return outcome

    return maybeDeferred(proceed).addBoth(lambda outcome: deferred_from_coro(take_step(outcome)))
