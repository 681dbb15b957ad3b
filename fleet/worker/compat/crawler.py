"""Hooks around a crawl as a whole, before there is an engine."""

import signal
from collections.abc import Callable
from typing import Any

from scrapy.crawler import Crawler
from twisted.python.failure import Failure

from .hooks import wrap


def wrap_crawl(
    prepare: Callable[[Crawler, dict[str, Any]], dict[str, Any]],
    on_error: Callable[[BaseException], None],
) -> None:
    """Call `prepare` before the spider is built. It takes and returns the spider's arguments.

    An add-on would run too late: a Scrapy-Redis spider connects to Redis as it is built.
    """

    def report(failure: Failure) -> Failure:
        on_error(failure.value or failure.type())  # type: ignore[misc]
        return failure

    def wrapped(crawler: Crawler, /, *args: Any, **kwargs: Any) -> Any:
        return crawl(crawler, *args, **prepare(crawler, kwargs)).addErrback(report)

    async def wrapped_async(crawler: Crawler, /, *args: Any, **kwargs: Any) -> None:
        try:
            await crawl_async(crawler, *args, **prepare(crawler, kwargs))
        except Exception as error:
            on_error(error)
            raise

    crawl = wrap(Crawler, "crawl", wrapped)
    if hasattr(Crawler, "crawl_async"):
        crawl_async = wrap(Crawler, "crawl_async", wrapped_async)


def got_stop_signal() -> bool:
    """At the first signal, Scrapy installs a handler that makes a second one kill the crawl."""
    return "kill" in getattr(signal.getsignal(signal.SIGTERM), "__name__", "")
