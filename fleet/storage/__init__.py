"""Large things, such as pages and downloaded files. This package ships in the egg, like `store`.

Every call blocks, for a bounded time, so a worker makes none on Scrapy's thread.
"""

from __future__ import annotations

import errno
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from redis import RedisError

from ..redaction import redact
from ..store import Store
from ..store.client.connection import is_outage
from ..store.project.blobs import REDIS, Blob
from ..store.record import Record
from .backends import Backend, Bucket, Folder

DEFAULT_REDIS_SIZE = 256_000_000
_AT = " at "
_UNLIMITED = 2**52
# How long a place that was down is not tried again, so that not every call waits for its timeout.
_REST_SECONDS = 5


class StorageError(Exception):
    """Its text is a sentence, with no secret in it."""


class StorageFullError(StorageError):
    """There is no room, even without all that is evictable."""


class StorageDownError(StorageError):
    """Storage can't be reached from here, or has refused."""


class _RedisDownError(StorageDownError, RedisError):
    """Whoever waits out an outage of Redis needs no second way to know of one."""


@dataclass(frozen=True)
class StorageConfig(Record):
    """The inventory's [storage]. `lacking` says why this machine does not have its keys."""

    url: str | None = None
    max_size: int | None = None
    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    lacking: str | None = None

    @property
    def place(self) -> str:
        """Where new blobs go, with all that tells it from other places."""
        return _AT.join(filter(None, (self.url, self.endpoint))) or REDIS


@dataclass(frozen=True)
class Usage:
    """In bytes. `elsewhere` has what is still in the places that `url` used to name."""

    used: int
    limit: int | None
    elsewhere: dict[str, int]


class Storage:
    """One project's blobs, by name. Threads may share it.

    A blob is read and deleted where it was put, even if `url` has changed since.
    """

    def __init__(self, store: Store, config: StorageConfig) -> None:
        self._blobs, self._project, self._config = store.blobs, store.names.project, config
        self.place = config.place
        self._backends: dict[str, Backend] = {}
        self._down: dict[str, tuple[float, str]] = {}

    def put(
        self,
        name: str,
        data: bytes,
        *,
        evictable: bool = False,
        favoured: bool = False,
        share: float = 1,
    ) -> None:
        """It appears whole or not at all, in place of any blob of that name.

        To make room, evictable blobs go, the oldest first. Any other stays until it is deleted.
        Those that are also `favoured` go last, while they take no more than a quarter of the room.
        Storage counts as full if those that stay would take more than this `share` of it.
        """
        blob = Blob.new(len(data), self.place)
        with self._reaching(self.place):
            with suppress(FileNotFoundError):  # The first write makes the folder.
                self._sweep(self.place)
            limit = self._limit()
            if not self._blobs.reserve(blob, _UNLIMITED if limit is None else limit, share):
                raise StorageFullError(f"Storage in {name_of(self.place)} is full.")
            try:
                (self._blobs if self.place == REDIS else self._at(self.place)).write(blob.id, data)
            except BaseException:
                with suppress(RedisError):  # It is then given up when it is overdue.
                    self._blobs.abandon(blob)
                raise
            if not self._blobs.commit(blob, name, evictable=evictable, favoured=favoured):
                raise TimeoutError("a write took too long")
        with suppress(StorageError), self._reaching(self.place):
            self._sweep(self.place)  # What it has evicted or replaced.

    def get(self, name: str, start: int = 0, length: int | None = None) -> bytes | None:
        """All of it, or a range. None if it was never put, or was deleted or evicted."""
        with self._reaching(REDIS):
            blob = self._blobs.find(name)
        if blob is None:
            return None
        end = blob.size if length is None else min(blob.size, start + length)
        if end <= start:
            return b""
        with self._reaching(blob.place):
            source = self._blobs if blob.place == REDIS else self._at(blob.place)
            if len(data := source.read(blob.id, start, end)) == end - start:
                return data
            if self._blobs.find(name) == blob:
                raise StorageDownError(
                    f"Storage in {name_of(blob.place)} lacks something that was stored there. "
                    "Either it was deleted, or not every machine sees the same storage."
                )
        return self.get(name, start, length)  # It was deleted or replaced meanwhile.

    def renew(self, names: Iterable[str]) -> None:
        """These are still in use, so they are evicted as if they had just been put."""
        with self._reaching(REDIS):
            self._blobs.renew(list(names))

    def delete(self, names: Iterable[str]) -> None:
        """It needs only Redis. Bytes that can't be removed now are removed by a later call."""
        with self._reaching(REDIS):
            self._blobs.drop(list(names))
            places = [place for place, usage in self._blobs.usage().items() if usage["dropped"]]
        for place in places:
            with suppress(StorageError), self._reaching(place):
                while self._sweep(place):
                    pass

    def list(self, prefix: str = "") -> dict[str, int]:
        """The size of each blob whose name begins so, in the order of their names."""
        with self._reaching(REDIS):
            return {name: blob.size for name, blob in self._blobs.named(prefix)}

    def usage(self) -> Usage:
        with self._reaching(REDIS):
            sizes = {place: usage.total() for place, usage in self._blobs.usage().items()}
            return Usage(sizes.pop(self.place, 0), self._limit(), sizes)

    def give_way(self) -> None:
        """Evict what Redis holds, as far as crawls have come to need its memory."""
        with self._reaching(REDIS):
            has_any = any(map(self._blobs.usage()[REDIS].get, ("evictable", "favoured")))
            if has_any and (allowed := self._blobs.memory_allowed()) is not None:
                self._blobs.trim(REDIS, allowed)

    def _limit(self) -> int | None:
        if self.place != REDIS:
            return self._config.max_size
        size, allowed = self._config.max_size or DEFAULT_REDIS_SIZE, self._blobs.memory_allowed()
        return size if allowed is None else min(size, allowed)

    def _sweep(self, place: str) -> bool:
        """Remove the bytes of some dropped blobs, if there are any."""
        if place == REDIS or not (dropped := self._blobs.dropped(place)):
            return False
        self._at(place).remove([blob.id for blob in dropped])
        self._blobs.forget(dropped)
        return True

    def _at(self, place: str) -> Backend:
        if place not in self._backends:
            self._backends[place] = self._open(place)
        return self._backends[place]

    def _open(self, place: str) -> Backend:
        if place.startswith("file:"):
            return Folder(place, self._project)
        config, (url, _, endpoint) = self._config, place.partition(_AT)
        if not (config.url or "").startswith("s3:") or endpoint != (config.endpoint or ""):
            raise OSError("[storage] no longer names that service")
        if config.lacking:
            raise OSError(config.lacking.rstrip("."))
        # Under its plain name, the endpoint would give way to AWS_ENDPOINT_URL_S3.
        given = {"aws_endpoint_url_s3": config.endpoint, "region": config.region}
        options = {name: value for name, value in given.items() if value}
        keys = (config.access_key, config.secret_key or "") if config.access_key else None
        return Bucket(url, self._project, options, keys)

    @contextmanager
    def _reaching(self, place: str) -> Iterator[None]:
        until, why = self._down.get(place, (0, ""))
        if time.monotonic() < until:
            raise StorageDownError(why)
        try:
            yield
        except RedisError as error:
            if "maxmemory" in str(error):
                raise StorageFullError("Redis is full.") from error
            kind = _RedisDownError if is_outage(error) else StorageDownError
            raise kind(f"Storage needs Redis: {error}") from error
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StorageFullError(f"Storage in {place} is full.") from error
            secrets = {self._config.access_key or "", self._config.secret_key or ""}
            why = redact(f"Storage in {place} can't be used: {error.strerror or error}.", secrets)
            self._down[place] = (time.monotonic() + _REST_SECONDS, why)
            raise StorageDownError(why) from None


def name_of(place: str) -> str:
    return "Redis" if place == REDIS else place
