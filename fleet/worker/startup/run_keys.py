"""Points a spider's Scrapy-Redis keys at those of its run, except where its items go."""

from typing import Any

from scrapy.settings import BaseSettings

from ...store.names import CrawlNames
from ..compat.redis_spider import rename_start_keys
from ..probe.spider_info import has_stock_redis_queue


def use_run_keys(spider: Any, settings: BaseSettings, names: CrawlNames, priority: int) -> None:
    """Call it with the spider's class, and again with the spider: its constructor may set a key."""
    is_stock = has_stock_redis_queue(settings)
    keys = {
        "REDIS_START_URLS_KEY": names.seeds,
        "REDIS_START_URLS_AS_SET": False,
        "REDIS_START_URLS_AS_ZSET": False,
        "SCHEDULER_QUEUE_KEY": names.queue if is_stock else names.own_queue,
        "SCHEDULER_DUPEFILTER_KEY": names.dupefilter if is_stock else names.own_dupefilter,
        "STATS_KEY": names.own_stats,
    }
    settings.setdict(keys, priority)
    rename_start_keys(spider, lambda key: [names.seeds] if isinstance(key, list) else names.seeds)
