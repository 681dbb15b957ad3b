"""`keep_items`: puts each item that passed the project's pipelines in a Redis list."""

from collections.abc import Callable

from scrapy.crawler import Crawler

from ..compat.pipelines import ItemEncoder, watch_passed_items


def keep_items(crawler: Crawler, key: str, store: Callable[[str, bytes], object]) -> None:
    encode = ItemEncoder().encode
    watch_passed_items(crawler, lambda item: store(key, encode(item).encode()))
