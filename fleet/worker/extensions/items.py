"""Reads items for field coverage and `unique`, and stores them for a worker without the runtime."""

import hashlib
import json
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from itemadapter import ItemAdapter
from redis import RedisError
from scrapy import signals
from scrapy.crawler import Crawler

from ...store.crawl.coverage import (
    CUT,
    EMPTY,
    EXPECTED_FIELDS,
    FILLED,
    MAX_FIELDS,
    UNIQUE,
    Coverage,
    CoverageRecords,
    Scraped,
)
from ...store.crawl.items import Delivery
from ...store.project.spiders import SpiderInfo
from ...store.trail import Tracking
from ..compat.items import ChangeEncoder, ItemEncoder, RowEncoder, watch_passed_items
from ..compat.redis_components import ItemDiversion
from ..job import Job

# `restart` compares old and new workers by this many of each one's latest items.
LATEST_ITEMS = 200
_MAX_URL_LENGTH = 500

# These bound the time that one item takes. An expected field is looked for beyond them.
MAX_DEPTH, MAX_ELEMENTS, MAX_NAMES, MAX_PATH_LENGTH = 5, 20, 1000, 200
_LISTS, _TEXTS = (list, tuple, set, frozenset), (str, bytes)
_NUMBERS = {int, float, bool}

Pairs = Callable[[Any], Iterable[tuple[Any, Any]]]

logger = logging.getLogger("fleet")


class Inspector:
    """An item that can't be read must not fail its page, so it is kept, and has no fields."""

    def __init__(self, crawler: Crawler, job: Job, records: CoverageRecords) -> None:
        self._job, self._records = job, records
        expected, unique = (
            json.loads(crawler.settings.get(name, "[]")) for name in (EXPECTED_FIELDS, UNIQUE)
        )
        self._fields = ItemFields(expected, unique)
        self._latest: deque[str] = deque(maxlen=LATEST_ITEMS)
        self._has_news = self._has_warned = False
        self._url = self._masked_url = ""
        self._types: dict[tuple[str, ...], bool] = {}  # Whether each was seen since it was saved.
        job.metrics.append(self._save_types)
        if not job.run:
            job.metrics.append(self._save_latest)

    def note_type(self, *kind_and_path: str) -> None:
        if kind_and_path in self._types or len(self._types) < MAX_FIELDS:
            self._types[kind_and_path] = True

    def inspect(self, item: Any, url: str, key: str = "") -> Scraped:
        """For an item that has passed the pipelines. `key` is the list that is to get it."""
        if url != self._url:
            self._url, self._masked_url = url, self._job.secrets.excerpt(url, _MAX_URL_LENGTH)
        try:
            shape = self._fields.shape_of(item)
        except Exception:
            shape = f"{CUT}\n"
            self._warn()
        self._latest.append(shape)
        self._has_news = True
        return Scraped(self.identity_of(item, key), shape, self._masked_url)

    def identity_of(self, item: Any, key: str) -> bytes:
        try:
            return self._fields.identity_of(item, key)
        except Exception:
            self._warn()
            return b""

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Cannot read an item's fields, so it is kept unchecked", exc_info=True)

    def _save_types(self) -> dict[str, Any]:
        if seen := [each for each, is_news in self._types.copy().items() if is_news]:
            with suppress(RedisError):
                self._records.note_types(seen)
                self._types.update(dict.fromkeys(seen, False))
        return {}

    def _save_latest(self) -> dict[str, Any]:
        if self._has_news:
            self._has_news = False
            with suppress(RedisError):
                self._records.save_of_worker(self._job.id, Coverage.of_shapes(self._latest.copy()))
        return {}


class DirectItems:
    """For a worker without a lease. It stores and delivers each item at once, as nobody would
    after a crash. It counts them with its next heartbeat, so a crash loses a second's counts."""

    def __init__(
        self, crawler: Crawler, job: Job, info: SpiderInfo, records: CoverageRecords
    ) -> None:
        self._crawler, self._job, self._info, self._records = crawler, job, info, records
        self._inspector = Inspector(crawler, job, records)
        self._new: deque[Scraped] = deque()
        self._unsent: Counter[Scraped] = Counter()
        if crawler.settings.get(UNIQUE) and not info.untrusted_scrapy:
            diversion = ItemDiversion(job.store.client)
            diversion.store = self._deliver if info.delivers_items else self._store
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._item_scraped, signals.item_scraped)

    def read(self) -> dict[str, Any]:
        self._unsent.update(self._new.popleft() for _ in range(len(self._new)))
        if self._unsent:
            with suppress(RedisError):
                self._records.count(self._unsent)
                self._unsent.clear()
        return {}

    def _spider_opened(self) -> None:
        how = self._crawler.settings, self._info.feed, self._inspector.note_type
        if self._info.keeps_items and (key := self._info.keys.items):
            encode = RowEncoder(*how).encode
            watch_passed_items(self._crawler, lambda i: self._store(key, encode(i), i))
        if tracking := Tracking.of(self._crawler.settings):
            encode_change = ChangeEncoder(*how).encode
            watch_passed_items(self._crawler, lambda i: self._note(tracking, encode_change(i)))

    def _note(self, tracking: Tracking, item: bytes) -> None:
        key = self._job.names(self._crawler.spidercls.name).trail_items
        self._job.store.client.rpush(key, tracking.comparison.line(item, tracking.no_page))

    def _deliver(self, key: str, data: bytes, item: Any) -> None:
        store, identity = self._job.store, self._inspector.identity_of(item, key)
        delivery = Delivery(store.client, store.names, str(self._job.run))
        self._records.store(delivery.key, delivery.entry(key, data), identity)
        delivery.deliver(at_once=True)

    def _store(self, key: str, data: bytes, item: Any) -> None:
        if identity := self._inspector.identity_of(item, key):
            self._records.store(key, data, identity)
        else:
            self._job.store.client.rpush(key, data)

    def _item_scraped(self, item: Any, response: Any) -> None:
        if item is not None:  # A pipeline did not return it.
            self._new.append(self._inspector.inspect(item, getattr(response, "url", "")))


class ItemFields:
    """Fields are named by dotted paths. A path into a list leads to each of its elements."""

    def __init__(self, expected: Sequence[str] = (), unique: Sequence[str] = ()) -> None:
        self._expected, self._unique = tuple(expected), unique
        self._encode = ItemEncoder(sort_keys=True).encode

    def shape_of(self, item: Any) -> str:
        found: dict[str, bool] = {}
        _note_filled(item, "", found, 0)
        for path in self._expected:
            if not found.get(path):
                found[path] = bool(_values_at(item, path))
        shape = _shape if len(found) > MAX_FIELDS else _usual_shape
        return shape(tuple(found), tuple(found.values()), self._expected)

    def identity_of(self, item: Any, place: str) -> bytes:
        """Equal for items that are repeats in this place. Empty for one that is never a repeat."""
        if not self._unique:
            return b""
        values = {path: _values_at(item, path) for path in self._unique}
        if not all(values.values()):
            return b""
        return hashlib.blake2b(self._encode([place, values]).encode(), digest_size=16).digest()


def _note_filled(value: Any, prefix: str, found: dict[str, bool], depth: int) -> bool:
    """Whether it holds anything. Each field within it is noted in `found`."""
    kind: type = type(value)
    if kind is dict and len(value) <= MAX_NAMES:  # The commonest kinds take the fewest calls.
        pairs = value.items()
    elif kind is list or isinstance(value, _LISTS):
        return _note_elements(value, prefix, found, depth)
    elif pairs_in := _pairs_in(kind):
        pairs = islice(pairs_in(value), MAX_NAMES)
    elif isinstance(value, _TEXTS):
        return bool(value.strip())
    else:
        return value is not None and not (isinstance(value, float) and value != value)
    if depth >= MAX_DEPTH:
        return any(True for _ in pairs)
    is_filled = False
    for name, inner in pairs:
        path, kind = f"{prefix}{name}", type(inner)
        if kind is str:
            has_value = inner.strip()
        elif kind in _NUMBERS:
            has_value = inner == inner  # NaN is not.
        else:
            has_value = inner is not None and _note_filled(inner, path + ".", found, depth + 1)
        if has_value:
            found[path] = is_filled = True
        elif path not in found:
            found[path] = False
    return is_filled


def _note_elements(values: Any, prefix: str, found: dict[str, bool], depth: int) -> bool:
    is_filled = False
    for value in values if len(values) <= MAX_ELEMENTS else islice(values, MAX_ELEMENTS):
        if type(value) is str and value.strip():
            return True
        is_nested = isinstance(value, _LISTS)
        if is_nested and depth >= MAX_DEPTH:
            return True
        is_filled |= _note_filled(value, prefix, found, depth + is_nested)
    return is_filled


def _values_at(value: Any, path: str) -> list[Any]:
    """Those that are filled."""
    if isinstance(value, list | tuple):
        return [each for element in value for each in _values_at(element, path)]
    kind: type = type(value)
    if (pairs := _pairs_in(kind)) is None:
        return []
    by_name = value if kind is dict else dict(pairs(value))
    if path in by_name:  # A name may have dots of its own.
        return [by_name[path]] if _note_filled(by_name[path], "", {}, 0) else []
    name, _, rest = path.partition(".")
    return _values_at(by_name.get(name), rest) if rest else []


@lru_cache(maxsize=1024)
def _pairs_in(kind: type) -> Pairs | None:
    """How to list the fields of such a value, if it has any. An ItemAdapter is several times
    slower than the usual kinds need."""
    if issubclass(kind, Mapping):
        return kind.items
    declared = fields(kind) if is_dataclass(kind) else getattr(kind, "__attrs_attrs__", ())
    if names := [field.name for field in declared]:
        return lambda value: [(name, getattr(value, name, None)) for name in names]
    return (lambda value: ItemAdapter(value).items()) if ItemAdapter.is_item_class(kind) else None


def _shape(paths: tuple[str, ...], filled: tuple[bool, ...], expected: tuple[str, ...]) -> str:
    """Where not all fields can be counted, the outer ones come first."""
    lines, others = [], 0
    for path, is_filled in sorted(zip(paths, filled, strict=True), key=lambda f: f[0].count(".")):
        mark = FILLED if is_filled else EMPTY
        if path in expected:
            lines.append(f"{mark.upper()}{path}\n")
        elif (others := others + 1) <= MAX_FIELDS:
            name = path[:MAX_PATH_LENGTH].replace("\n", " ").replace("\0", " ")
            lines.append(f"{mark}{name}\n")
    return "".join([*lines, f"{CUT}\n" * (others > MAX_FIELDS)]).encode(errors="replace").decode()


_usual_shape = lru_cache(maxsize=256)(_shape)
