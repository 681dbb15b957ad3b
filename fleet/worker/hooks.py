"""Where a job enters Scrapy: before the spider is built, and again once it has been."""

from __future__ import annotations

import inspect
import os
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import arg_to_iter
from twisted.python.failure import Failure

from ..store.crawl.history import History
from ..store.project.spiders import SpiderInfo
from .connection import Connection
from .hash_tags import tag_item_keys, tag_keys
from .introspection import overrides
from .job import Job
from .meter import Meter
from .profile import profile_spider
from .proxy import Proxy

# Above the command line's 40, so that nothing in the project can undo it.
FORCED = 100
# Without these, any worker that starts or closes deletes the queue that all of them share.
KEEP_THE_QUEUE = {"SCHEDULER_PERSIST": True, "SCHEDULER_FLUSH_ON_START": False}
SCRAPYD_ARGUMENTS = ("_job", "_version")


def attach(job: Job, connection: Connection, *, runtime: bool) -> None:
    """Prepare the crawler as it starts. An add-on runs only after the spider has connected."""
    job.secrets.keep_out_of_logs()

    def prepare(crawler: Crawler, kwargs: dict[str, Any]) -> dict[str, Any]:
        if hasattr(Reporter, "job"):  # A crawler that the project runs by itself.
            return kwargs
        Reporter.job, Reporter.runtime = job, runtime
        job.update(spider=crawler.spidercls.name)
        _force_settings(crawler.settings, job, connection)
        if connection.topology.cluster:
            tag_keys(crawler.spidercls, crawler.settings, FORCED)
        return _accepted_arguments(crawler.spidercls, kwargs) | job.args

    def note_failure(failure: Failure) -> Failure:
        job.fail(failure.value or failure.type())  # type: ignore[misc]
        return failure

    crawl: Callable[..., Any] = Crawler.crawl
    crawl_async: Any = getattr(Crawler, "crawl_async", None)

    def prepared_crawl(crawler: Crawler, /, *args: Any, **kwargs: Any) -> Any:
        return crawl(crawler, *args, **prepare(crawler, kwargs)).addErrback(note_failure)

    async def prepared_crawl_async(crawler: Crawler, /, *args: Any, **kwargs: Any) -> None:
        try:
            await crawl_async(crawler, *args, **prepare(crawler, kwargs))
        except Exception as error:
            job.fail(error)
            raise

    Crawler.crawl = prepared_crawl  # type: ignore[method-assign, assignment]
    if crawl_async:
        Crawler.crawl_async = prepared_crawl_async  # type: ignore[method-assign, assignment]


class Reporter:
    """An extension: the first code to see the built spider together with its final settings."""

    job: ClassVar[Job]
    runtime: ClassVar[bool]

    def __init__(self, crawler: Crawler) -> None:
        job, spider = self.job, crawler.spider
        assert spider is not None
        if job.store.names.is_cluster:
            tag_keys(spider, crawler.settings, FORCED)
            tag_item_keys(crawler.settings)
        profile = job.despite_outage(lambda: self._report_profile(crawler, spider))
        if job.is_probe:
            job.end(close_reason="probed")
            os._exit(0)  # Before the engine builds or opens any pipeline.

        if job.spec and job.spec.dupefilter and not profile.leases:
            # The supervisor starts jobs without a probe. This one would drop every link.
            raise ValueError(f"This crawl's dupefilter needs the runtime. {profile.warnings[0]}")

        _start_from_start_requests(spider)
        if proxy_url := crawler.settings.get("FLEET_PROXY"):
            Proxy(proxy_url, crawler.settings).install()
        if profile.leases:
            from .runtime.scheduler import LeasingScheduler  # Absent with `runtime = false`.

            LeasingScheduler.install(crawler.settings, job, profile, FORCED)
            job.update(leases=True)
        job.sources.append(Meter(crawler).figures)
        job.history = History(job.store.client, job.store.names.crawl(spider.name), profile.keys)
        crawler.signals.connect(self._engine_started, signals.engine_started)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Reporter:
        return cls(crawler)

    def _report_profile(self, crawler: Crawler, spider: Spider) -> SpiderInfo:
        job, cluster = self.job, self.job.store.names.is_cluster
        inputs = job.spec.inputs if job.spec else ""
        profile = profile_spider(
            crawler, spider, inputs, runtime=self.runtime, is_probe=job.is_probe, cluster=cluster
        )
        probed = job.store.spiders.infos().get(spider.name)
        if not job.is_probe:  # Only a probe tries seeds, so only its profile spares the next one.
            same = probed if probed and probed.inputs == inputs else replace(profile, inputs="")
            profile = replace(profile, inputs=same.inputs, seed_format=same.seed_format)
        if profile != probed:
            job.store.spiders.save_info(spider.name, profile)
        return profile

    def _engine_started(self) -> None:
        self.job.update(phase="running")

    def _spider_closed(self, reason: str) -> None:
        self.job.update(phase="closing", close_reason=reason)


def _force_settings(settings: BaseSettings, job: Job, connection: Connection) -> None:
    settings.setdict(job.settings, "cmdline")
    redis = connection.settings(settings.getdict("REDIS_PARAMS"))
    settings.setdict(redis | KEEP_THE_QUEUE, FORCED)
    if job.is_probe:
        settings.setdict({"EXTENSIONS": {}, "EXTENSIONS_BASE": {}}, FORCED)
    settings["EXTENSIONS_BASE"].set(f"{__name__}.{Reporter.__name__}", 10_000, FORCED)


def _accepted_arguments(spider: type[Spider], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Without the arguments that Scrapyd adds, if a constructor on the way has no room for them."""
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


def _start_from_start_requests(spider: Any) -> None:
    """Scrapy no longer calls `start_requests()`, and says nothing to a spider that has only it."""

    async def start() -> AsyncIterator[Any]:
        for request in arg_to_iter(spider.start_requests()):
            yield request

    forgotten = not hasattr(Spider, "start_requests")
    if forgotten and overrides(spider, "start_requests") and not overrides(spider, "start"):
        spider.start = start
