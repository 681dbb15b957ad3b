"""What a job changes in the project's settings: its Redis keys, the files that workers must not
share, and what a trial or a replay does without."""

import atexit
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy_redis import defaults

from ...store.names import CrawlNames, tagged
from ...store.project.spiders import DELTAFETCH, NO_PIPELINES, TRIAL
from ..compat.components import FORCED, add_component, path_of
from ..compat.redis_components import rename_start_keys
from ..job import Job
from ..probe.spider_info import CLOSE_LIMITS, PIPELINES_OFF, has_stock_redis_queue
from .working_dir import lock

_KEY_SETTINGS = {
    "REDIS_START_URLS_KEY": defaults.START_URLS_KEY,
    "SCHEDULER_QUEUE_KEY": defaults.SCHEDULER_QUEUE_KEY,
    "SCHEDULER_DUPEFILTER_KEY": defaults.SCHEDULER_DUPEFILTER_KEY,
    "REDIS_ITEMS_KEY": defaults.PIPELINE_KEY,
}
_FILE_SCHEMES = ("", "file", "ftp", "ftps", "gs", "s3", "sftp")
_STREAM = re.compile(r"stdout:|(file://)?/dev/(std|null|fd/)")
_REMOTE = re.compile(r"(?P<scheme>\w[\w+.-]+)://[^/]*(?P<path>[^?#]*)")
_EXTENSION = re.compile(r"(\.[a-z]\w*(\.(gz|bz2|xz|lzma|zst))?)?$", re.IGNORECASE)
# As long as the ids that `fleet jobs` shows.
_TAG_LENGTH = 8
_NO_OUTPUTS: dict[str, object] = {
    "ITEM_PIPELINES": {},
    "ITEM_PIPELINES_BASE": {},
    "FEEDS": {},
    "FEED_URI": None,
    "STATSMAILER_RCPTS": [],
    "MEMUSAGE_NOTIFY_MAIL": [],
}
# Each would answer, or skip, the pages that it has had.
_REPLAY: dict[str, object] = {"HTTPCACHE_ENABLED": False, DELTAFETCH: False}
# No browser starts. The kept pages end where a limit ended their run, which it may have passed.
_OFFLINE_REPLAY = _REPLAY | {
    "DOWNLOAD_HANDLERS": {},
    "DOWNLOAD_HANDLERS_BY_NAME": {},
    **{f"CLOSESPIDER_{name}": 0 for name in CLOSE_LIMITS if name != "ERRORCOUNT"},
}
_KEPT_PACKAGES = ("scrapy", __name__.partition(".")[0])


def use_run_keys(spider: Any, settings: BaseSettings, names: CrawlNames) -> None:
    """Point a spider's Scrapy-Redis keys at those of its run, except where its items go."""
    is_stock = has_stock_redis_queue(settings)
    keys = {
        "REDIS_START_URLS_KEY": names.seeds,
        "REDIS_START_URLS_AS_SET": False,
        "REDIS_START_URLS_AS_ZSET": False,
        "SCHEDULER_QUEUE_KEY": names.queue if is_stock else names.own_queue,
        "SCHEDULER_DUPEFILTER_KEY": names.dupefilter if is_stock else names.own_dupefilter,
        "STATS_KEY": names.own_stats,
    }
    settings.setdict(keys, FORCED)
    rename_start_keys(spider, lambda key: [names.seeds] if isinstance(key, list) else names.seeds)


def tag_keys(spider: Any, settings: BaseSettings) -> None:
    """On a Cluster, give all of a spider's keys one hash tag, so that one script can reach them."""

    def tag(template: Any) -> Any:
        if isinstance(template, list):
            return [tag(each) for each in template]
        key = template.replace("%(name)s", spider.name).replace("%(spider)s", spider.name)
        return tagged(key, spider.name)

    for name, default in _KEY_SETTINGS.items():
        settings.set(name, tag(settings.get(name) or default), FORCED)
    rename_start_keys(spider, tag)


class OwnFiles:
    """Keeps jobs from sharing a JOBDIR or a feed's file, in which they would overwrite each other.

    It is the first extension: the settings are final by then, and no other has read them.
    """

    job: ClassVar[Job]

    @classmethod
    def install(cls, settings: BaseSettings, job: Job) -> None:
        cls.job = job
        add_component(settings, "EXTENSIONS", cls, -10_000)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> None:
        settings, job = crawler.settings, cls.job
        if named := settings.get("JOBDIR"):
            settings.set("JOBDIR", _new_job_dir(Path(named, "fleet-jobs")), FORCED)
        if job.spec and not job.spec.keeps_feed_names:
            if feeds := settings.getdict("FEEDS"):
                renamed = {own_uri(uri, job.id): options for uri, options in feeds.items()}
                settings.set("FEEDS", renamed, FORCED)
            if uri := settings.get("FEED_URI"):
                settings.set("FEED_URI", own_uri(uri, job.id), FORCED)
        raise NotConfigured


def _new_job_dir(parent: Path) -> str:
    """What another job left in a JOBDIR would make this one skip pages. Switching it off would not
    do: a project may need `spider.state`, or a queue that is too large for memory.

    It goes when this process ends, or after kill -9, when a later job finds no other running.
    """
    parent.mkdir(parents=True, exist_ok=True)
    in_use = os.open(parent / ".in-use", os.O_RDWR | os.O_CREAT)  # Never closed.
    if lock(in_use, exclusive=True):
        for abandoned in parent.glob("job-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
    lock(in_use, exclusive=False, wait=True)
    folder = tempfile.mkdtemp(prefix="job-", dir=parent.absolute())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def own_uri(uri: str | Path, job_id: str) -> str | Path:
    """`out.jsonl.gz` becomes `out-c81f02d4.jsonl.gz`. What is not a shared file stays as it is."""
    if isinstance(uri, Path):
        return Path(own_uri(str(uri), job_id))
    if job_id in uri or "%(_job)" in uri or _STREAM.match(uri):
        return uri
    remote = _REMOTE.match(uri)
    scheme, start, end = (remote["scheme"], *remote.span("path")) if remote else ("", 0, len(uri))
    extension = _EXTENSION.search(uri, start, end)
    assert extension is not None
    # A storage of the project's own may name a table or a topic, which workers can share.
    if scheme not in _FILE_SCHEMES and not extension[0]:
        return uri
    return f"{uri[: extension.start()]}-{job_id[-_TAG_LENGTH:]}{uri[extension.start() :]}"


class SwitchOff:
    """Switches off what a trial or a replay must do without, such as the project's outputs. It is
    the last add-on: the spider and the others have had their say, and no extension is built."""

    job: ClassVar[Job]

    @classmethod
    def install(cls, settings: BaseSettings, job: Job) -> None:
        cls.job = job
        settings.set("ADDONS", {**settings["ADDONS"], path_of(cls): 10**9}, FORCED)

    def update_settings(self, settings: BaseSettings) -> None:
        replay, trial = self.job.replay, self.job.settings.get(TRIAL)
        if replay:
            settings.setdict(_REPLAY if replay.fetches_missing else _OFFLINE_REPLAY, FORCED)
        if trial == NO_PIPELINES or (replay and not replay.has_pipelines):
            pipelines = settings.getwithbase("ITEM_PIPELINES").items()
            names = (path_of(each).rpartition(".")[2] for each, on in pipelines if on is not None)
            settings.setdict(_NO_OUTPUTS | {PIPELINES_OFF: list(names)}, FORCED)
        if trial == NO_PIPELINES:
            for extensions in (settings["EXTENSIONS"], settings["EXTENSIONS_BASE"]):
                for extension in list(extensions):
                    if path_of(extension).partition(".")[0] not in _KEPT_PACKAGES:
                        extensions.set(extension, None, FORCED)
