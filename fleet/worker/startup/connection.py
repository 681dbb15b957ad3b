"""Puts the inventory's Redis in every setting that Scrapy-Redis or a project may read it from."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url

from ...store.client.connection import (
    TEXT_OPTIONS,
    careful_options,
    is_tls,
    locator_for,
    with_tls_files,
    without_options,
)
from ...store.client.routing import RoutedRedis, Topology
from ...store.names import Names
from ..compat.redis_components import replace_client_class

TIMEOUT_SECONDS = 5
_OTHER_SERVER_PARAMS = ("redis_cls", "connection_pool", "unix_socket_path", "username", "password")


class Connection:
    """With Sentinel, Cluster or options in the URL, it replaces Scrapy-Redis's client class."""

    def __init__(self, deployment: Mapping[str, Any]) -> None:
        files = {name: _save(name, pem) for name, pem in deployment.get("redis_tls", {}).items()}
        self.url = with_tls_files(deployment["redis_url"], files)
        self.topology = Topology.from_fields(deployment.get("redis_topology", {}))
        self._locator = locator_for(self.url, TIMEOUT_SECONDS, self.topology)
        self._direct_url = self.url
        self._home = Names(deployment["project"], cluster=self.topology.cluster).format
        if self._locator or urlsplit(self.url).query:
            replace_client_class(self)

    @property
    def address(self) -> str:
        return self.topology.master or urlsplit(self.url).netloc.rpartition("@")[2]

    def is_locatable(self) -> bool:
        """Whether a Sentinel or any node of the Cluster has answered this host."""
        with suppress(redis.RedisError):
            return bool(self._locator and self._locator.masters())
        return False

    def find_master(self) -> None:
        """Point the settings at today's master, as the project's own clients don't ask Sentinel."""
        if self._locator and self.topology.master:
            self._locator.invalidate()
            with suppress(redis.RedisError):
                host, port = self._locator.locate(b"")
                parts = urlsplit(self.url)
                credentials = "".join(parts.netloc.rpartition("@")[:2])
                address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
                self._direct_url = parts._replace(netloc=credentials + address).geturl()

    def settings(self, project_params: Mapping[str, Any]) -> dict[str, Any]:
        parts = urlsplit(self._direct_url)
        options = parse_url(self._direct_url)  # type: ignore[no-untyped-call]
        address = {
            "url": self._direct_url,
            "host": parts.hostname,
            "port": parts.port or 6379,
            "db": options.get("db", 0),
        }
        # Replace only the address fields that the project had. An added `host` would break the
        # common `Redis(host=..., **params)`.
        params = {
            name: address.get(name, value)
            for name, value in project_params.items()
            if name not in _OTHER_SERVER_PARAMS and not name.startswith("ssl")
        }
        params |= {name: options[name] for name in ("username", "password") if name in options}
        if is_tls(self.url):
            params |= {"ssl": True} | {k: v for k, v in options.items() if k.startswith("ssl_")}
        return {
            **{f"REDIS_{name.upper()}": value for name, value in address.items()},
            "REDIS_PARAMS": params,
            "REDIS_PASSWORD": params.get("password"),
        }

    def from_url(self, url: str, **options: Any) -> redis.Redis:
        options.pop("ssl", None)  # Given a URL, redis-py decides on TLS by its scheme.
        if url != self._direct_url:
            return redis.Redis.from_url(url, **options)
        url = without_options(self.url, TEXT_OPTIONS)  # Scrapy-Redis's queue holds pickles.
        if self._locator is None:
            return redis.Redis.from_url(url, **options)
        # The pool keeps the store's address, by which ItemDiversion recognizes fleet's Redis.
        options = {name: value for name, value in options.items() if name not in ("host", "port")}
        pool = redis.ConnectionPool.from_url(url, **options | careful_options())
        return RoutedRedis(pool, self._locator, self._home)

    def __call__(self, **options: Any) -> redis.Redis:
        return redis.Redis(**options)


def _save(name: str, pem: str) -> Path:
    """Write into the unpacked egg, which is private. Atomically, as other jobs write it too."""
    file = Path(__file__).with_name(f"{name}.pem")
    if not file.exists():
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as staged:
            staged.write(pem.encode())
        Path(staged.name).replace(file)
    return file
