"""Lists the files and images that a media pipeline could not get."""

from functools import partial

from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ...store.crawl.failures import FILE_PREFIX
from ...store.crawl.results import Result
from ..compat.drops import failure_behind
from ..compat.media import MediaDownload, watch_media_failures
from .claims import Claims


def list_failed_files(crawler: Crawler, claims: Claims) -> None:
    watch_media_failures(crawler, partial(_list, claims))


def _list(claims: Claims, download: MediaDownload) -> None:
    """Its page succeeds and its item is stored, as under Scrapy, so there is nothing to retry."""
    error, source = download.error, download.source
    details = [f"for an item of {source.url}"] if isinstance(source, Response) else []
    if download.status not in (None, 200):
        reason = f"HTTP {download.status}"
    else:
        details.insert(0, str(error))
        if isinstance(error, IgnoreRequest):
            reason = failure_behind(error) or "ignored"
        else:
            reason = "not stored" if download.status else type(error).__name__
    url, detail = download.request.url, ", ".join(filter(None, details))
    failure = claims.failure_record(url, FILE_PREFIX + reason, detail, retryable=False)
    claims.outbox.add(Result.lost(failure))
