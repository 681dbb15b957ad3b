"""Work that can be skipped without changing which pages are crawled."""

from __future__ import annotations

import gc
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, ClassVar

from pydispatch import dispatcher
from scrapy import Request, signals
from scrapy.crawler import Crawler

from ..introspection import components

# A page makes thousands of short-lived objects. At the default of 700, most are examined while
# still alive, and then again and again as they age.
GC_THRESHOLD = 20_000
_PYTHONS_GC_THRESHOLDS = (700, 2000)


class EarlyDrop:
    """A spider middleware, closest to the spider: most links on a page are repeats."""

    is_repeat: ClassVar[Callable[[Request], bool] | None] = None

    def process_spider_output(
        self, response: Any, result: Iterable[Any], spider: Any = None
    ) -> Iterator[Any]:
        return (output for output in result if _is_wanted(output))

    async def process_spider_output_async(
        self, response: Any, result: AsyncIterable[Any], spider: Any = None
    ) -> AsyncIterator[Any]:
        async for output in result:
            if _is_wanted(output):
                yield output


def _is_wanted(output: Any) -> bool:
    is_repeat = EarlyDrop.is_repeat
    return not (is_repeat and isinstance(output, Request) and is_repeat(output))


def take_shortcuts(crawler: Crawler, is_repeat: Callable[[Request], bool]) -> None:
    """Call it once the spider is open, with every signal connected."""
    if not _project_sees_repeats(crawler):
        EarlyDrop.is_repeat = is_repeat
    if gc.get_threshold()[0] in _PYTHONS_GC_THRESHOLDS:
        gc.freeze()  # Modules and settings live as long as the process.
        gc.set_threshold(GC_THRESHOLD)


def _project_sees_repeats(crawler: Crawler) -> bool:
    """Its own code may rewrite a repeat into something new, or count it."""
    receivers = (
        receiver
        for signal in (signals.request_scheduled, signals.request_dropped)
        for receiver in dispatcher.liveReceivers(dispatcher.getAllReceivers(crawler, signal))
    )
    owners = [getattr(receiver, "__self__", receiver) for receiver in receivers]
    parts = [*components(crawler.settings, "SPIDER_MIDDLEWARES"), *owners]
    is_watched = any(map(crawler.settings.getbool, ("DUPEFILTER_DEBUG", "DEPTH_STATS_VERBOSE")))
    return is_watched or not all(
        part is EarlyDrop or getattr(part, "__module__", "").startswith("scrapy.") for part in parts
    )
