"""Speed-ups that don't change which pages are crawled."""

import gc
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, ClassVar

from scrapy import Request, signals
from scrapy.crawler import Crawler

from ..compat.introspection import components, listeners

# A page makes thousands of short-lived objects. At Python's default threshold, the garbage
# collector examines most of them several times.
GC_THRESHOLD = 20_000
_PYTHONS_GC_THRESHOLDS = (700, 2000)


class EarlyDrop:
    """The spider middleware nearest the spider. It drops known duplicates, which most links are."""

    is_duplicate: ClassVar[Callable[[Request], bool] | None] = None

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
    is_duplicate = EarlyDrop.is_duplicate
    return not (is_duplicate and isinstance(output, Request) and is_duplicate(output))


def take_shortcuts(crawler: Crawler, is_duplicate: Callable[[Request], bool]) -> None:
    """Call it once the spider is open, with every signal connected."""
    if not _project_sees_duplicates(crawler):
        EarlyDrop.is_duplicate = is_duplicate
    if gc.get_threshold()[0] in _PYTHONS_GC_THRESHOLDS:
        gc.freeze()  # Modules and settings live as long as the process.
        gc.set_threshold(GC_THRESHOLD)


def _project_sees_duplicates(crawler: Crawler) -> bool:
    """Whether the project has code that might count a duplicate, or rewrite it into a new URL."""
    parts = components(crawler.settings, "SPIDER_MIDDLEWARES")
    for signal in (signals.request_scheduled, signals.request_dropped):
        parts += listeners(crawler, signal)
    is_watched = any(map(crawler.settings.getbool, ("DUPEFILTER_DEBUG", "DEPTH_STATS_VERBOSE")))
    return is_watched or not all(
        part is EarlyDrop or getattr(part, "__module__", "").startswith("scrapy.") for part in parts
    )
