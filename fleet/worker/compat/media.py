"""Hooks on FilesPipeline and ImagesPipeline, whose downloads pass neither scheduler nor spider."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.request import request_from_dict
from twisted.python.failure import Failure

from .components import extends, path_of
from .downloader import reset_attempts
from .hooks import wrap
from .scraper import item_source


@dataclass
class MediaDownload:
    """`source` produced the item that named the file. `status` is None if nothing was received."""

    request: Request
    source: object
    pipeline: Any
    item: Any
    status: int | None = None
    error: BaseException | None = None


def watch_media_failures(crawler: Any, notify: Callable[[MediaDownload], None]) -> None:
    for pipeline in _pipelines(crawler):
        _watch_media(pipeline, crawler.request_fingerprinter.fingerprint, notify)


def _watch_media(
    pipeline: Any, fingerprint: Callable[[Request], bytes], notify: Callable[[MediaDownload], None]
) -> None:
    """The pipeline's own result has lost the cause, so that is noted on the way."""
    by_fingerprint: dict[bytes, MediaDownload] = {}

    def on_begin(request: Request, *args: Any, **kwargs: Any) -> Any:
        download = MediaDownload(request, item_source.get(), pipeline, kwargs.get("item"))
        by_fingerprint[fingerprint(request)] = download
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


async def fetch_again(crawler: Any, pipeline_path: str, fields: Any, item: Any) -> None:
    """Have a pipeline get one of an item's files, without calling its `item_completed`.

    `fields` are those of the file's request.
    """
    reset_attempts(request := request_from_dict(fields))
    by_path = {path_of(type(each)): each for each in _pipelines(crawler)}
    pipeline = by_path[pipeline_path]
    pipeline.spiderinfo.downloaded.pop(crawler.request_fingerprinter.fingerprint(request), None)
    result = deferred_from_coro(pipeline._process_request(request, pipeline.spiderinfo, item))
    await maybe_deferred_to_future(result.addErrback(lambda _: None))


def watch_saved_files(crawler: Any, watch: Callable[[str], Callable[[str], None]]) -> bool:
    """`watch` gets each local store's folder. What it returns gets the path of each file that is
    saved there, or is found there and so may not be downloaded. False if there is no such store."""
    storing = (each for each in _pipelines(crawler) if hasattr(each, "store"))
    local = [each for each in storing if extends(each.store.__class__, "FSFilesStore")]
    for pipeline in local:
        _watch_store(pipeline, watch(str(pipeline.store.basedir)))
    return bool(local)


def _watch_store(pipeline: Any, notify: Callable[[str], None]) -> None:
    found: list[Any] = []

    def on_save(path: Any, *args: Any, **kwargs: Any) -> Any:
        result = save(path, *args, **kwargs)
        notify(str(path))
        return result

    def on_look(path: Any, *args: Any, **kwargs: Any) -> Any:
        if result := look(path, *args, **kwargs):
            found.append(path)
            notify(str(path))
        return result

    def on_begin(request: Request, info: Any, *args: Any, **kwargs: Any) -> Any:
        """Scrapy does not look for the thumbnails of an image that it has."""
        found.clear()
        result = begin(request, info, *args, **kwargs)
        for name in getattr(pipeline, "thumbs", ()) if found else ():
            with suppress(Exception):  # A project's own method may need the response.
                notify(str(pipeline.thumb_path(request, name, info=info, item=kwargs.get("item"))))
        return result

    save = wrap(pipeline.store, "persist_file", on_save)
    look = wrap(pipeline.store, "stat_file", on_look)
    begin = wrap(pipeline, "media_to_download", on_begin)


def _pipelines(crawler: Any) -> list[Any]:
    every = getattr(crawler.engine.scraper.itemproc, "middlewares", ())
    return [each for each in every if extends(each.__class__, "MediaPipeline")]
