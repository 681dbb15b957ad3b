"""Sets a job up: fetches its spec, prepares its crawler, and once the spider is built, refuses it
or gives it the parts that it is to crawl with."""

import gc
import json
import logging
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from redis import BusyLoadingError, RedisError
from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from ...store import NewerFormatError, Store
from ...store.advice import cannot_keep_unique, unenforceable
from ...store.crawl.coverage import UNIQUE
from ...store.crawl.frontier import TRIAL_URLS, Seeding
from ...store.crawl.history import History
from ...store.crawl.records import CrawlRecords
from ...store.names import tagged
from ...store.project.spiders import NO_PIPELINES, PROXY_SETTING, TRIAL, SpiderInfo
from ..compat.components import parameters_of
from ..compat.engine import start_from, support_start_requests, wrap_crawl
from ..compat.items import why_not_exportable
from ..compat.redis_components import close_when_idle, wrap_item_keys
from ..extensions.items import DirectItems
from ..extensions.proxy import Proxy
from ..extensions.reports import CloseReason, CrawlMetrics, DisabledComponents, Outputs, SavedStats
from ..host import host_capacity
from ..job import Job, wait_for_redis
from ..probe.spider_info import (
    PERSISTS,
    UNBUILT_EXTENSIONS,
    close_limits,
    publish_spider_info,
    seed_format,
)
from .connection import TIMEOUT_SECONDS, Connection
from .job_log import log, log_file, refuse
from .settings import FeedNames, JobDir, NoOutputs, tag_keys, use_run_keys
from .sharing import share_queue, why_alone

# A failover takes a little over 30 s with Sentinel's defaults, and `fleet start` waits 90 s.
FAILOVER_SECONDS = 60
# A settings priority above the command line's 40, so that nothing in the project can override it.
FORCED = 100
# Without these, any worker that starts or closes deletes the queue that all of them share.
KEEP_THE_QUEUE = {"SCHEDULER_PERSIST": True, "SCHEDULER_FLUSH_ON_START": False}
SCRAPYD_ARGUMENTS = ("_job", "_version")
_CLOSE_SPIDER = "scrapy.extensions.closespider.CloseSpider"


logger = logging.getLogger("fleet")


def load_job(job_id: str, deployment: Mapping[str, Any], connection: Connection) -> Job:
    """Exits if the job can't run, with the reason in its log, where `fleet start` looks for it."""
    deadline = time.monotonic() + FAILOVER_SECONDS

    def look_up() -> tuple[Job, bool]:
        url, topology = connection.url, connection.topology
        store = Store.open(url, deployment["project"], TIMEOUT_SECONDS, topology)
        record = store.jobs.get([job_id]).get(job_id)
        spec, stop = (record.spec, record.stop) if record else (None, None)
        return Job(job_id, deployment, store, spec), bool(spec and stop)

    def is_outage(error: Exception) -> bool:
        # A host that reaches no server at all is far more often misconfigured than unlucky.
        is_reached = isinstance(error, BusyLoadingError) or connection.is_locatable()
        return is_reached and time.monotonic() < deadline

    try:
        job, is_stopped = wait_for_redis(look_up, is_outage, log)
    except (RedisError, NewerFormatError) as error:
        refuse(f"This host cannot use Redis at {connection.address}: {error}")
    if job.spec is None and job_id.startswith(deployment["release"]):
        refuse("Redis has lost this job's arguments and settings.")
    if is_stopped:
        job.end(close_reason="shutdown")
        sys.exit()
    job.log_file = log_file()
    if job.spec:
        with suppress(RedisError):
            job.store.slots.save_capacity(job.host, host_capacity())
    return job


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
        settings.setdict(redis, FORCED)
        if job.is_probe:
            settings.set(UNBUILT_EXTENSIONS, settings["EXTENSIONS"], FORCED)
            settings.setdict({"EXTENSIONS": {}, "EXTENSIONS_BASE": {}}, FORCED)
        elif job.spec:  # Nothing would tell whoever used curl of a feed's new name.
            if not job.spec.keeps_feed_names:
                FeedNames.install(settings, job.id, FORCED)
            JobDir.install(settings, FORCED)
            job.metrics.append(DisabledComponents(settings, job).read)
        if job.shares_limits:  # The runtime applies them to the crawl as a whole.
            settings["EXTENSIONS_BASE"].set(_CLOSE_SPIDER, None, FORCED)
        if job.settings.get(TRIAL) == NO_PIPELINES:
            NoOutputs.install(settings, FORCED)
        settings["EXTENSIONS_BASE"].set(f"{__name__}.JobExtension", 10_000, FORCED)
        if job.run:
            use_run_keys(crawler.spidercls, settings, job.store.names.crawl(job.run), FORCED)
        elif connection.topology.cluster:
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
        persists = all(settings.getbool(name) == on for name, on in KEEP_THE_QUEUE.items())
        settings.setdict(KEEP_THE_QUEUE | {PERSISTS: persists}, FORCED)
        names = job.store.names.crawl(crawl := job.crawl_id(spider.name))
        alone = share_queue(spider, FORCED) if job.is_shared_run else None
        if job.run:
            use_run_keys(spider, settings, names, FORCED)
        elif job.store.names.is_cluster:
            tag_keys(spider, settings, FORCED)
        if TRIAL in job.settings:  # Nothing delivers them, and they are removed with the trial.
            settings.set("REDIS_ITEMS_KEY", names.undelivered, FORCED)
            wrap_item_keys(settings, lambda key, spider: names.undelivered)
        elif job.store.names.is_cluster:  # A pipeline may choose a key for each item.
            wrap_item_keys(settings, tagged, only_in=job.store.client)
        info = job.despite_outage(lambda: publish_spider_info(spider, crawler, job, self.runtime))
        records = job.store.crawl(crawl, info.keys)
        refusal = why_not_exportable(settings, info.feed)
        if job.is_shared_run and not (refusal or job.is_probe):
            alone = alone or why_alone(spider, info, job)
        if not (refusal or alone or job.is_probe):
            refusal = _why_unenforceable(job, spider, info, records)
        if refusal and not job.run:
            raise ValueError(refusal)
        if refusal := refusal or alone:
            logger.log(logging.INFO if refusal is alone else logging.ERROR, refusal)
            job.despite_outage(partial(records.refuse_run, refusal, runs_alone=refusal is alone))
        if job.is_probe or refusal:
            job.end(close_reason="probed" if job.is_probe else "refused")
            os._exit(0)  # Before the engine builds or opens any pipeline.

        if job.spec and job.spec.dupefilter and not (info.leases or job.run):
            # The supervisor starts jobs without a probe, and this job would drop every link.
            raise ValueError(f"This crawl's dupefilter needs the runtime. {info.warnings[0]}")

        if scrapy := info.untrusted_scrapy:
            job.despite_outage(lambda: records.increment(f"failed_self_test:{scrapy}"))

        support_start_requests(spider)
        use_trial_urls(spider, job, info)
        proxy = Proxy(urls, settings) if (urls := settings.get(PROXY_SETTING)) else None
        if proxy:
            proxy.install()
        if info.leases:
            from ..runtime import lone, shared  # Absent with `runtime = false`.

            scheduler = lone.LoneScheduler if info.own_scheduler else shared.LeasingScheduler
            scheduler.install(settings, job, info, proxy, FORCED)
            job.update(leases=True, follows_site_rules=True)
        else:
            job.metrics.append(DirectItems(crawler, job, info, records.coverage).read)
            if job.run:
                close_when_idle(spider)
            elif job.shares_limits and close_limits(settings):  # It can't, without the runtime.
                self._close_spider = load_object(_CLOSE_SPIDER).from_crawler(crawler)
        job.metrics.append(CrawlMetrics(crawler).read)
        job.metrics.append(Outputs(crawler, job, info, names).read)
        job.metrics.append(CloseReason(crawler, job, records).read)
        job.metrics.append(SavedStats(crawler, job, records.stats).read)
        job.history = History(job.store.client, names, info.keys)
        crawler.signals.connect(self._engine_started, signals.engine_started)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "JobExtension":
        return cls(crawler)

    def _engine_started(self) -> None:
        gc.enable()
        self.job.update(phase="running")

    def _spider_closed(self, reason: str) -> None:
        self.job.update(phase="closing", close_reason=reason)


def _why_unenforceable(
    job: Job, spider: Spider, info: SpiderInfo, records: CrawlRecords
) -> str | None:
    if spider.settings.get(UNIQUE) and (exposed := info.gets_repeats(is_lone=job.is_lone)):
        return f"{cannot_keep_unique(exposed)} in this job. Remove unique from the inventory."
    steered_by = () if info.leases else job.despite_outage(records.steered_by)
    return " ".join(unenforceable(spider.name, info, spider.settings, steered_by) or ())


def _accepted_arguments(spider: type[Spider], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the arguments that Scrapyd adds, if a constructor without `**kwargs` would get them."""
    unwanted = set(SCRAPYD_ARGUMENTS)
    constructors = [vars(cls)["__init__"] for cls in spider.__mro__ if "__init__" in vars(cls)]
    for constructor in constructors:
        if constructor is Spider.__init__:
            return dict(arguments)
        parameters = parameters_of(constructor)
        unwanted -= set(parameters)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return {name: value for name, value in arguments.items() if name not in unwanted}


def use_trial_urls(spider: Any, job: Job, info: SpiderInfo) -> None:
    urls = json.loads(job.settings.get(TRIAL_URLS, "[]"))
    if urls and info.keys.start:
        is_json = seed_format(spider, may_try=True) == "json"
        seeds = [
            (json.dumps({"url": url}) if is_json else url).encode(info.encoding) for url in urls
        ]
        names = job.store.names.crawl(job.crawl_id(spider.name))
        Seeding(job.store.client, names, info.keys.start, "list").add(seeds)
    elif urls:
        start_from(spider, urls)
