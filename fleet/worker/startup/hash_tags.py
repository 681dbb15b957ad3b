"""On a Cluster, gives all of a spider's keys one hash tag, so that one script can reach them."""

from typing import Any

from scrapy.settings import BaseSettings
from scrapy_redis import defaults

from ...store.names import tagged
from ..compat.redis_spider import rename_start_keys

_KEY_SETTINGS = {
    "REDIS_START_URLS_KEY": defaults.START_URLS_KEY,
    "SCHEDULER_QUEUE_KEY": defaults.SCHEDULER_QUEUE_KEY,
    "SCHEDULER_DUPEFILTER_KEY": defaults.SCHEDULER_DUPEFILTER_KEY,
    "REDIS_ITEMS_KEY": defaults.PIPELINE_KEY,
}


def tag_keys(spider: Any, settings: BaseSettings, priority: int) -> None:
    """Call it with the spider's class, and again with the spider: its constructor may set a key."""

    def tag(template: Any) -> Any:
        if isinstance(template, list):
            return [tag(each) for each in template]
        key = template.replace("%(name)s", spider.name).replace("%(spider)s", spider.name)
        return tagged(key, spider.name)

    for name, default in _KEY_SETTINGS.items():
        settings.set(name, tag(settings.get(name) or default), priority)
    rename_start_keys(spider, tag)
