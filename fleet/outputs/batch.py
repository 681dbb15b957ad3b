"""Batches of items: parsing a Redis list's entries, whatever they hold, and finding their keys."""

import base64
import hashlib
import json
import math
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Any

import orjson

from fleet.errors import FleetError

Item = dict[str, Any]

# The fields that hold an entry which is not a JSON object.
WRAPPERS = ("_value", "_raw", "_raw_base64")
# The field in which a database keeps, as JSON, what it could not store in place.
EXTRA = "_extra"
# For `keys_behind`. Digests sort at random, so the first few are a fair sample.
SAMPLED_RECORDS = 50


class NonFinite(str):
    """NaN or an infinity. Scrapy writes those, and JSON does not have them, so they become text."""

    __slots__ = ()


class Batch:
    """Records that are written together."""

    def __init__(self, id: str, records: list[Item]) -> None:
        self.id = id
        self.records = records

    def __len__(self) -> int:
        return len(self.records)

    def lines(self) -> list[bytes]:
        return [_line(record) for record in self.records]

    def only(self, kept: list[bool]) -> "Batch":
        return Batch(self.id, list(compress(self.records, kept)))

    def with_fields(self, fields: Sequence[str]) -> "Batch":
        picked = [
            {name: record.get(name) for name in fields}
            | {name: record[name] for name in WRAPPERS if name in record}
            for record in self.records
        ]
        return Batch(self.id, picked)

    def as_named(self, names: Mapping[str, str]) -> "Batch":
        """As FEED_EXPORT_FIELDS picks fields: under new names, and none that a record lacks."""
        pairs = [*names.items(), *((name, name) for name in WRAPPERS)]
        picked = [
            {new: record[old] for old, new in pairs if old in record} for record in self.records
        ]
        return Batch(self.id, picked)


class Entries(Batch):
    """A batch as Redis held it, which is parsed only if need be."""

    def __init__(self, id: str, entries: list[bytes]) -> None:
        self.id = id
        self.entries = entries

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def records(self) -> list[Item]:  # type: ignore[override]
        return [parse_entry(entry) for entry in self.entries]

    def lines(self) -> list[bytes]:
        if _are_plain_objects(self.entries):
            return self.entries
        return [e if _are_plain_objects([e]) else _line(parse_entry(e)) for e in self.entries]

    def only(self, kept: list[bool]) -> Batch:
        return Entries(self.id, list(compress(self.entries, kept)))


class SeenKeys:
    """The --key values written to a file or pipe. There may be millions, so they go to disk."""

    def __init__(self, key: str | None) -> None:
        self._key = key
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY) WITHOUT ROWID")

    def add(self, record: Item) -> bool:
        """False if an earlier record had the same key."""
        digest = key_digest(record, self._key)
        if digest is None:
            return True
        try:
            row = [bytes.fromhex(digest[:32])]
            return self._database.execute("INSERT OR IGNORE INTO seen VALUES (?)", row).rowcount > 0
        except sqlite3.Error as error:
            raise FleetError(
                f"Cannot keep track of the --key values: {error}.",
                "Make room in the temporary folder.",
            ) from None

    def keep_new(self, batch: Batch) -> Batch:
        if self._key is None:
            return batch
        return batch.only([self.add(record) for record in batch.records])

    def close(self) -> None:
        self._database.close()


def parse_entry(entry: bytes) -> Item:
    try:
        text = entry.decode()
    except UnicodeDecodeError:
        return {"_raw_base64": base64.b64encode(entry).decode()}
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return {"_raw": text}
    return value if isinstance(value, dict) else {"_value": value}


def to_json(value: Any) -> str:
    return _ENCODER.encode(value)


def to_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else to_json(value)


def encode(text: str) -> bytes:
    """As UTF-8. A lone surrogate, which UTF-8 can't hold, is written as its JSON escape."""
    return text.encode(errors="backslashreplace")


def key_digest(record: Item, key: str | None) -> str | None:
    """A hash of the record's --key field. None if it has none: such a record is never a repeat."""
    if key is None or record.get(key) in (None, ""):
        return None
    return hashlib.sha256(encode(f"{key}\n{to_text(record[key])}")).hexdigest()


def keys_behind(sample: Iterable[tuple[str, Item]]) -> set[str]:
    """The --key fields that a database's records were written with, going by their digests.

    It misses a value that a column altered.
    """
    keys = set()
    for digest, stored in sample:
        # Through JSON, so that a date or a decimal is text again.
        record = json.loads(json.dumps(stored, default=str))
        with suppress(KeyError, TypeError, ValueError):
            record |= json.loads(record[EXTRA])
        keys |= {name for name in record if key_digest(record, name) == digest}
    return keys


def _are_plain_objects(entries: list[bytes]) -> bool:
    """Whether each is a valid JSON object on one line. This check is most of an export's work."""
    text = b"".join(entries)
    if b"\n" in text or b"\r" in text:
        return False
    try:
        return set(map(type, map(orjson.loads, entries))) == {dict}
    except ValueError:
        return False


def _line(record: Item) -> bytes:
    return encode(to_json(record))


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else NonFinite(text)


_DECODER = json.JSONDecoder(parse_constant=NonFinite, parse_float=_finite, strict=False)
_ENCODER = json.JSONEncoder(ensure_ascii=False)
