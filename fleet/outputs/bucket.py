"""The S3 bucket that an output is in: which service that is, with what keys, and calls to it."""

import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from fleet.errors import FleetError, UsageError
from fleet.inventory import Inventory
from fleet.inventory.variables import Variables
from fleet.redaction import redact
from fleet.storage.backends import TIMEOUT_SECONDS, S3Keys, as_os_error, s3_store

# Later than what hosts need, as early ones can't list a folder whose name has special characters.
CLIENT = "obstore>=0.12"
LONGEST_KEY = 1024
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?(/[\w./~-]*)?", re.I | re.ASCII)
_PRINTABLE = re.compile(r"[!-~]*")
_UNFIT_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f\ud800-\udfff]")
_STAMP = "fleet-stamp"
_PART_BYTES, _MOST_PARTS, _PARTS_AT_ONCE = 8 << 20, 10_000, 4
_PART_SECONDS = 300
# So that the many runs of one command try a folder once.
_TRIED_SECONDS = 30


@dataclass(frozen=True)
class Service:
    """Without an `endpoint` it is AWS, and without `keys` the machine's role is used."""

    endpoint: str | None
    region: str | None
    keys: S3Keys | None = field(repr=False)
    is_of_storage: bool = False

    @classmethod
    def of(cls, bucket: str, inventory: Inventory) -> "Service":
        """[storage] speaks for its own bucket, and for any other unless the variables do."""
        own, storage = cls._of_variables(Variables([inventory.file.parent])), inventory.storage
        is_its_own = storage.is_s3 and (storage.url or "").split("/")[2] == bucket
        if not (is_its_own or (storage.is_s3 and not (own.endpoint or own.keys))):
            return own
        inventory.require("storage")
        keys = S3Keys(storage.access_key, storage.secret_key or "") if storage.access_key else None
        endpoint, region = storage.endpoint or own.endpoint, storage.region or own.region
        return cls(endpoint, region, keys or own.keys, is_of_storage=True)

    @classmethod
    def _of_variables(cls, variables: Variables) -> "Service":
        def first(names: tuple[str, ...]) -> str | None:
            return next(filter(None, ((variables.get(n) or "").strip() for n in names)), None)

        # Temporary keys in the .env have a token that does not go with the environment's keys.
        get = os.environ.get if _KEYS[0] in os.environ else variables.get
        key, secret, token = ((get(name) or "").strip() for name in _KEYS)
        if bool(key) != bool(secret):
            raise UsageError(f"Only one of {_KEYS[0]} and {_KEYS[1]} is set.", "Set both.")
        endpoint, region = first(_ENDPOINTS), first(_REGIONS)
        # The client would crash on these. It reads the environment itself, even an empty value.
        is_named = endpoint or any(name in os.environ for name in _ENDPOINTS)
        if is_named and not _ENDPOINT.fullmatch(endpoint or ""):
            raise UsageError(
                "AWS_ENDPOINT_URL is not an address like https://s3.example.com.",
                "Correct it, or unset it for AWS.",
            )
        if not _PRINTABLE.fullmatch(f"{key}{token}{region}"):
            raise UsageError(
                f"{_KEYS[0]}, {_KEYS[2]} or {_REGIONS[0]} has a space or a special character.",
                "Correct it.",
            )
        keys = S3Keys(key, secret, token or None) if key else None
        return cls(endpoint and endpoint.rstrip("/"), region, keys)

    @property
    def name(self) -> str:
        return self.endpoint or "AWS"

    @property
    def advice(self) -> str:
        if self.is_of_storage:
            return "Check the bucket, and the endpoint, region and keys in [storage]."
        return (
            f"Check the bucket, and {_KEYS[0]}, {_KEYS[1]}, AWS_REGION and AWS_ENDPOINT_URL in the "
            "environment or .env."
        )


class Version(NamedTuple):
    """Of an object. Its `stamp` is stored with it, and tells which upload made it."""

    etag: str
    size: int
    stamp: str | None


class Bucket:
    """Threads may share it. No error has a key in it."""

    def __init__(self, name: str, service: Service) -> None:
        self.name, self.service = name, service
        self._tried_until: dict[str, float] = {}

    def try_out(self, folder: str) -> None:
        """Do once all that an output needs, so that a lack of any permission shows at once."""
        if time.monotonic() >= self._tried_until.get(folder, 0):
            trial = f"{folder}_fleet-trial-{secrets.token_hex(4)}/"
            self.put(f"{trial}_", b"")
            try:
                self.get(f"{trial}_")
                self.names_in(trial)
            finally:
                self.delete([f"{trial}_"])
            self._tried_until[folder] = time.monotonic() + _TRIED_SECONDS

    def version(self, key: str) -> Version | None:
        with self._doing("read"), suppress(FileNotFoundError):
            found = self._store.get(key, options={"head": True})
            return Version(found.meta["e_tag"], found.meta["size"], found.attributes.get(_STAMP))
        return None

    def names_in(self, folder: str) -> list[str]:
        with self._doing("list"):
            pages = self._store.list(folder, chunk_size=1000)
            return sorted(each["path"].removeprefix(folder) for page in pages for each in page)

    def get(self, key: str) -> bytes:
        with self._doing("read"):
            return bytes(self._store.get(key).bytes())

    def put(self, key: str, data: bytes) -> None:
        with self._doing("write to"):
            self._store.put(key, data, use_multipart=False)

    def delete(self, keys: list[str]) -> None:
        with self._doing("delete from"):
            self._store.delete(keys)

    def download(self, key: str, version: Version, to: Path) -> None:
        """It fails if the object changes meanwhile."""
        with to.open("wb") as file:
            for start in range(0, version.size, _PART_BYTES):
                part = start, min(start + _PART_BYTES, version.size)
                with self._doing("read"):
                    options = {"range": part, "if_match": version.etag}
                    data = self._patient_store.get(key, options=options).bytes()
                file.write(data)

    def upload(self, file: Path, key: str, stamp: str | None = None) -> None:
        """The object appears whole or not at all."""
        part = max(_PART_BYTES, file.stat().st_size // _MOST_PARTS + 1)
        how = {"attributes": {_STAMP: stamp} if stamp else {}, "max_concurrency": _PARTS_AT_ONCE}
        with self._doing("write to"):
            self._patient_store.put(key, file, chunk_size=part, **how)

    @cached_property
    def _store(self) -> Any:
        return self._connect(TIMEOUT_SECONDS)

    @cached_property
    def _patient_store(self) -> Any:
        return self._connect(_PART_SECONDS)

    def _connect(self, timeout: float) -> Any:
        options = {
            "aws_endpoint_url_s3": self.service.endpoint,  # It wins over any other variable.
            "region": self.service.region,
            "disable_bulk_delete": True,  # Some services lack that, or fail it for a missing key.
        }
        given = {name: value for name, value in options.items() if value}
        return s3_store(self.name, given, self.service.keys, timeout)

    @contextmanager
    def _doing(self, verb: str) -> Iterator[None]:
        service = self.service
        try:
            with as_os_error():
                yield
        except OSError as error:
            why = redact(str(error), filter(None, service.keys or ())).rstrip(". :")
            no_keys = " No keys are set." * (not service.keys)
            raise FleetError(
                f"Cannot {verb} the bucket {self.name} at {service.name}: {why}.{no_keys}",
                f"No item was lost. {service.advice}",
            ) from None


def bucket_of(name: str, inventory: Inventory) -> Bucket:
    return _shared_bucket(name, Service.of(name, inventory))


_shared_bucket = lru_cache(maxsize=16)(Bucket)  # A client takes long to make.


def is_fit_key(key: str, longest: int = LONGEST_KEY) -> bool:
    return not _UNFIT_KEY.search(key) and len(key.encode()) <= longest
