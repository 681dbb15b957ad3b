"""Gives a spider that knows nothing of Redis a queue and a dupefilter there, for a shared run."""

from typing import Any

from scrapy import Request, Spider
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.scheduler import Scheduler

from ...store.advice import cannot_be_shared
from ...store.crawl.rate_limits import SHARED_DELAY
from ...store.project.spiders import SpiderInfo
from ..compat.components import build_component
from ..compat.introspection import is_from_scrapy
from ..probe.spider_info import has_stock_redis_queue

_OWN_DUPEFILTER = "FLEET_OWN_DUPEFILTER_CLASS"
_REMOVE = "Remove {} from its settings"


class SharedDupeFilter(RFPDupeFilter):  # type: ignore[misc]
    """It tells requests apart as the project's own dupefilter and fingerprinter do."""

    own: Any

    @classmethod
    def from_spider(cls, spider: Spider) -> Any:
        dupefilter = super().from_spider(spider)
        dupefilter.own = build_component(spider.settings[_OWN_DUPEFILTER], spider.crawler)
        return dupefilter

    def request_fingerprint(self, request: Request) -> str:
        return str(self.own.request_fingerprint(request))


def share_queue(settings: BaseSettings, priority: int) -> str | None:
    """Returns why the spider can't be shared, if it can't."""
    if has_stock_redis_queue(settings):
        return None
    scheduler = load_object(settings["SCHEDULER"])
    dupefilter = load_object(settings["DUPEFILTER_CLASS"])
    if not (is_from_scrapy(scheduler) or scheduler is Scheduler):
        why = f"it has its own scheduler, {scheduler.__name__}"
        return cannot_be_shared(why, _REMOVE.format("SCHEDULER"))
    request_seen = getattr(dupefilter, "request_seen", None)
    is_in_redis = request_seen is RFPDupeFilter.request_seen
    if is_in_redis and scheduler is Scheduler:
        return cannot_be_shared("it has its own queue", _REMOVE.format("SCHEDULER_QUEUE_CLASS"))
    if not (is_in_redis or is_from_scrapy(request_seen)):
        why = f"its dupefilter, {dupefilter.__name__}, has a request_seen of its own"
        return cannot_be_shared(why, "Have it override only request_fingerprint")
    if not hasattr(dupefilter, "request_fingerprint"):
        why = f"its dupefilter, {dupefilter.__name__}, filters nothing"
        return cannot_be_shared(why, f"{_REMOVE.format('DUPEFILTER_CLASS')} and use dont_filter")
    fingerprinter = load_object(settings["REQUEST_FINGERPRINTER_CLASS"])
    if is_from_scrapy(dupefilter) and is_from_scrapy(fingerprinter):
        dupefilter = RFPDupeFilter  # It goes by the same method, URL and body, and is faster here.
    elif not is_in_redis:
        settings.set(_OWN_DUPEFILTER, dupefilter, priority)
        dupefilter = SharedDupeFilter
    shared = {"SCHEDULER": Scheduler, "DUPEFILTER_CLASS": dupefilter, "SCHEDULER_QUEUE_CLASS": None}
    settings.setdict(shared, priority)
    # Only a project that uses Scrapy-Redis's scheduler chose its delay with many workers in mind.
    settings.set(SHARED_DELAY, scheduler is not Scheduler, priority)
    return None


def without_runtime(info: SpiderInfo) -> str:
    if scrapy := info.untrusted_scrapy:
        why = f"fleet's self-test fails on Scrapy {scrapy}"
        return cannot_be_shared(why, "Install another Scrapy on the hosts, upgrade fleet")
    return cannot_be_shared("the inventory says runtime = false", "Remove that and deploy")
