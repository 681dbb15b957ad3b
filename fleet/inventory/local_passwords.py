"""The passwords that `fleet local up` generated, for the servers that it has running."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

from fleet.inventory.hosts import Host
from fleet.inventory.redis_server import RedisServer

FOLDER_NAME, RECORDS_NAME = ".fleet", "servers.json"
LOCAL_NAMES = ("127.0.0.1", "localhost")
SCRAPYD_USER = "fleet"
DEFAULT_PORTS = {"redis": 6379, "http": 80}

_Address = tuple[str, int]


class LocalPasswords:
    """They serve those servers that the inventory, which is in `files`, names without one."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_address = _read(folder for file in files for folder in file.resolve().parents)
        self.all = frozenset(self._by_address.values())

    def for_host(self, host: Host) -> Host:
        if host.password or not (password := self._by_address.get(_address_of(host.url))):
            return host
        return replace(host, username=host.username or SCRAPYD_USER, password=password)

    def for_redis(self, redis: RedisServer) -> RedisServer:
        return replace(redis, url=self._in(redis.url), worker_url=self._in(redis.worker_url))

    def _in(self, url: str) -> str:
        parts, password = urlsplit(url), self._by_address.get(_address_of(url))
        if not password or parts.password or "password" in parse_qs(parts.query):
            return url
        login = f"{parts.username or ''}:{quote(password, safe='')}"
        return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()


def _read(folders: Iterable[Path]) -> dict[_Address | None, str]:
    """The nearest folder wins. A damaged one is for `fleet local` to report."""
    passwords: dict[_Address | None, str] = {}
    for state in (folder / FOLDER_NAME for folder in dict.fromkeys(folders)):
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            # Another user's, as in /tmp, could name any file of this one.
            if hasattr(os, "getuid") and state.stat().st_uid != os.getuid():
                continue
            for record in json.loads((state / RECORDS_NAME).read_bytes()).values():
                if (name := record.get("password_file")) and (at := _address_of(record["url"])):
                    passwords.setdefault(at, (state / name).read_text(encoding="utf-8").strip())
    return passwords


def _address_of(url: str) -> _Address | None:
    parts = urlsplit(url)
    if parts.hostname not in LOCAL_NAMES or parts.scheme not in DEFAULT_PORTS:
        return None
    return parts.scheme, parts.port or DEFAULT_PORTS[parts.scheme]
