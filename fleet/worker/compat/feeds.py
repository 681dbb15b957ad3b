"""Scrapy's feed exports: the files that are open, and getting their rows out of this process."""

import lzma
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydispatch.robustapply import robustApply
from scrapy import signals
from scrapy.extensions.feedexport import FeedExporter, FileFeedStorage
from scrapy.extensions.postprocessing import Bz2Plugin, GzipPlugin, LZMAPlugin
from scrapy.utils.misc import load_object

from .hooks import wrap

# These are not valid until the exporter has written their ending.
_FORMATS_WITH_ENDING = ("json", "xml")


def open_feeds(crawler: Any) -> list["Feed"]:
    """Each feed's current file. With batches, a new one follows each that is full."""
    return [Feed(slot) for exporter in _exporters(crawler) for slot in exporter.slots]


def watch_export_errors(crawler: Any, notify: Callable[[Exception, object], object]) -> None:
    """Call `notify` with the error and the response of an item that a feed could not take.

    Scrapy only logs that, as it does for any handler of a signal.
    """

    def watch(exporter: FeedExporter) -> None:
        def item_scraped(response: object, **named: Any) -> Any:
            try:
                return robustApply(export, response=response, **named)
            except Exception as error:
                notify(error, response)
                raise

        export = wrap(exporter, "item_scraped", item_scraped)
        crawler.signals.disconnect(export, signals.item_scraped)
        crawler.signals.connect(item_scraped, signals.item_scraped)

    for exporter in _exporters(crawler):
        watch(exporter)


def has_failed_upload(crawler: Any) -> bool:
    return any(name.startswith("feedexport/failed_count/") for name in crawler.stats.get_stats())


def _exporters(crawler: Any) -> list[FeedExporter]:
    return [each for each in crawler.extensions.middlewares if isinstance(each, FeedExporter)]


class Feed:
    def __init__(self, slot: Any) -> None:
        self._slot = slot
        self.is_local = isinstance(slot.storage, FileFeedStorage)

    def __hash__(self) -> int:
        return id(self._slot)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Feed) and other._slot is self._slot

    @property
    def location(self) -> str:
        return str(Path(self._slot.storage.path).absolute() if self.is_local else self._slot.uri)

    @property
    def batch_location(self) -> str | None:
        """If it has batches, the URI with the placeholders that tell them apart."""
        if not self._slot.feed_options["batch_item_count"]:
            return None
        template: str = self._slot.uri_template
        return str(Path(template).absolute()) if self.is_local and ":" not in template else template

    @property
    def rows(self) -> int:
        return int(self._slot.itemcount)

    @property
    def is_compressed(self) -> bool:
        """In a format that allows one stream after another in a file."""
        options = self._slot.feed_options
        plugins = [load_object(plugin) for plugin in options.get("postprocessing", ())]
        if plugins == [LZMAPlugin]:
            return options.get("lzma_format") in (None, lzma.FORMAT_XZ)
        return plugins in ([GzipPlugin], [Bz2Plugin])

    @property
    def is_whole_once_flushed(self) -> bool:
        is_plain = not self._slot.feed_options.get("postprocessing")
        has_ending = self._slot.format in _FORMATS_WITH_ENDING
        return self.is_local and (is_plain or self.is_compressed) and not has_ending

    def flush(self) -> None:
        """A compressed stream is ended, and a new one begun, so that the file is valid as it is."""
        outer = self._slot.file
        file = outer.file if "postprocessing" in self._slot.feed_options else outer
        if file.closed:
            return
        if not self.is_compressed:
            file.flush()
            return
        try:
            outer.head_plugin.close()
            file.flush()
        finally:  # Only now, as the next stream's header must not be flushed alone.
            wrap(outer, "head_plugin", outer.plugins[0](file, outer.feed_options))
