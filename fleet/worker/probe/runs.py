"""What is different about a spider in a run."""

from dataclasses import replace

from scrapy import Spider

from ...store.project.spiders import WATCHED, SpiderInfo
from ..job import Job


def for_run(info: SpiderInfo, spider: Spider, job: Job) -> SpiderInfo:
    # Its start URLs may be set as late as `spider_opened`.
    is_ordinary = info.keys.start is None and not spider.settings.getbool("FLEET_START_PER_WORKER")
    starts_once = info.leases and (info.starts_once or info.own_scheduler or is_ordinary)
    unshared = {name: kind for name, kind in info.unshared.items() if kind != "limit"}
    is_watched = spider.settings.getbool(WATCHED) and not job.is_lone
    return replace(info, starts_once=starts_once, unshared=unshared, is_watched=is_watched)
