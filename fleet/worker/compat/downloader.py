"""The downloader's queues, the moment that a request is sent, and its middlewares' private meta."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Generator
from typing import Any

from scrapy import Request
from scrapy.core.downloader.handlers import DownloadHandlers
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred, inlineCallbacks

from .hooks import wrap


class Downloader:
    def __init__(self, crawler: Any) -> None:
        self._downloader = crawler.engine.downloader

    def replace_active_set(self, active: set[Request]) -> None:
        """Scrapy compares the length of this set with CONCURRENT_REQUESTS."""
        for request in wrap(self._downloader, "active", active):
            active.add(request)

    def queued(self) -> list[Request]:
        """The requests that wait for DOWNLOAD_DELAY or CONCURRENT_REQUESTS_PER_DOMAIN."""
        return [entry[0] for slot in self._downloader.slots.values() for entry in slot.queue]

    def take_queued(self, among: Container[Request]) -> list[tuple[Request, Deferred[Any]]]:
        """Take those requests out of the queues, each with the Deferred for its response."""
        taken = []
        for slot in self._downloader.slots.values():
            for entry in [entry for entry in slot.queue if entry[0] in among]:
                slot.queue.remove(entry)
                taken.append(entry)
        return taken

    def wrap_sending(self, before: Callable[..., Any], after: Callable[..., None]) -> None:
        wrap_sending(before, after, self._downloader.handlers)


def wrap_sending(
    before: Callable[[Request], Deferred[None] | None],
    after: Callable[[Request, Any], None],
    handlers: Any = DownloadHandlers,
) -> None:
    """Call `before` past every middleware and delay, and `after` with the response or None.

    The request waits for the Deferred that `before` may return. Wrapping the class, which is the
    default, works before there is an engine, and runs inside any wrapping of an instance.
    """
    is_async = hasattr(handlers, "download_request_async")  # Since Scrapy 2.14.
    name = "download_request_async" if is_async else "download_request"
    position = int(isinstance(handlers, type))

    async def send_async(*args: Any) -> Any:
        response = None
        if (wait := before(args[position])) is not None:
            await maybe_deferred_to_future(wait)
        try:
            response = await send(*args)
            return response
        finally:
            after(args[position], response)

    @inlineCallbacks
    def send_deferred(*args: Any) -> Generator[Any, Any, Any]:
        response = None
        yield before(args[position])
        try:
            response = yield send(*args)
            return response
        finally:
            after(args[position], response)

    send = wrap(handlers, name, send_async if is_async else send_deferred)


def before_stock_handler(before: Callable[[Request], None]) -> None:
    """Call `before` as Scrapy's HTTP handler gets a request, even from a project's own handler."""
    from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler

    def wrapped(handler: Any, request: Request, *spider: Any) -> Any:
        before(request)
        return download(handler, request, *spider)

    async def wrapped_async(*args: Any) -> Any:
        return await wrapped(*args)

    # Scrapy checks this to know how to call it.
    is_async = inspect.iscoroutinefunction(HTTP11DownloadHandler.download_request)
    download = wrap(
        HTTP11DownloadHandler, "download_request", wrapped_async if is_async else wrapped
    )


def has_own_proxy(request: Request) -> bool:
    """Whether the project set the request's proxy. One from the environment does not count."""
    return "proxy" in request.meta and not request.meta.get("_scheme_proxy")


def reset_attempts(request: Request) -> None:
    """Give a request its full number of retries and redirects again."""
    for counter in ("retry_times", "redirect_times", "redirect_ttl"):
        request.meta.pop(counter, None)
