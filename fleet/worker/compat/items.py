"""Where items go: the pipelines as a whole, the row that Scrapy's exporters make of an item, and
the feeds' open files."""

import inspect
import json
import lzma
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import scrapy
from itemadapter import ItemAdapter, is_item
from scrapy import exporters, signals
from scrapy.extensions.feedexport import FeedExporter, FileFeedStorage
from scrapy.extensions.postprocessing import Bz2Plugin, GzipPlugin, LZMAPlugin
from scrapy.pipelines import ItemPipelineManager
from scrapy.settings import BaseSettings
from scrapy.utils.conf import feed_complete_default_values_from_settings
from scrapy.utils.misc import load_object
from scrapy.utils.serialize import ScrapyJSONEncoder
from scrapy_redis.pipelines import RedisPipeline
from twisted.internet.defer import inlineCallbacks

from ...store.project.spiders import OUTPUT, FeedOptions, RowFormat
from ...store.trail import Tracking
from .components import parameters_of
from .hooks import wrap

_STOCK_EXPORTERS = {"csv": exporters.CsvItemExporter, "json": exporters.JsonItemExporter}
_SAME_IN_CSV = {str, int, type(None)}
_SAME_IN_JSON = {*_SAME_IN_CSV, float, bool}
# A datetime is also a date, so it comes first.
_TYPES = {datetime: "datetime", date: "date", Decimal: "decimal"}
_TYPED_DEPTH = 8
# It then applies the serializers of an item within an item, and makes a list of any collection.
_SERIALIZES_NESTED = scrapy.version_info >= (2, 20)
# These are not valid until the exporter has written their ending.
_FORMATS_WITH_ENDING = ("json", "xml")


class ItemEncoder(ScrapyJSONEncoder):
    """RedisPipeline's JSON. The project never had to suit that, so other values and keys
    become text. `has_met_type` is set by a value of one of _TYPES."""

    has_met_type = False

    def encode(self, o: Any) -> str:
        self.has_met_type = False
        try:
            return json.JSONEncoder.encode(self, o)
        except TypeError:  # Going through every item's keys would double the cost.
            return json.JSONEncoder.encode(self, self._with_text_keys(o))

    def default(self, o: Any) -> Any:
        if isinstance(o, bytes):
            return o.decode(errors="backslashreplace")
        self.has_met_type |= isinstance(o, tuple(_TYPES))
        try:
            return super().default(o)
        except TypeError:
            return str(o)

    def _with_text_keys(self, value: Any) -> Any:
        if isinstance(value, list | tuple | set):
            return [self._with_text_keys(each) for each in value]
        if not is_item(value):
            return value
        renamed: dict[str, Any] = {}
        adapter = ItemAdapter(value)
        texts = {key for key in adapter if isinstance(key, str)}
        for key, inner in adapter.items():
            name = self._as_key(key)
            is_taken = key not in texts and (name in texts or name in renamed)
            renamed[repr(key) if is_taken else name] = self._with_text_keys(inner)
        return renamed

    def _as_key(self, key: Any) -> str:
        if key is None or isinstance(key, int | float):
            return json.dumps(key)
        return key if isinstance(key, str) else str(self.default(key))


def watch_passed_items(crawler: Any, notify: Callable[[Any], object]) -> None:
    """Call `notify` with each item that no pipeline dropped, while `item_source` is still set.

    The `item_scraped` signal would not do: it gives None if a pipeline does not return its item,
    and it swallows errors.
    """
    manager = crawler.engine.scraper.itemproc

    def passed(output: Any, item: Any) -> Any:
        notify(output if output is item or is_item(output) else item)
        return output

    async def process_async(item: Any) -> Any:
        return passed(await original(item), item)

    @inlineCallbacks
    def process(item: Any, spider: Any) -> Generator[Any, Any, Any]:
        # Before Scrapy 2.14, pipelines are chained by callbacks, which lose `item_source`.
        is_stock, output = type(manager) is ItemPipelineManager, item
        for method in manager.methods["process_item"] if is_stock else [original]:
            output = yield method(output, spider)
        return passed(output, item)

    if scrapy.version_info >= (2, 14):
        original = wrap(manager, "process_item_async", process_async)
    else:
        original = wrap(manager, "process_item", process)


def watch_yielded_items(crawler: Any, notify: Callable[[Any], object]) -> None:
    """Call `notify` with each item before any pipeline has it, while `item_source` is set."""

    def wrapped(item: Any, *spider: Any) -> Any:
        notify(item)
        return original(item, *spider)

    name = "process_item_async" if scrapy.version_info >= (2, 14) else "process_item"
    original = wrap(crawler.engine.scraper.itemproc, name, wrapped)


def watch_failure_to_close(crawler: Any, notify: Callable[[], object]) -> None:
    """Call `notify` if a pipeline's `close_spider` raises, which Scrapy only logs."""
    manager = crawler.engine.scraper.itemproc

    def failed(failure: Any) -> Any:
        notify()
        return failure

    async def close_async() -> None:
        try:
            await original()
        except Exception:
            notify()
            raise

    def close(*args: Any) -> Any:
        return original(*args).addErrback(failed)

    if scrapy.version_info >= (2, 14):
        original = wrap(manager, "close_spider_async", close_async)
    else:
        original = wrap(manager, "close_spider", close)


def own_pipelines(crawler: Any) -> list[str]:
    """The class names of the running pipelines that are neither Scrapy's nor a RedisPipeline."""
    return [
        type(pipeline).__name__
        for pipeline in getattr(crawler.engine.scraper.itemproc, "middlewares", ())
        if not isinstance(pipeline, RedisPipeline)
        and not type(pipeline).__module__.startswith(("scrapy.", "_fleet."))
    ]


def feed_options(settings: BaseSettings) -> FeedOptions:
    options = feed_complete_default_values_from_settings({}, settings)
    fields = options["fields"] or {}
    names = dict(fields) if isinstance(fields, Mapping) else {name: name for name in fields}
    return FeedOptions.from_fields(options | {"fields": names})


def why_not_exportable(settings: BaseSettings, feed: FeedOptions) -> str | None:
    """If the job's items are for an output that can't be what the project's settings ask for."""
    wanted = _row_format(settings)
    if suffix := wanted.suffix:
        exporter = settings.getwithbase("FEED_EXPORTERS").get(suffix)
        stock = _STOCK_EXPORTERS.get(suffix, exporters.JsonLinesItemExporter)
        if exporter and load_object(exporter) is not stock:
            return (
                f"FEED_EXPORTERS has its own exporter for {suffix}, which -o can't use. Name the "
                "file in FEEDS instead, or do without it by passing -s FEED_EXPORTERS={}."
            )
        if settings.getint("FEED_EXPORT_BATCH_ITEM_COUNT"):
            return (
                "FEED_EXPORT_BATCH_ITEM_COUNT asks for many files, and -o writes one. Name them "
                "in FEEDS instead, or pass -s FEED_EXPORT_BATCH_ITEM_COUNT=0."
            )
    problem = wanted.problem(feed)
    return " ".join(problem) if problem else None


class RowEncoder(exporters.JsonLinesItemExporter):
    """Makes an entry of an item list. It keeps every field, as each export makes its own choice.

    It calls `note_type` for each value that is text only because JSON lacks its type.
    """

    def __init__(
        self, settings: BaseSettings, feed: FeedOptions, note_type: Callable[..., None]
    ) -> None:
        super().__init__(None, encoding=feed.encoding)  # type: ignore[arg-type]
        wanted = _row_format(settings)
        self._exported = wanted.fields or feed.fields
        self._is_csv = wanted.suffix == "csv"
        self._json, self._note_type = ItemEncoder(ensure_ascii=not feed.encoding), note_type
        # Older releases of Scrapy have only the private name.
        self._fields_of = getattr(self, "get_serialized_fields", None) or getattr(  # noqa: B009
            self, "_get_serialized_fields"
        )

    def encode(self, item: Any) -> bytes:
        if not isinstance(item, dict) and is_item(item):
            item = dict(self._fields_of(item, include_empty=self._is_csv))
        elif _SERIALIZES_NESTED and isinstance(item, dict):
            item = {
                name: each if type(each) in _SAME_IN_JSON else self.serialize_field({}, name, each)
                for name, each in item.items()
            }
        if self._is_csv and isinstance(item, dict):
            item = {
                name: value if type(value) in _SAME_IN_CSV else self._cell(value)
                for name, value in item.items()
            }
        text = self._json.encode(item)
        if self._json.has_met_type:
            self._note_types(item, ())
        return text.encode(errors="backslashreplace")

    def _note_types(self, value: Any, path: tuple[str, ...]) -> None:
        if name := next((name for kind, name in _TYPES.items() if isinstance(value, kind)), None):
            if path:
                self._note_type(name, *path)
        elif isinstance(value, list | tuple | set):
            for each in value:
                if type(each) not in _SAME_IN_JSON:
                    self._note_types(each, path)
        elif len(path) < _TYPED_DEPTH and (isinstance(value, dict) or is_item(value)):
            for key, inner in (value if isinstance(value, dict) else ItemAdapter(value)).items():
                if type(inner) not in _SAME_IN_JSON and isinstance(key, str):
                    self._note_types(inner, (*path, key))

    def serialize_field(self, field: Any, name: str, value: Any) -> Any:
        try:
            return super().serialize_field(field, name, value)
        except Exception:
            if not self._exported or name in self._exported:
                raise
            return value  # Scrapy would not have called this serializer.

    def _cell(self, value: Any) -> Any:
        """As in Scrapy's CSV. But what that writes as Python source stays nested, to be JSON."""
        if isinstance(value, list | tuple):
            return ",".join(value) if all(isinstance(each, str) for each in value) else value
        if isinstance(value, bytes):
            return value.decode(self.encoding or "utf-8", "backslashreplace")
        if type(value) is float and abs(value) < float("inf"):
            return value
        return value if isinstance(value, str | set) or is_item(value) else str(value)


class ChangeEncoder(RowEncoder):
    """Makes the item of a change: JSON whatever -o is, and the same in every process.

    It has its key, and no other field that an export would leave out.
    """

    def __init__(
        self, settings: BaseSettings, feed: FeedOptions, note_type: Callable[..., None]
    ) -> None:
        super().__init__(settings, feed, note_type)
        self._is_csv, self._json = False, _SteadyEncoder(ensure_ascii=False)
        tracking = Tracking.of(settings)
        keys = tracking.comparison.unique if tracking else []
        self._kept = {*self._exported, *keys, *(key.partition(".")[0] for key in keys)}

    def encode(self, item: Any) -> bytes:
        if self._exported and is_item(item):
            fields = item.items() if isinstance(item, dict) else self._fields_of(item)
            item = {name: value for name, value in fields if name in self._kept}
        return super().encode(item)

    def _serialize_value(self, value: Any) -> Any:
        return super()._serialize_value(_in_steady_order(value))


class _SteadyEncoder(ItemEncoder):
    def default(self, o: Any) -> Any:
        return _in_steady_order(o) if isinstance(o, set | frozenset) else super().default(o)


def _in_steady_order(value: Any) -> Any:
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else value


def _row_format(settings: BaseSettings) -> RowFormat:
    return RowFormat.load(settings.get(OUTPUT) or "{}")


def open_feeds(crawler: Any) -> list["Feed"]:
    """Each feed's current file. With batches, a new one follows each that is full."""
    return [Feed(slot) for exporter in _exporters(crawler) for slot in exporter.slots]


def watch_export_errors(crawler: Any, notify: Callable[[Exception, object], object]) -> None:
    """Call `notify` with the error and the response of an item that a feed could not take.

    Scrapy only logs that, as it does for any handler of a signal.
    """

    @contextmanager
    def reporting(response: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            notify(error, response)
            raise

    async def awaited(export: Any, response: object) -> Any:
        with reporting(response):
            return await export

    def watch(exporter: FeedExporter) -> None:
        def item_scraped(**named: Any) -> Any:
            with reporting(response := named.get("response")):
                result = export(**{n: v for n, v in named.items() if takes_all or n in taken})
            return awaited(result, response) if inspect.iscoroutine(result) else result

        export = wrap(exporter, "item_scraped", item_scraped)
        taken = parameters_of(export)  # A handler gets only the arguments that it names.
        takes_all = any(each.kind is each.VAR_KEYWORD for each in taken.values())
        crawler.signals.disconnect(export, signals.item_scraped)
        crawler.signals.connect(item_scraped, signals.item_scraped)

    for exporter in _exporters(crawler):
        watch(exporter)


def has_failed_upload(crawler: Any) -> bool:
    failures = ("feedexport/failed_count/", "feedexport/conflicts/")
    return any(name.startswith(failures) for name in crawler.stats.get_stats())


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
    def is_skipped(self) -> bool:
        """Since 2.20, because its mode is "create", and its file was there."""
        return bool(getattr(self._slot, "_skipped", False))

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
        if (outer := self._slot.file) is None:  # It is skipped.
            return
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
