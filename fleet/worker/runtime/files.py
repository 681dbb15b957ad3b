"""The files that a media pipeline could not get: listing them as failed, and retrying them.

A retry fetches only the file. Its page has succeeded and its item is stored, as under Scrapy.
"""

import pickle
from typing import Any

from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro

from ...store.crawl.failures import FILE_PREFIX
from ...store.crawl.results import WorkResult
from ..compat.components import path_of
from ..compat.media import MediaDownload, fetch_again
from ..compat.scraper import failure_behind
from ..extensions.files import SavedFiles
from .claims import Claim, Claims

# It is also the entry's callback, so that no other worker takes the file for a page.
_FILE = "_fleet_file"


class FailedFiles:
    def __init__(self, queue: Any, claims: Claims, saved: SavedFiles | None) -> None:
        self._crawler, self._serializer = queue.spider.crawler, queue.serializer
        self._claims, self._saved = claims, saved

    def add(self, download: MediaDownload) -> None:
        claims, error, source = self._claims, download.error, download.source
        details = [f"for an item of {source.url}"] if isinstance(source, Response) else []
        if download.status not in (None, 200):
            reason = f"HTTP {download.status}"
        else:
            details.insert(0, str(error))
            if isinstance(error, IgnoreRequest):
                reason = failure_behind(error) or "ignored"
            else:
                reason = "not stored" if download.status else type(error).__name__
        try:
            payload = self._payload(download)
        except Exception:
            payload = b""
            details.insert(0, "it can't be retried, as its item or request can't be serialized")
        url, detail = download.request.url, ", ".join(filter(None, details))
        failure = claims.failure_record(url, FILE_PREFIX + reason, detail, retryable=bool(payload))
        claims.outbox.add(WorkResult.lost(failure, payload))

    def takes(self, claim: Claim) -> bool:
        """If the claim is on a file, fetch that, and then finish the claim."""
        if claim.is_seed or _FILE.encode() not in claim.payload:
            return False
        try:
            entry = self._serializer.loads(claim.payload)
            pipeline, request, item = pickle.loads(entry[_FILE])
        except Exception:
            return False  # The dispatcher says why it can't be loaded.
        claim.url = entry["url"]
        deferred_from_coro(self._retry(claim, pipeline, request, item))
        return True

    def _payload(self, download: MediaDownload) -> Any:
        request = download.request.replace(callback=None, errback=None)
        file = pickle.dumps((path_of(type(download.pipeline)), request.to_dict(), download.item), 4)
        entry = {"url": request.url, "method": request.method, "callback": _FILE, _FILE: file}
        return self._serializer.dumps(entry)

    async def _retry(self, claim: Claim, pipeline: str, fields: dict[str, Any], item: Any) -> None:
        """If the download fails again, it is listed again, as it was the first time."""
        try:
            await fetch_again(self._crawler, pipeline, fields, item)
        except Exception as error:
            claim.fail(f"{FILE_PREFIX}cannot be loaded", f"{type(error).__name__}: {error}")
        if self._saved:
            await self._saved.record()
        self._claims.finish(claim)
