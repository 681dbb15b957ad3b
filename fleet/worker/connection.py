"""The inventory's Redis, in every setting that Scrapy-Redis or a project may read it from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

_OTHER_SERVER_PARAMS = ("redis_cls", "connection_pool", "unix_socket_path", "username", "password")


def connection_settings(url: str, project_params: Mapping[str, Any]) -> dict[str, Any]:
    parts = urlsplit(url)
    address = {
        "url": url,
        "host": parts.hostname,
        "port": parts.port or 6379,
        "db": int(parts.path.strip("/") or 0),
    }
    credentials = {"username": parts.username, "password": parts.password}
    # The address goes only where the project had one: `Redis(host=..., **params)` is as common
    # as `Redis(**params)`.
    params = {
        name: address.get(name, value)
        for name, value in project_params.items()
        if name not in _OTHER_SERVER_PARAMS and not name.startswith("ssl")
    }
    params |= {name: unquote(value) for name, value in credentials.items() if value}
    return {
        **{f"REDIS_{name.upper()}": value for name, value in address.items()},
        "REDIS_PARAMS": params,
        "REDIS_PASSWORD": params.get("password"),
    }
