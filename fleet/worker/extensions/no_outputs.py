"""Switches the project's item pipelines and feeds off, for a trial."""

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings

_OFF: dict[str, object] = {
    "ITEM_PIPELINES": {},
    "ITEM_PIPELINES_BASE": {},
    "FEEDS": {},
    "FEED_URI": None,
}


class NoOutputs:
    """The first extension to be built. The spider and the add-ons have had their say by then."""

    priority: int

    @classmethod
    def install(cls, settings: BaseSettings, priority: int) -> None:
        cls.priority = priority
        settings["EXTENSIONS_BASE"].set(f"{__name__}.NoOutputs", -20_000, priority)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> None:
        crawler.settings.setdict(_OFF, cls.priority)
        raise NotConfigured
