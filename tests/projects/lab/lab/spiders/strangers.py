"""Spiders with habits that fleet has no part in."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path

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
    """Leaves a fork behind, and a program that has its pipe and hides as a browser does. With
    `-a late=FILE`, it starts another as it closes."""

    name = "parent"
    late = windows = False

    def parse(self, response):
        if self.windows:
            platform.system = lambda: "Windows"
        if not (fork := os.fork()):
            self.ballast = b"x" * 300_000_000
            time.sleep(170)
            os._exit(0)
        yield {"pids": [self.start_child(), fork], "worker": os.getpid()}

    def closed(self, reason):
        if self.late:
            Path(self.late).write_text(str(self.start_child()))

    def start_child(self):
        command = ["/bin/sleep", "170"]
        return subprocess.Popen(command, stdout=sys.stdout, env={}, start_new_session=True).pid
