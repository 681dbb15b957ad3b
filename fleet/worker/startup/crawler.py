"""Sets the crawler up for a job: before the spider is built, and again once it has been."""

import inspect
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from scrapy import Spider, signals
from scrapy.crawler import Crawler

from ...store.crawl.history import History
from ...store.names import tagged
from ..compat.crawler import wrap_crawl
from ..compat.redis_pipeline import wrap_item_keys
from ..compat.start import support_start_requests
from ..extensions.close_reason import report_close_reason
from ..extensions.crawl_metrics import CrawlMetrics
from ..extensions.disabled_components import DisabledComponents
from ..extensions.feed_names import FeedNames
from ..extensions.outputs import Outputs
from ..extensions.proxy import Proxy
from ..job import Job
from ..probe.spider_info import publish_spider_info
from ..probe.storage import UNBUILT_EXTENSIONS
from .connection import Connection
from .hash_tags import tag_keys

# A settings priority above the command line's 40, so that nothing in the project can override it.
FORCED = 100
# Without these, any worker that starts or closes deletes the queue that all of them share.
KEEP_THE_QUEUE = {"SCHEDULER_PERSIST": True, "SCHEDULER_FLUSH_ON_START": False}
SCRAPYD_ARGUMENTS = ("_job", "_version")


def attach(job: Job, connection: Connection, *, runtime: bool) -> None:
    """Have the first crawler of this process run with the job's settings and arguments."""

    def prepare(crawler: Crawler, arguments: dict[str, Any]) -> dict[str, Any]:
        if hasattr(JobExtension, "job"):  # A later crawler is one that the project runs itself.
            return arguments
        JobExtension.job, JobExtension.runtime = job, runtime
        job.update(spider=crawler.spidercls.name)
        settings = crawler.settings
        settings.setdict(job.settings, "cmdline")
        redis = connection.settings(settings.getdict("REDIS_PARAMS"))
        settings.setdict(redis | KEEP_THE_QUEUE, FORCED)
        if job.is_probe:
            settings.set(UNBUILT_EXTENSIONS, settings["EXTENSIONS"], FORCED)
            settings.setdict({"EXTENSIONS": {}, "EXTENSIONS_BASE": {}}, FORCED)
        elif job.spec:  # Nothing would tell whoever used curl of a feed's new name.
            if not job.spec.keeps_feed_names:
                FeedNames.install(settings, job.id, FORCED)
            job.metrics.append(DisabledComponents(settings, job).read)
        settings["EXTENSIONS_BASE"].set(f"{__name__}.JobExtension", 10_000, FORCED)
        if connection.topology.cluster:
            tag_keys(crawler.spidercls, settings, FORCED)
        return _accepted_arguments(crawler.spidercls, arguments) | job.args

    wrap_crawl(prepare, on_error=job.fail)


class JobExtension:
    """An extension is the first code to see the built spider together with its final settings."""

    job: ClassVar[Job]
    runtime: ClassVar[bool]

    def __init__(self, crawler: Crawler) -> None:
        job, spider, settings = self.job, crawler.spider, crawler.settings
        assert spider is not None
        self._crawler = crawler
        if job.store.names.is_cluster:
            tag_keys(spider, settings, FORCED)
            wrap_item_keys(settings, tagged)  # A pipeline may choose a key for each item.
        info = job.despite_outage(lambda: publish_spider_info(spider, crawler, job, self.runtime))
        if job.is_probe:
            job.end(close_reason="probed")
            os._exit(0)  # Before the engine builds or opens any pipeline.

        if job.spec and job.spec.dupefilter and not info.leases:
            # The supervisor starts jobs without a probe, and this job would drop every link.
            raise ValueError(f"This crawl's dupefilter needs the runtime. {info.warnings[0]}")

        if scrapy := info.untrusted_scrapy:
            records = job.store.crawl(spider.name, info.keys)
            job.despite_outage(lambda: records.increment(f"failed_self_test:{scrapy}"))

        support_start_requests(spider)
        proxy = Proxy(urls, settings) if (urls := settings.get("FLEET_PROXY")) else None
        if proxy:
            proxy.install()
        if info.leases:
            from ..runtime.scheduler import LeasingScheduler  # Absent with `runtime = false`.

            LeasingScheduler.install(settings, job, info, proxy, FORCED)
            job.update(leases=True, follows_site_rules=True)
        job.metrics.append(CrawlMetrics(crawler).read)
        job.metrics.append(Outputs(crawler, job, info, spider.name).read)
        job.history = History(job.store.client, job.store.names.crawl(spider.name), info.keys)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._engine_started, signals.engine_started)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "JobExtension":
        return cls(crawler)

    def _spider_opened(self, spider: Spider) -> None:
        report_close_reason(self._crawler, self.job, spider.name)

    def _engine_started(self) -> None:
        self.job.update(phase="running")

    def _spider_closed(self, reason: str) -> None:
        self.job.update(phase="closing", close_reason=reason)


def _accepted_arguments(spider: type[Spider], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the arguments that Scrapyd adds, if a constructor without `**kwargs` would get them."""
    unwanted = set(SCRAPYD_ARGUMENTS)
    constructors = [vars(cls)["__init__"] for cls in spider.__mro__ if "__init__" in vars(cls)]
    for constructor in constructors:
        if constructor is Spider.__init__:
            return dict(arguments)
        parameters = inspect.signature(constructor).parameters
        unwanted -= set(parameters)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return {name: value for name, value in arguments.items() if name not in unwanted}
