"""The downloads of FilesPipeline and ImagesPipeline, which pass neither scheduler nor spider."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scrapy import Request
from scrapy.http import Response
from twisted.python.failure import Failure

from .hooks import wrap
from .scraper import item_source


@dataclass
class MediaDownload:
    """`source` produced the item that named the file. `status` is None if nothing was received."""

    request: Request
    source: object
    status: int | None = None
    error: BaseException | None = None


def watch_media_failures(crawler: Any, notify: Callable[[MediaDownload], None]) -> None:
    media = sys.modules.get("scrapy.pipelines.media")  # Imported only if the project uses it.
    for pipeline in crawler.engine.scraper.itemproc.middlewares if media else ():
        if media and isinstance(pipeline, media.MediaPipeline):
            _watch(pipeline, crawler.request_fingerprinter.fingerprint, notify)


def _watch(
    pipeline: Any, fingerprint: Callable[[Request], bytes], notify: Callable[[MediaDownload], None]
) -> None:
    """The pipeline's own result has lost the cause, so that is noted on the way."""
    by_fingerprint: dict[bytes, MediaDownload] = {}

    def on_begin(request: Request, *args: Any, **kwargs: Any) -> Any:
        by_fingerprint[fingerprint(request)] = MediaDownload(request, item_source.get())
        return begin(request, *args, **kwargs)

    def on_response(response: Response, request: Request, *args: Any, **kwargs: Any) -> Any:
        if download := by_fingerprint.get(fingerprint(request)):
            download.status = response.status
        return downloaded(response, request, *args, **kwargs)

    def on_error(failure: Failure, request: Request, *args: Any, **kwargs: Any) -> Any:
        if download := by_fingerprint.get(fingerprint(request)):
            download.error = failure.value
        return failed(failure, request, *args, **kwargs)

    def on_end(result: Any, key: bytes, *args: Any) -> Any:
        if download := by_fingerprint.pop(key, None):
            if download.error is None and isinstance(result, Failure):
                download.error = result.value
            if download.error is not None:
                notify(download)
        return end(result, key, *args)

    begin = wrap(pipeline, "media_to_download", on_begin)
    downloaded = wrap(pipeline, "media_downloaded", on_response)
    failed = wrap(pipeline, "media_failed", on_error)
    end = wrap(pipeline, "_cache_result_and_execute_waiters", on_end)
