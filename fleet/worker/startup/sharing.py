"""Gives a spider that knows nothing of Redis a queue and a dupefilter there, for a shared run, or
finds out why it must run on one worker."""

import logging
from functools import partial
from typing import Any

from scrapy import Request, Spider
from scrapy.utils.misc import load_object
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.scheduler import Scheduler

from ...store.advice import OVERRULE, cannot_keep_unique, on_one_worker
from ...store.crawl.coverage import UNIQUE
from ...store.crawl.politeness import SHARED_DELAY
from ...store.project.spiders import DELTAFETCH, SHARE, WATCHED, SpiderInfo
from ..compat.browser import browser_handlers, profiles
from ..compat.components import FORCED, build_component, is_from_scrapy
from ..compat.redis_components import FINGERPRINTED_META
from ..job import Job
from ..probe.hazards import hazards
from ..probe.spider_info import has_stock_redis_queue
from ..probe.state import state_of

_OWN_DUPEFILTER = "FLEET_OWN_DUPEFILTER_CLASS"
_REMOVE = "To share it, remove {} from its settings."

logger = logging.getLogger("fleet")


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


class StockDupeFilter(SharedDupeFilter):
    """For Scrapy's own. Scrapy-Redis's fingerprint goes by the same method, URL and body, and is
    faster here, but it always puts the URL in its canonical form."""

    goes_by_url = True

    def request_fingerprint(self, request: Request) -> str:
        if not FINGERPRINTED_META.isdisjoint(request.meta):
            as_written = self.own.fingerprinter.fingerprint(request)
            if as_written != self.own.fingerprinter.fingerprint(request.replace(meta={})):
                return str(as_written.hex())
        return str(RFPDupeFilter.request_fingerprint(self, request))


def share_queue(spider: Spider) -> str | None:
    """Returns why the spider can't be shared, if its scheduler or dupefilter is the reason."""
    settings, alone = spider.settings, partial(on_one_worker, spider.name)
    if has_stock_redis_queue(settings):
        return None
    scheduler = load_object(settings["SCHEDULER"])
    dupefilter = load_object(settings["DUPEFILTER_CLASS"])
    if not (is_from_scrapy(scheduler) or scheduler is Scheduler):
        return alone(f"it has its own scheduler, {scheduler.__name__}", _REMOVE.format("SCHEDULER"))
    request_seen = getattr(dupefilter, "request_seen", None)
    is_in_redis = request_seen is RFPDupeFilter.request_seen
    if is_in_redis and scheduler is Scheduler:
        return alone("it has its own queue", _REMOVE.format("SCHEDULER_QUEUE_CLASS"))
    if not (is_in_redis or is_from_scrapy(request_seen)):
        why = f"its dupefilter, {dupefilter.__name__}, has a request_seen of its own"
        return alone(why, "To share it, override only request_fingerprint.")
    if not hasattr(dupefilter, "request_fingerprint"):
        why = f"its dupefilter, {dupefilter.__name__}, filters nothing"
        return alone(why, "To share it, use dont_filter in place of DUPEFILTER_CLASS.")
    if not is_in_redis:
        settings.set(_OWN_DUPEFILTER, dupefilter, FORCED)
        fingerprinter = load_object(settings["REQUEST_FINGERPRINTER_CLASS"])
        is_stock = is_from_scrapy(dupefilter) and is_from_scrapy(fingerprinter)
        dupefilter = StockDupeFilter if is_stock else SharedDupeFilter
    shared = {"SCHEDULER": Scheduler, "DUPEFILTER_CLASS": dupefilter, "SCHEDULER_QUEUE_CLASS": None}
    # Only a project that uses Scrapy-Redis's scheduler was written with many workers in mind.
    is_ordinary = scheduler is not Scheduler
    shared |= {SHARED_DELAY: is_ordinary, WATCHED: is_ordinary and not settings.getbool(SHARE)}
    settings.setdict(shared, FORCED)
    return None


def why_alone(spider: Spider, info: SpiderInfo, job: Job) -> str | None:
    """For a spider whose queue can be shared. Nothing of it has been opened yet."""
    alone = partial(on_one_worker, spider.name)
    if scrapy := info.untrusted_scrapy:
        why = f"fleet's self-test fails on Scrapy {scrapy}"
        return alone(why, "To share it, install another Scrapy on the hosts, or upgrade fleet.")
    if not info.leases:
        return alone("the inventory says runtime = false", "To share it, remove that and deploy.")
    if spider.settings.get(UNIQUE) and info.own_outputs:
        return alone(f"{cannot_keep_unique(info.own_outputs)} in a shared run", "")
    if not info.is_watched:
        return None
    if DELTAFETCH in info.unshared:
        return alone("scrapy-deltafetch keeps its record in a file that suits one process", "")
    if browser_handlers(spider.settings) and profiles(spider.settings):
        return alone("its browser keeps a profile in user_data_dir, which suits one process", "")
    try:
        hazard = next(hazards(state_of(spider, job.folder)), None)
    except Exception as error:  # It looks at any code that people write.
        logger.warning("Cannot make sense of the project's source", exc_info=True)
        hazard = f"fleet can't make sense of its source ({type(error).__name__})"
    return hazard and alone(hazard, OVERRULE)
