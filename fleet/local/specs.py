"""The servers that `fleet local up` must run for an inventory, and how to start each."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from fleet.errors import UsageError
from fleet.inventory import Host, Inventory
from fleet.inventory.local_passwords import DEFAULT_PORTS, LOCAL_NAMES, SCRAPYD_USER
from fleet.local.process import Server
from fleet.local.servers import LOOPBACK, start_redis, start_scrapyd, start_site

REDIS_KEY = "redis"
SITE_KEY = "site"


@dataclass(frozen=True)
class ServerSpec:
    key: str  # Names the server's folder. A host may itself be called "redis" or "site".
    name: str
    url: str
    port: int
    port_source: str  # The key or flag that gives the port, for messages.
    start: Callable[..., Server] = field(repr=False)  # Takes a folder, the port and the login.
    login: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    password_file: str | None = None  # For a generated password, if the inventory gives none.

    @property
    def fingerprint(self) -> str:
        """Differs when a server that is already running no longer fits the inventory."""
        return hashlib.sha256(repr((self.port, (*self.login.values(),))).encode()).hexdigest()

    def with_password(self, generated: Callable[[str], str]) -> Self:
        if self.password_file is None:
            return self
        return replace(self, login={**self.login, "password": generated(self.password_file)})


def server_specs(inventory: Inventory, site_port: int) -> list[ServerSpec]:
    not_given = {None, "", *inventory.local_passwords}
    hosts = (_host(host, not_given) for host in inventory.hosts)
    servers = [_redis(inventory, not_given), *hosts, _site(site_port)]
    by_port: dict[int, ServerSpec] = {}
    for server in servers:
        if (first := by_port.setdefault(server.port, server)) is not server:
            raise UsageError(
                f"Both {first.port_source} and {server.port_source} name port {server.port}.",
                "Give each a port of its own.",
            )
    return servers


def _redis(inventory: Inventory, not_given: Collection[str | None]) -> ServerSpec:
    if inventory.redis.master or inventory.redis.cluster:
        raise _not_local("redis", "asks for Sentinel or a Cluster", "redis")
    port = _local_port("redis.url", inventory.redis.url, "redis")
    _local_port("redis.worker_url", inventory.redis.worker_url, "redis")
    parts = urlsplit(inventory.redis.url)
    query = dict(parse_qsl(parts.query))
    username = unquote(parts.username or "") or query.get("username")
    password = unquote(parts.password or "") or query.get("password")
    options = {"databases": str(max(16, int(parts.path.strip("/") or 0) + 1))}
    return ServerSpec(
        REDIS_KEY,
        "redis",
        inventory.redis.address,
        port,
        "redis.url",
        partial(start_redis, options=options),
        {"username": username, "password": password},
        "redis.password" if password in not_given else None,
    )


def _host(host: Host, not_given: Collection[str | None]) -> ServerSpec:
    source = f"hosts.{host.name}.url"
    port = _local_port(source, host.url, "http")
    if urlsplit(host.url).path:
        raise _not_local(source, "has a path prefix, which needs a proxy", "http")

    def start(folder: Path, port: int, username: str, password: str) -> Server:
        env = {"TMPDIR": str(folder.absolute())}  # So that its jobs leave nothing outside it.
        return start_scrapyd(host.name, folder, port, username=username, password=password, env=env)

    key = f"host-{quote(host.name, safe='')}"
    login = {"username": host.username or SCRAPYD_USER, "password": host.password}
    file = "scrapyd.password" if host.password in not_given else None
    return ServerSpec(key, host.name, host.url, port, source, start, login, file)


def _site(port: int) -> ServerSpec:
    if not 0 < port < 65536:
        raise UsageError(f"The demo site cannot have port {port}.", "Choose from 1 to 65535.")
    return ServerSpec(
        SITE_KEY, "site", f"http://{LOOPBACK}:{port}/", port, "--site-port", start_site
    )


def _local_port(source: str, url: str, scheme: str) -> int:
    parts = urlsplit(url)
    if parts.hostname not in LOCAL_NAMES:
        raise _not_local(source, f"names {parts.hostname}, not {LOOPBACK} or localhost", scheme)
    if parts.scheme != scheme:
        raise _not_local(source, f"asks for TLS ({parts.scheme}://)", scheme)
    return parts.port or DEFAULT_PORTS[scheme]


def _not_local(source: str, reason: str, scheme: str) -> UsageError:
    return UsageError(
        f"`fleet local up` cannot start a server for {source}: it {reason}.",
        f"Use {scheme}://{LOOPBACK}:PORT, or name another inventory with -i.",
    )
