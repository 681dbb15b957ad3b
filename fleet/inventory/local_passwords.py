"""The passwords that `fleet local up` generated, for the servers that it has running."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

from fleet.inventory.model import Host, Inventory

FOLDER_NAME, RECORDS_NAME = ".fleet", "servers.json"
LOCAL_NAMES = ("127.0.0.1", "localhost")
SCRAPYD_USER = "fleet"
DEFAULT_PORTS = {"redis": 6379, "http": 80}

_Address = tuple[str, int]


def with_local_passwords(inventory: Inventory) -> Inventory:
    """For each of those servers that the inventory names without a password."""
    files = (inventory.file, *inventory.extended)
    passwords = _read(folder for file in files for folder in file.resolve().parents)
    if not passwords:
        return inventory

    def for_redis(url: str) -> str:
        parts, password = urlsplit(url), passwords.get(_address_of(url))
        if not password or parts.password or "password" in parse_qs(parts.query):
            return url
        login = f"{parts.username or ''}:{quote(password, safe='')}"
        return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()

    def for_host(host: Host) -> Host:
        if host.password or not (password := passwords.get(_address_of(host.url))):
            return host
        return replace(host, username=host.username or SCRAPYD_USER, password=password)

    redis = inventory.redis
    return replace(
        inventory,
        redis=replace(redis, url=for_redis(redis.url), worker_url=for_redis(redis.worker_url)),
        hosts=tuple(map(for_host, inventory.hosts)),
        local_passwords=frozenset(passwords.values()),
    )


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
