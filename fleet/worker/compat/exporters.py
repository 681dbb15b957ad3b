"""Scrapy's item exporters: the row that they make of an item, and the settings that they follow."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from itemadapter import is_item
from scrapy import exporters
from scrapy.settings import BaseSettings
from scrapy.utils.conf import feed_complete_default_values_from_settings
from scrapy.utils.misc import load_object

from ...store.project.spiders import OUTPUT, FeedOptions, RowFormat
from .pipelines import ItemEncoder

_STOCK = {"csv": exporters.CsvItemExporter, "json": exporters.JsonItemExporter}
_SAME_IN_CSV = {str, int, type(None)}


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
        stock = _STOCK.get(suffix, exporters.JsonLinesItemExporter)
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
    feed = replace(feed, fields={}) if wanted.fields else feed
    problem = feed.problem(wanted.key, is_file=bool(suffix))
    return " ".join(problem) if problem else None


class RowEncoder(exporters.JsonLinesItemExporter):
    """Makes an entry of an item list. It keeps every field, as each export makes its own choice."""

    def __init__(self, settings: BaseSettings, feed: FeedOptions) -> None:
        super().__init__(None, encoding=feed.encoding)  # type: ignore[arg-type]
        wanted = _row_format(settings)
        self._exported = wanted.fields or feed.fields
        self._is_csv = wanted.suffix == "csv"
        self._encode = ItemEncoder(ensure_ascii=not feed.encoding).encode
        # Older releases of Scrapy have only the private name.
        self._fields_of = getattr(self, "get_serialized_fields", None) or getattr(  # noqa: B009
            self, "_get_serialized_fields"
        )

    def encode(self, item: Any) -> bytes:
        if not isinstance(item, dict) and is_item(item):
            item = dict(self._fields_of(item, include_empty=self._is_csv))
        if self._is_csv and isinstance(item, dict):
            item = {
                name: value if type(value) in _SAME_IN_CSV else self._cell(value)
                for name, value in item.items()
            }
        return self._encode(item).encode(errors="backslashreplace")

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


def _row_format(settings: BaseSettings) -> RowFormat:
    return RowFormat.load(settings.get(OUTPUT) or "{}")
