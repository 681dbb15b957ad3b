"""A MongoDB collection as a destination. A document's _id makes writing it again harmless."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pymongo import MongoClient, ReplaceOne, WriteConcern
from pymongo.errors import BulkWriteError, InvalidName, PyMongoError

import bson  # isort: skip  # It comes with pymongo, which is the name to report as missing.

from fleet.errors import FleetError, UsageError
from fleet.export.address import Address
from fleet.export.destination import Destination, Options
from fleet.export.earlier_keys import SAMPLED_RECORDS, keys_behind
from fleet.export.records import EXTRA, Batch, Record, key_digest

_CONNECT_MILLISECONDS = 5000
_MAX_DEPTH = 90
# Marks documents written without --drain. Their items stay in Redis, and may be exported again.
_COPY_PREFIX = "copy-"


class Mongo(Destination):
    def __init__(self, address: Address, options: Options) -> None:
        self._address = address
        self._options = options
        self.name = self.id = f"{address.name} (collection {options.table})"
        url = f"mongodb{address.driver and '+'}{address.driver}://{address.rest}"
        timeout: dict[str, Any] = {"serverSelectionTimeoutMS": _CONNECT_MILLISECONDS}
        if "serverselectiontimeoutms=" in url.lower():
            timeout = {}
        try:
            self._client: MongoClient[Record] = MongoClient(url, connect=False, **timeout)
            database = self._client.get_default_database()
        except (PyMongoError, ValueError):
            raise address.malformed() from None
        try:
            durable = WriteConcern(w="majority", j=True)
            self._collection = database.get_collection(options.table, write_concern=durable)
        except InvalidName:
            raise UsageError(
                f"'{options.table}' can't be a collection's name.", "Choose one with --table."
            ) from None

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self._client:
            with self._explaining():
                keys, has_unkeyed = self._earlier_keys(), self._has_unkeyed()
            self._options.confirm_repeats_in(self.name, keys, has_unkeyed=has_unkeyed)
            yield

    def write(self, batch: Batch) -> int:
        key = self._options.key
        prefix = "" if self._options.drain else _COPY_PREFIX
        documents = {
            key_digest(record, key) or f"{prefix}{batch.id}-{index:05}": _document(record)
            for index, record in enumerate(batch.records)
        }
        writes = [ReplaceOne({"_id": id}, doc, upsert=True) for id, doc in documents.items()]
        with self._explaining():
            added = self._collection.bulk_write(writes).upserted_count
        return len(batch.records) - added if key else 0

    def _earlier_keys(self) -> set[str]:
        keyed = {"_id": {"$regex": "^[0-9a-f]{64}$"}}
        with self._collection.find(keyed, sort=[("_id", 1)], limit=SAMPLED_RECORDS) as documents:
            return keys_behind((document["_id"], document) for document in documents)

    def _has_unkeyed(self) -> bool:
        key, copied = self._options.key, {"_id": {"$regex": f"^{_COPY_PREFIX}"}}
        if key:
            with self._collection.find(copied) as documents:
                return any(doc.get(key) not in (None, "") for doc in documents)
        return self._collection.find_one(copied if self._options.drain else {}, ["_id"]) is not None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except bson.InvalidDocument:
            raise FleetError(
                "An item is larger than the 16 MB that MongoDB allows.",
                "No item was lost. Leave its large field out with --fields, or export to a file.",
            ) from None
        except BulkWriteError as error:
            first = [*error.details["writeErrors"], *error.details["writeConcernErrors"]][0]
            raise self._address.failure(Exception(first["errmsg"])) from None
        except PyMongoError as error:
            brief = str(error).partition(" (configured timeouts")[0]
            raise self._address.failure(Exception(brief)) from None


def _document(record: Record) -> Record:
    document, extra = {}, {}
    for name, value in record.items():
        if name in ("_id", EXTRA) or not _is_storable({name: value}):
            extra[name] = value
        else:
            document[name] = value
    return document | {EXTRA: json.dumps(extra)} if extra else document


def _is_storable(field: Record) -> bool:
    try:
        bson.encode(field)
    except (bson.InvalidDocument, OverflowError, ValueError, RecursionError):
        return False
    return _is_data(field, _MAX_DEPTH)


def _is_data(value: Any, depth: int) -> bool:
    """False for what MongoDB would take for an operator, or find too deep."""
    if isinstance(value, dict):
        if any(name.startswith("$") for name in value):
            return False
        value = list(value.values())
    if isinstance(value, list):
        return depth > 0 and all(_is_data(inner, depth - 1) for inner in value)
    return True
