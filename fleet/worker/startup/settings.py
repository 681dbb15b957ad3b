"""What a job changes in the project's settings: its Redis keys, the files that workers must not
share, and a trial's outputs."""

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
from ..compat.redis_components import rename_start_keys
from ..probe.spider_info import has_stock_redis_queue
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
_OFF: dict[str, object] = {
    "ITEM_PIPELINES": {},
    "ITEM_PIPELINES_BASE": {},
    "FEEDS": {},
    "FEED_URI": None,
    "STATSMAILER_RCPTS": [],
    "MEMUSAGE_NOTIFY_MAIL": [],
}
_KEPT_PACKAGES = ("scrapy", __name__.partition(".")[0])


def use_run_keys(spider: Any, settings: BaseSettings, names: CrawlNames, priority: int) -> None:
    """Call it with the spider's class, and again with the spider: its constructor may set a key."""
    is_stock = has_stock_redis_queue(settings)
    keys = {
        "REDIS_START_URLS_KEY": names.seeds,
        "REDIS_START_URLS_AS_SET": False,
        "REDIS_START_URLS_AS_ZSET": False,
        "SCHEDULER_QUEUE_KEY": names.queue if is_stock else names.own_queue,
        "SCHEDULER_DUPEFILTER_KEY": names.dupefilter if is_stock else names.own_dupefilter,
        "STATS_KEY": names.own_stats,
    }
    settings.setdict(keys, priority)
    rename_start_keys(spider, lambda key: [names.seeds] if isinstance(key, list) else names.seeds)


def tag_keys(spider: Any, settings: BaseSettings, priority: int) -> None:
    """Call it with the spider's class, and again with the spider: its constructor may set a key."""

    def tag(template: Any) -> Any:
        if isinstance(template, list):
            return [tag(each) for each in template]
        key = template.replace("%(name)s", spider.name).replace("%(spider)s", spider.name)
        return tagged(key, spider.name)

    for name, default in _KEY_SETTINGS.items():
        settings.set(name, tag(settings.get(name) or default), priority)
    rename_start_keys(spider, tag)


class JobDir:
    """An extension, to be built before any that reads JOBDIR: the settings are final by then."""

    priority: ClassVar[int]

    @classmethod
    def install(cls, settings: BaseSettings, priority: int) -> None:
        cls.priority = priority
        settings["EXTENSIONS_BASE"].set(f"{__name__}.JobDir", -10_001, priority)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> None:
        if named := crawler.settings.get("JOBDIR"):
            crawler.settings.set("JOBDIR", _new_folder(Path(named, "fleet-jobs")), cls.priority)
        raise NotConfigured


def _new_folder(parent: Path) -> str:
    """It goes when this process ends, or after kill -9, when a later job finds no other running."""
    parent.mkdir(parents=True, exist_ok=True)
    in_use = os.open(parent / ".in-use", os.O_RDWR | os.O_CREAT)  # Never closed.
    if lock(in_use, exclusive=True):
        for abandoned in parent.glob("job-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
    lock(in_use, exclusive=False, wait=True)
    folder = tempfile.mkdtemp(prefix="job-", dir=parent.absolute())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class FeedNames:
    """An extension, to be built before Scrapy's FeedExporter: the settings are final by then."""

    job_id: ClassVar[str]
    priority: ClassVar[int]

    @classmethod
    def install(cls, settings: BaseSettings, job_id: str, priority: int) -> None:
        cls.job_id, cls.priority = job_id, priority
        settings["EXTENSIONS_BASE"].set(f"{__name__}.FeedNames", -10_000, priority)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> None:
        settings = crawler.settings
        if feeds := settings.getdict("FEEDS"):
            renamed = {own_uri(uri, cls.job_id): options for uri, options in feeds.items()}
            settings.set("FEEDS", renamed, cls.priority)
        if uri := settings.get("FEED_URI"):
            settings.set("FEED_URI", own_uri(uri, cls.job_id), cls.priority)
        raise NotConfigured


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


class NoOutputs:
    """The last add-on. The spider and the others have had their say, and no extension is built."""

    priority: int

    @classmethod
    def install(cls, settings: BaseSettings, priority: int) -> None:
        cls.priority = priority
        settings.set("ADDONS", {**settings["ADDONS"], f"{__name__}.NoOutputs": 10**9}, priority)

    def update_settings(self, settings: BaseSettings) -> None:
        settings.setdict(_OFF, self.priority)
        for extensions in (settings["EXTENSIONS"], settings["EXTENSIONS_BASE"]):
            for extension in list(extensions):
                path = extension if isinstance(extension, str) else extension.__module__
                if path.partition(".")[0] not in _KEPT_PACKAGES:
                    extensions.set(extension, None, self.priority)
