"""The environment variables that the inventory gives the project."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

from scrapy.settings import BaseSettings
from scrapy.spiderloader import SpiderLoader
from scrapy.utils.misc import load_object

OWN_LOADER = "FLEET_SPIDER_LOADER_CLASS"


def set_variables(by_spider: Mapping[str, Mapping[str, str]], spider: str | None) -> None:
    """Those under "" are for spiders that have none of their own. With no spider, all are set."""
    own = by_spider.get(spider or "") or by_spider.get("", {})
    os.environ.update(own)
    others = {k: v for each in by_spider.values() for k, v in each.items() if k not in os.environ}
    if spider is None:
        os.environ.update(others)
    else:
        BorrowingLoader.variables = others


class BorrowingLoader(SpiderLoader):
    """Scrapy imports every spider to run one, and another's module may need its own variables.

    They are set only if loading fails without them, and only while it is tried again.
    """

    variables: ClassVar[dict[str, str]] = {}

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Any:
        loader = load_object(settings[OWN_LOADER])
        try:
            return loader.from_settings(settings)
        except Exception:
            os.environ.update(cls.variables)
        try:
            return loader.from_settings(settings)
        finally:
            for name in cls.variables:
                os.environ.pop(name, None)
