"""Gives each worker a feed file of its own. With one URI, workers would overwrite each other."""

import re
from pathlib import Path
from typing import ClassVar

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings

_FILE_SCHEMES = ("", "file", "ftp", "ftps", "gs", "s3", "sftp")
_STREAM = re.compile(r"stdout:|(file://)?/dev/(std|null|fd/)")
_REMOTE = re.compile(r"(?P<scheme>\w[\w+.-]+)://[^/]*(?P<path>[^?#]*)")
_EXTENSION = re.compile(r"(\.[a-z]\w*(\.(gz|bz2|xz|lzma|zst))?)?$", re.IGNORECASE)
# As long as the ids that `fleet jobs` shows.
_TAG_LENGTH = 8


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
