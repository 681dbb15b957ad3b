"""Speed-ups that don't change which pages are crawled."""

import gc
import logging
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, ClassVar

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ..compat import shortcuts
from ..compat.introspection import is_from_scrapy, listeners

_NEAREST_THE_SPIDER = 100_000
# A page makes thousands of short-lived objects. At Python's default threshold, the garbage
# collector examines most of them several times.
GC_THRESHOLD = 20_000
_PYTHONS_GC_THRESHOLDS = (700, 2000)

logger = logging.getLogger("fleet")


class EarlyDrop:
    """A spider middleware that drops known duplicates, which most links are."""

    is_duplicate: ClassVar[Callable[[Request], bool] | None] = None

    @classmethod
    def install(cls, settings: BaseSettings, priority: int) -> None:
        """It goes just behind the project's own middlewares, which must see every link."""
        if shortcuts.are_wanted(settings):
            orders = settings.getwithbase("SPIDER_MIDDLEWARES").items()
            own = [
                n for path, n in orders if n is not None and not is_from_scrapy(load_object(path))
            ]
            order = min(own) - 0.5 if own else _NEAREST_THE_SPIDER
            settings["SPIDER_MIDDLEWARES_BASE"].set(f"{__name__}.EarlyDrop", order, priority)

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


def take_shortcuts(crawler: Crawler, is_duplicate: Callable[[Request], bool] | None = None) -> None:
    """Call it once the spider is open, with every signal connected."""
    if not shortcuts.are_wanted(crawler.settings):
        return
    if is_duplicate and not _project_sees_duplicates(crawler):
        EarlyDrop.is_duplicate = is_duplicate
    try:
        shortcuts.install()
    except Exception as error:
        logger.warning(
            "Links are read at Scrapy's own speed, as fleet's self-test failed: %s", error
        )
    if gc.get_threshold()[0] in _PYTHONS_GC_THRESHOLDS:
        gc.freeze()  # Modules and settings live as long as the process.
        gc.set_threshold(GC_THRESHOLD)


def _project_sees_duplicates(crawler: Crawler) -> bool:
    """Whether the project might count a duplicate that has passed its middlewares."""
    handlers = listeners(crawler, signals.request_scheduled)
    handlers += listeners(crawler, signals.request_dropped)
    is_watched = any(map(crawler.settings.getbool, ("DUPEFILTER_DEBUG", "DEPTH_STATS_VERBOSE")))
    return is_watched or not all(map(is_from_scrapy, handlers))
