"""The sink of a MongoDB collection. A document's _id makes writing it again harmless."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pymongo import MongoClient, ReplaceOne, WriteConcern
from pymongo.errors import BulkWriteError, InvalidName, PyMongoError

import bson  # isort: skip  # It comes with pymongo, which is the name to report as missing.

from fleet.errors import UsageError
from fleet.outputs.address import Address
from fleet.outputs.batch import EXTRA, SAMPLED_RECORDS, Batch, Item, key_digest, keys_behind
from fleet.outputs.destination import COPY_PREFIX, Options, RefusedError, Sink
from fleet.store.crawl.items import batch_prefix

_CONNECT_MILLISECONDS = 5000
_MAX_DEPTH = 90
_MAX_BYTES = 16 * 1024 * 1024
# A bad value, too deep, the validator, a unique index, what an index can't hold, and too large.
_REFUSAL_CODES = (2, 15, 121, 11000, 171, 16755, 16766, 17261, 17262, 17280, 10334, 17419, 17420)


class MongoSink(Sink):
    def __init__(self, address: Address, options: Options) -> None:
        self._address = address
        self._options = options
        self.name = self.id = f"{address.name} (collection {options.table})"
        url = f"mongodb{address.driver and '+'}{address.driver}://{address.rest}"
        timeout: dict[str, Any] = {"serverSelectionTimeoutMS": _CONNECT_MILLISECONDS}
        if "serverselectiontimeoutms=" in url.lower():
            timeout = {}
        try:
            self._client: MongoClient[Item] = MongoClient(url, connect=False, **timeout)
            database = self._client.get_default_database()
        except (PyMongoError, ValueError):
            raise address.malformed() from None
        try:
            self._collection = database[options.table]
        except InvalidName:
            raise UsageError(
                f"'{options.table}' can't be a collection's name.", "Choose one with --table."
            ) from None

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self._client:
            with self._explaining():
                self._collection = self._collection.with_options(write_concern=self._durable())
                keys, has_unkeyed = self._earlier_keys(), self._has_unkeyed()
                self.latest_batch = self._find_latest_batch()
            self._options.confirm_repeats_in(self.name, keys, has_unkeyed=has_unkeyed)
            yield

    def drops_repeats(self) -> bool:
        return bool(self._options.key) and not self.latest_batch  # Only unkeyed ones tell theirs.

    def write(self, batch: Batch) -> int:
        key = self._options.key
        ids = [
            key_digest(record, key) or f"{batch.id}-{index:05}"
            for index, record in enumerate(batch.records)
        ]
        documents = {id: _document(record) for id, record in zip(ids, batch.records, strict=True)}
        with self._explaining():
            added, refused = self._put(documents)
        reasons = {index: refused[id] for index, id in enumerate(ids) if id in refused}
        repeats = len(ids) - len(reasons) - added if key else 0
        if reasons:
            raise RefusedError(self.name, reasons, is_rest_written=True, repeats=repeats)
        return repeats

    def _durable(self) -> WriteConcern:
        """A standalone MongoDB 8 confirms a "majority" write before its journal has it."""
        server = self._client.admin.command("isMaster")  # Older servers have no "hello".
        is_replicated = "setName" in server or server.get("msg") == "isdbgrid"
        return WriteConcern(w="majority" if is_replicated else 1, j=True)

    def _put(self, documents: dict[str, Item]) -> tuple[int, dict[str, str]]:
        """Returns how many were new, and why any was refused, by its _id."""
        refused = {
            id: "it is larger than the 16 MB that MongoDB allows"
            for id, document in documents.items()
            if len(bson.encode(document | {"_id": id})) > _MAX_BYTES
        }
        ids = [id for id in documents if id not in refused]
        if not ids:
            return 0, refused
        writes = [ReplaceOne({"_id": id}, documents[id], upsert=True) for id in ids]
        try:
            return self._collection.bulk_write(writes, ordered=False).upserted_count, refused
        except BulkWriteError as error:
            errors = error.details["writeErrors"]
            others = [each for each in errors if each["code"] not in _REFUSAL_CODES]
            if failures := others + error.details["writeConcernErrors"]:
                raise self._address.failure(Exception(failures[0]["errmsg"])) from None
            refused |= {ids[each["index"]]: self._address.said(each["errmsg"]) for each in errors}
            return error.details["nUpserted"], refused

    def _find_latest_batch(self) -> str | None:
        prefix = batch_prefix(self._options.source)
        ours = {"_id": {"$in": [bson.Regex(f"^{prefix}"), bson.Regex(f"^{COPY_PREFIX}{prefix}")]}}
        latest = self._collection.find_one(ours, ["_id"], sort=[("_id", -1)])
        return latest["_id"].rpartition("-")[0] if latest else None

    def _earlier_keys(self) -> set[str]:
        keyed = {"_id": {"$regex": "^[0-9a-f]{64}$"}}
        with self._collection.find(keyed, sort=[("_id", 1)], limit=SAMPLED_RECORDS) as documents:
            return keys_behind((document["_id"], document) for document in documents)

    def _has_unkeyed(self) -> bool:
        key, copied = self._options.key, {"_id": {"$regex": f"^{COPY_PREFIX}"}}
        if key:
            with self._collection.find(copied) as documents:
                return any(doc.get(key) not in (None, "") for doc in documents)
        return self._collection.find_one(copied if self._options.drain else {}, ["_id"]) is not None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except PyMongoError as error:
            brief = str(error).partition(" (configured timeouts")[0]
            raise self._address.failure(Exception(brief)) from None


def _document(record: Item) -> Item:
    document, extra = {}, {}
    for name, value in record.items():
        if name in ("_id", EXTRA) or not _is_storable({name: value}):
            extra[name] = value
        else:
            document[name] = value
    return document | {EXTRA: json.dumps(extra)} if extra else document


def _is_storable(field: Item) -> bool:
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
