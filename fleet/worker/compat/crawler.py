"""Hooks around a crawl as a whole, before there is an engine."""

from collections.abc import Callable
from typing import Any

import scrapy.crawler
from scrapy.crawler import Crawler
from twisted.python.failure import Failure

from .hooks import wrap

_stop_signals: list[int] = []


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
    _note_stop_signals()


def _note_stop_signals() -> None:
    def install_noting(handler: Any, *args: Any, **kwargs: Any) -> None:
        def note(number: int, frame: Any) -> None:
            _stop_signals.append(number)
            handler(number, frame)

        install(note if callable(handler) else handler, *args, **kwargs)

    install = wrap(scrapy.crawler, "install_shutdown_handlers", install_noting)


def got_stop_signal() -> bool:
    """Whether Scrapy is closing for a signal, so that a second one would kill the crawl."""
    return bool(_stop_signals)
