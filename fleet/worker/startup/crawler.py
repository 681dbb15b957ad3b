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
from typing import Any, ClassVar, NoReturn

from redis import BusyLoadingError, RedisError
from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ...storage import StorageError
from ...store import NewerFormatError, Store
from ...store.advice import cannot_keep_unique, unenforceable
from ...store.crawl.coverage import UNIQUE
from ...store.crawl.frontier import TRIAL_URLS, Seeding
from ...store.crawl.history import History
from ...store.crawl.records import CrawlRecords
from ...store.names import tagged
from ...store.project.spiders import PROXY_SETTING, TRIAL, SpiderInfo
from ..compat.browser import browser_handlers
from ..compat.components import FORCED, add_component, parameters_of
from ..compat.downloader import wrap_sending
from ..compat.engine import start_from, start_with, support_start_requests, wrap_crawl
from ..compat.items import why_not_exportable
from ..compat.redis_components import close_when_idle, wrap_item_keys
from ..extensions.browser import Browsers, refuse_selenium, why_no_browser, why_not_through_proxy
from ..extensions.files import SEND_FILES, SavedFiles, send_files_left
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
from .settings import OwnFiles, SwitchOff, tag_keys, use_run_keys
from .sharing import share_queue, why_alone

# A failover takes a little over 30 s with Sentinel's defaults, and `fleet start` waits 90 s.
FAILOVER_SECONDS = 60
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
        if job.spec and job.spec.tries_browser and (cause := why_no_browser(job)):
            job.end(error=job.secrets.mask(cause))
            os._exit(1)
        _leave_after_errand(job)
        settings = crawler.settings
        settings.setdict(job.settings, "cmdline")
        if settings.get(PROXY_SETTING):  # A spider may start its browser as it is built.
            refuse_selenium(job)
        redis = connection.settings(settings.getdict("REDIS_PARAMS"))
        settings.setdict(redis, FORCED)
        if job.is_probe:
            settings.set(UNBUILT_EXTENSIONS, settings["EXTENSIONS"], FORCED)
            settings.setdict({"EXTENSIONS": {}, "EXTENSIONS_BASE": {}}, FORCED)
        elif job.spec:  # Nothing would tell whoever used curl of a file's new name.
            OwnFiles.install(settings, job)
            job.metrics.append(DisabledComponents(settings, job).read)
        if job.shares_limits:  # The runtime applies them to the crawl as a whole.
            settings["EXTENSIONS_BASE"].set(_CLOSE_SPIDER, None, FORCED)
        if job.replay or TRIAL in job.settings:
            SwitchOff.install(settings, job)
        add_component(settings, "EXTENSIONS", JobExtension, 10_000)
        _choose_keys(job, crawler.spidercls, settings)
        return _accepted_arguments(crawler.spidercls, arguments) | job.args

    wrap_crawl(prepare, on_error=job.fail)


def _leave_after_errand(job: Job) -> None:
    """Some probes are only for storage. They need the project's variables, but not its spider."""
    error = None
    if job.spec and job.spec.sends_files:
        error = send_files_left(job, job.spec.sends_files)
    elif name := job.spec and job.spec.tries_storage:
        try:
            job.storage.put(f"{name}/{job.host}", job.storage.get(name) or b"", evictable=True)
        except StorageError as raised:
            error = str(raised)
    else:
        return
    job.end(close_reason="probed", error=error)
    os._exit(0)


class JobExtension:
    """An extension is the first code to see the built spider together with its final settings."""

    job: ClassVar[Job]
    runtime: ClassVar[bool]

    def __init__(self, crawler: Crawler) -> None:
        job, spider, settings = self.job, crawler.spider, crawler.settings
        assert spider is not None
        persists = all(settings.getbool(name) == on for name, on in KEEP_THE_QUEUE.items())
        settings.setdict(KEEP_THE_QUEUE | {PERSISTS: persists}, FORCED)
        unshareable = share_queue(spider) if job.is_shared_run else None
        _choose_keys(job, spider, settings)
        _choose_item_keys(job, spider)
        _use_kept_requests(spider, job)
        info = job.despite_outage(lambda: publish_spider_info(spider, crawler, job, self.runtime))
        records = job.store.crawl(job.crawl_id(spider.name), info.keys)
        _leave_unless_fit(job, spider, info, records, unshareable)
        support_start_requests(spider)
        _use_trial_urls(spider, job, info)
        proxy = Proxy(urls, settings) if (urls := settings.get(PROXY_SETTING)) else None
        self._browsers = Browsers(crawler, job, proxy) if browser_handlers(settings) else None
        sends_files = settings.getbool(SEND_FILES, True) and TRIAL not in job.settings
        self._files = SavedFiles(crawler, job, job.crawl_id(spider.name)) if sends_files else None
        if info.leases:
            scheduler = _scheduler_for(info)
            scheduler.browsers, scheduler.saved_files = self._browsers, self._files
            scheduler.install(settings, job, info, proxy)
            job.update(leases=True)
        else:
            self._do_without_runtime(spider, info, records, proxy)
        names = job.names(spider.name)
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

    def _do_without_runtime(
        self, spider: Spider, info: SpiderInfo, records: CrawlRecords, proxy: Proxy | None
    ) -> None:
        job, crawler = self.job, spider.crawler
        if scrapy := info.untrusted_scrapy:
            logger.warning(info.warnings[0])
            job.despite_outage(lambda: records.increment(f"failed_self_test:{scrapy}"))
        if proxy:
            wrap_sending(crawler, [proxy], elsewhere=[proxy])
        job.metrics.append(DirectItems(crawler, job, info, records.coverage).read)
        if job.run:
            close_when_idle(spider)
        elif job.shares_limits and close_limits(crawler.settings):  # Then each worker has its own.
            self._close_spider = load_object(_CLOSE_SPIDER).from_crawler(crawler)

    def _engine_started(self) -> None:
        gc.enable()
        self.job.update(phase="running")

    def _spider_closed(self, reason: str) -> None:
        self.job.update(phase="closing", close_reason=reason)


def _choose_keys(job: Job, spider: Any, settings: BaseSettings) -> None:
    """Call it with the spider's class, and again with the spider: its constructor may set a key."""
    if job.run:
        use_run_keys(spider, settings, job.store.names.crawl(job.run))
    elif job.store.names.is_cluster:
        tag_keys(spider, settings)


def _choose_item_keys(job: Job, spider: Spider) -> None:
    settings, names = spider.settings, job.names(spider.name)
    if TRIAL in job.settings:  # Nothing delivers them, and they are removed with the trial.
        settings.set("REDIS_ITEMS_KEY", names.undelivered, FORCED)
        wrap_item_keys(settings, lambda key, spider: names.undelivered)
    elif job.store.names.is_cluster:  # A pipeline may choose a key for each item.
        wrap_item_keys(settings, tagged, only_in=job.store.client)


def _leave_unless_fit(
    job: Job, spider: Spider, info: SpiderInfo, records: CrawlRecords, unshareable: str | None
) -> None:
    """The job ends here if it is a probe or is refused, before any pipeline is built or opened."""

    def leave() -> NoReturn:
        job.end(close_reason="probed" if job.is_probe else "refused")
        os._exit(0)

    def refuse_job(cause: str, *, runs_alone: bool = False) -> NoReturn:
        if not job.run:
            raise ValueError(cause)
        logger.log(logging.INFO if runs_alone else logging.ERROR, cause)
        job.despite_outage(partial(records.refuse_run, cause, runs_alone=runs_alone))
        leave()

    if cause := why_not_exportable(spider.settings, info.feed):
        refuse_job(cause)
    if unshareable:
        refuse_job(unshareable, runs_alone=True)
    if job.is_probe:
        leave()
    if job.is_shared_run and (cause := why_alone(spider, info, job)):
        refuse_job(cause, runs_alone=True)
    if cause := _why_unenforceable(job, spider, info, records):
        refuse_job(cause)
    if job.spec and job.spec.dupefilter and not (info.leases or job.run):
        # The supervisor starts jobs without a probe, and this job would drop every link.
        refuse_job(f"This crawl's dupefilter needs the runtime. {info.warnings[0]}")


def _why_unenforceable(
    job: Job, spider: Spider, info: SpiderInfo, records: CrawlRecords
) -> str | None:
    if spider.settings.get(UNIQUE) and (exposed := info.gets_repeats(is_lone=job.is_lone)):
        return f"{cannot_keep_unique(exposed)} in this job. Remove unique from the inventory."
    if job.replay and not info.leases:
        return f"A replay needs the worker runtime. {info.warnings[0]}"
    if cause := why_not_through_proxy(spider.settings):
        return cause
    steered_by = () if info.leases else job.despite_outage(records.steered_by)
    return " ".join(unenforceable(spider.name, info, spider.settings, steered_by) or ())


def _scheduler_for(info: SpiderInfo) -> Any:
    """Only the one is imported, and the egg has neither with `runtime = false`."""
    if info.own_scheduler:
        from ..runtime.lone import LoneScheduler

        return LoneScheduler
    from ..runtime.shared import LeasingScheduler

    return LeasingScheduler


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


def _use_kept_requests(spider: Spider, job: Job) -> None:
    if job.replay and (job.replay.only or job.replay.lacks_seeds):
        from ..runtime.replay import first_requests

        start_with(spider, partial(first_requests, spider, job, job.replay))


def _use_trial_urls(spider: Any, job: Job, info: SpiderInfo) -> None:
    """A trial begins at the URLs that it was given. That spares it a probe for the seeds' form."""
    urls = json.loads(job.settings.get(TRIAL_URLS, "[]"))
    if urls and info.keys.start:
        is_json = seed_format(spider, may_try=True) == "json"
        seeds = [
            (json.dumps({"url": url}) if is_json else url).encode(info.encoding) for url in urls
        ]
        Seeding(job.store.client, job.names(spider.name), info.keys.start, "list").add(seeds)
    elif urls:
        start_from(spider, urls)
