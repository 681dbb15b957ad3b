"""On a Cluster, puts all of a spider's keys in one slot, so that one script can reach them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from scrapy.settings import BaseSettings
from scrapy_redis import defaults

from ..store.names import is_tagged, tagged
from ..store.project.spiders import Keys
from .introspection import item_pipelines

_KEY_SETTINGS = {
    "REDIS_START_URLS_KEY": defaults.START_URLS_KEY,
    "SCHEDULER_QUEUE_KEY": defaults.SCHEDULER_QUEUE_KEY,
    "SCHEDULER_DUPEFILTER_KEY": defaults.SCHEDULER_DUPEFILTER_KEY,
    "REDIS_ITEMS_KEY": defaults.PIPELINE_KEY,
}


def tag_keys(spider: Any, settings: BaseSettings, priority: int) -> None:
    """For the spider's class, and again for the spider: its constructor may name a key."""

    def tag(template: str) -> str:
        key = template.replace("%(name)s", spider.name).replace("%(spider)s", spider.name)
        return tagged(key, spider.name)

    for name, default in _KEY_SETTINGS.items():
        settings.set(name, tag(settings.get(name) or default), priority)
    key = getattr(spider, "redis_key", None)
    if isinstance(key, str) and key != tag(key):
        spider.redis_key = tag(key)


def tag_item_keys(settings: BaseSettings) -> None:
    """A RedisPipeline subclass may choose a key for each item."""
    for pipeline in item_pipelines(settings):

        def item_key(self: Any, item: Any, spider: Any, choose: Any = pipeline.item_key) -> str:
            key = choose(self, item, spider)
            return tagged(key.decode() if isinstance(key, bytes) else key, spider.name)

        pipeline.item_key = item_key


def within_reach(keys: Keys, spider: str) -> Keys:
    """Without a queue or dupefilter whose class ignores the settings, and so is in another slot."""
    if keys.queue and not is_tagged(keys.queue, spider):
        keys = replace(keys, queue=None, queue_type=None, queue_order=None)
    if keys.dupefilter and not is_tagged(keys.dupefilter, spider):
        keys = replace(keys, dupefilter=None, dupefilter_type=None)
    return keys
