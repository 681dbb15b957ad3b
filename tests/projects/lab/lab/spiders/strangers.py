"""Spiders with habits that fleet has no part in."""

import os
import platform
import subprocess
import sys
import time

from scrapy import Spider
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.spiders import RedisSpider

from lab.spiders.tree import Follows


class Bitmap(RFPDupeFilter):
    def request_seen(self, request):
        return self.server.setbit(self.key, int(self.request_fingerprint(request)[:5], 16), 1)


class OwnFilter(Follows, RedisSpider):
    name = "own_filter"
    custom_settings = {
        "DUPEFILTER_CLASS": f"{__name__}.Bitmap",
        "ITEM_PIPELINES": {},
        "MAX_IDLE_TIME_BEFORE_CLOSE": 1,
        "LOG_FORMAT": "%(levelname)s | %(message)s",
    }

    def parse(self, response):
        self.logger.error("Nothing is wrong with %s", response.url)
        return super().parse(response)


class Ordinary(Follows, Spider):
    name = "ordinary"
    custom_settings = {
        "SCHEDULER": "scrapy.core.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy.dupefilters.RFPDupeFilter",
        "ITEM_PIPELINES": {},
    }

    def __init__(self, seed, **kwargs):
        super().__init__(start_urls=[seed], **kwargs)


class Parent(RedisSpider):
    """Leaves processes behind: a program and a fork, or with `-a share=1` one that has its pipe."""

    name = "parent"
    share = windows = False

    def parse(self, response):
        if self.windows:
            platform.system = lambda: "Windows"
        child = subprocess.Popen(["sleep", "60"], stdout=sys.stdout if self.share else None)
        if not (fork := os.fork()):
            time.sleep(60)
            os._exit(0)
        yield {"pids": [child.pid, fork]}
