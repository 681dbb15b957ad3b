"""Hooks on FilesPipeline and ImagesPipeline, whose downloads pass neither scheduler nor spider."""

import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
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

_FILE_EVENTS = {"os.rename", "os.remove", "shutil.copyfile"}
_PROGRAM_EVENTS = {"subprocess.Popen", "os.system"}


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


def watch_stores(crawler: Any, watch: Callable[[str], Callable[[str], None]]) -> list["StoreWatch"]:
    """`watch` gets each local store's folder, and returns the `notify` for it."""
    storing = (each for each in _pipelines(crawler) if hasattr(each, "store"))
    local = [each for each in storing if extends(each.store.__class__, "FSFilesStore")]
    return [StoreWatch(each, watch(str(each.store.basedir))) for each in local]


class StoreWatch:
    """Gives `notify` each path at which a file was saved, found, moved or removed, from the store.

    Many pipelines rename their files in `item_completed`, so an item's paths are held until then.
    Some write them past the store's methods, and only Python's audit events tell of either.
    Nothing tells what another program writes, so the store is searched if one was pointed at it.
    """

    def __init__(self, pipeline: Any, notify: Callable[[str], None]) -> None:
        self._pipeline, self._notify = pipeline, notify
        self._root = os.path.abspath(pipeline.store.basedir)  # noqa: PTH100
        self._held: dict[int, list[str]] = {}
        self._known: set[str] = set()  # With their folders. Nothing else that moves is a download.
        self._item, self._has_found = 0, False
        self._saving_for: ContextVar[int] = ContextVar("saving_for", default=0)
        self._programs_since: float | None = None
        self._older: set[str] = set()
        self._found: dict[str, tuple[float, int]] = {}
        self._save = wrap(pipeline.store, "persist_file", self._on_save)
        self._look = wrap(pipeline.store, "stat_file", self._on_look)
        self._requests = wrap(pipeline, "get_media_requests", self._on_item)
        self._begin = wrap(pipeline, "media_to_download", self._on_begin)
        self._downloaded = wrap(pipeline, "file_downloaded", self._on_download)
        self._completed = wrap(pipeline, "item_completed", self._on_completed)
        sys.addaudithook(self._on_event)

    def close(self) -> None:
        for item in list(self._held):
            self._release(item)
        self._older.clear()  # A program may have written one of them anew.

    def search(self) -> None:
        """For what other programs have written. A file that has changed since is given again."""
        if self._programs_since is None:
            return
        for folder, _, names in os.walk(self._root):
            prefix = os.path.join(folder, "")[len(self._root) + 1 :]  # noqa: PTH118
            for path in {prefix + name for name in names} - self._known - self._older:
                with suppress(FileNotFoundError):
                    stat = Path(self._root, path).stat()
                    if stat.st_ctime < self._programs_since:
                        self._older.add(path)
                    elif self._found.get(path) != (state := (stat.st_ctime, stat.st_size)):
                        self._found[path] = state
                        self._notify(path)

    def _release(self, item: int) -> None:
        for path in self._held.pop(item, ()):
            self._notify(path)

    def _note(self, path: object) -> None:
        self._tell(str(path), self._held.get(self._saving_for.get() or self._item))

    def _tell(self, path: str, held: list[str] | None = None) -> None:
        file = Path(f"./{path}")
        self._known.update(map(str, (file, *file.parents[:-1])))
        (self._notify if held is None else held.append)(path)

    def _on_save(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        result = self._save(path, *args, **kwargs)
        self._note(path)
        return result

    def _on_look(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        if result := self._look(path, *args, **kwargs):
            self._has_found = True
            self._note(path)
        return result

    def _on_item(self, item: Any, *args: Any, **kwargs: Any) -> Any:
        requests = self._requests(item, *args, **kwargs)
        self._held.setdefault(id(item), [])
        return requests

    def _on_begin(self, request: Request, info: Any, *args: Any, **kwargs: Any) -> Any:
        """Scrapy does not look for the thumbnails of an image that it has."""
        self._item, self._has_found = id(item := kwargs.get("item")), False
        result = self._begin(request, info, *args, **kwargs)
        for name in getattr(self._pipeline, "thumbs", ()) if self._has_found else ():
            with suppress(Exception):  # A project's own method may need the response.
                self._note(self._pipeline.thumb_path(request, name, info=info, item=item))
        return result

    def _on_download(self, *args: Any, **kwargs: Any) -> Any:
        with self._saving(kwargs.get("item")):
            return self._downloaded(*args, **kwargs)

    def _on_completed(self, results: Any, item: Any, *args: Any, **kwargs: Any) -> Any:
        async def awaited(result: Any, ending: ExitStack) -> Any:
            with ending, self._saving(item):
                return await result

        with ExitStack() as ending, self._saving(item):
            ending.callback(self._release, id(item))
            result = self._completed(results, item, *args, **kwargs)
            return awaited(result, ending.pop_all()) if inspect.iscoroutine(result) else result

    @contextmanager
    def _saving(self, item: Any) -> Iterator[None]:
        """What else is written in the store, such as a feed, is no download, and may be open."""
        self._item, token = id(item), self._saving_for.set(id(item))
        try:
            yield
        finally:
            self._saving_for.reset(token)

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            is_new = self._saving_for.get() and args[2] & os.O_TRUNC
            if is_new and (path := self._inside(args[0])):
                self._note(path)
        elif event in _FILE_EVENTS:
            source, target = self._inside(args[0]), self._inside(args[1])
            if target and (self._saving_for.get() or source in self._known):
                self._tell(target)
            if source in self._known and event != "shutil.copyfile":
                self._tell(source)
                if event == "os.rename" and not target:  # It is then on record as not arrived.
                    self._tell(os.path.relpath(os.fsdecode(args[1]), self._root))
        elif event in _PROGRAM_EVENTS and Path(self._root).name in repr(args[:3]):  # Not its env.
            self._programs_since = self._programs_since or time.time() - 1  # A file's clock lags.

    def _inside(self, file: Any) -> str:
        """Its path from the store, or "" if it is not in there."""
        with suppress(TypeError, ValueError):  # It may be a descriptor.
            return str(Path(os.path.abspath(os.fsdecode(file))).relative_to(self._root))  # noqa: PTH100
        return ""


def _pipelines(crawler: Any) -> list[Any]:
    every = getattr(crawler.engine.scraper.itemproc, "middlewares", ())
    return [each for each in every if extends(each.__class__, "MediaPipeline")]
