"""A Redis client that has timeouts, and never resends a command by itself."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, cast
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import ClusterDownError, TryAgainError
from redis.retry import Retry

from .routing import (
    SINGLE,
    ClusterLocator,
    Locator,
    Nodes,
    RoutedRedis,
    SentinelLocator,
    Topology,
    classified,
)

# Sentinels are asked in the middle of other calls, and a worker's lease must outlast silent ones.
_SENTINEL_TIMEOUT_SECONDS = 1
# Shorter than any sensible socket timeout, so that WAIT returns before that expires.
_REPLICA_WAIT_MS = 500
# A command has a thread for each host. They share this many connections to each server.
_MOST_CONNECTIONS = 16
_POOL_WAIT_SECONDS = 30
# A URL's options would win over those in code. These change what is stored or read.
TEXT_OPTIONS = ("decode_responses", "encoding", "encoding_errors")
_OWN_OPTIONS = (*TEXT_OPTIONS, "legacy_responses", "max_connections", "timeout")
# UTF-8 has no bytes for half of a surrogate pair. See also lua/shared/json.lua.
ENCODING_ERRORS = "backslashreplace"
# How a server says that it is full, read-only, busy, failing over or unable to save. The codes are
# not enough: redis-py strips some, and Redis 6 wraps those from inside a script in another error.
_NOT_NOW = re.compile(
    "maxmemory|out of memory|read.?only|MISCONF|NOREPLICAS|Redis is busy|is loading|IO error"
    "|MASTERDOWN|link with master|cluster is down|non local key",
    re.IGNORECASE,
)


def is_outage(error: redis.RedisError) -> bool:
    """Whether waiting may help. It won't for a script's error, or a key of the wrong type."""
    if not isinstance(error, redis.ResponseError):
        return not isinstance(error, redis.DataError)
    is_moving = isinstance(classified(error), ClusterDownError | TryAgainError)
    return is_moving or bool(_NOT_NOW.search(str(error)))


def connect(url: str, timeout: float, topology: Topology = SINGLE, home: str = "") -> redis.Redis:
    """On a Cluster, commands without a key go to the shard of the key `home`."""
    if locator := locator_for(url, timeout, topology):
        return RoutedRedis(_pool(url, timeout), locator, home)
    client = redis.Redis(connection_pool=_pool(url, timeout))
    client.auto_close_connection_pool = True
    return client


def locator_for(url: str, timeout: float, topology: Topology) -> Locator | None:
    if topology.master:
        tls = tls_options(url)
        urls = [with_options(u, tls) if is_tls(u) else u for u in topology.sentinels]
        timeout = min(timeout, _SENTINEL_TIMEOUT_SECONDS)
        return SentinelLocator([connect(each, timeout) for each in urls], topology.master)
    if topology.cluster:
        parts = urlsplit(url)
        nodes = [(parts.hostname or "", parts.port or 6379), *((h, p) for h, p in topology.nodes)]
        return ClusterLocator(nodes, Nodes(_pool(url, timeout)).at)
    return None


def await_replica(client: redis.Redis, key: str) -> None:
    """Wait briefly for a replica to copy the writes to `key`'s server, so a failover keeps them."""
    if not isinstance(client, RoutedRedis):
        return
    with suppress(redis.RedisError):  # The write itself has succeeded.
        master = client.node_for(key.encode())
        if master.execute_command("ROLE")[2]:
            # WAIT covers only what came before its own connection's last write.
            fence = master.pipeline(transaction=False).set(f"{key}:fence", 1, ex=1)
            fence.execute_command("WAIT", 1, _REPLICA_WAIT_MS).execute()


def drop_idle_connections(client: redis.Redis) -> None:
    for each in (
        list(client.nodes.clients.values()) if isinstance(client, RoutedRedis) else [client]
    ):
        idle = cast(Any, each.connection_pool).pool
        with idle.mutex:
            for connection in filter(None, idle.queue):
                connection.disconnect()


def is_tls(url: str) -> bool:
    return url.startswith("rediss:")


def tls_options(url: str) -> dict[str, str]:
    return {
        name: value for name, value in parse_qsl(urlsplit(url).query) if name.startswith("ssl_")
    }


def with_options(url: str, options: Mapping[str, str]) -> str:
    """Add redis-py options to a URL's query. Options that are already there win."""
    parts = urlsplit(url)
    query = urlencode({**options, **dict(parse_qsl(parts.query))})
    return parts._replace(query=query).geturl() if options else url


def without_options(url: str, names: Collection[str]) -> str:
    parts = urlsplit(url)
    options = parse_qsl(parts.query)
    kept = [(name, value) for name, value in options if name not in names]
    return url if kept == options else parts._replace(query=urlencode(kept)).geturl()


def with_tls_files(url: str, files: Mapping[str, object]) -> str:
    """`files` are paths, by the name of redis-py's option. The host name is checked too."""
    if not is_tls(url):
        return url
    # redis-py 5 does not check it by default, and fails if told to when it checks no certificate.
    is_checked = tls_options(url).get("ssl_cert_reqs") != "none"
    options = {"ssl_check_hostname": str(is_checked).lower()}
    return with_options(url, options | {name: str(file) for name, file in files.items()})


def _pool(url: str, timeout: float) -> redis.ConnectionPool:
    return redis.BlockingConnectionPool.from_url(
        without_options(with_tls_files(url, {}), _OWN_OPTIONS),
        max_connections=_MOST_CONNECTIONS,
        timeout=max(timeout, _POOL_WAIT_SECONDS),
        encoding_errors=ENCODING_ERRORS,
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        **careful_options(),
    )


def careful_options() -> dict[str, Any]:
    # By default redis-py resends a command whose reply was lost, which would apply it twice.
    options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0)}
    if int(redis.__version__.split(".")[0]) >= 5:
        options["protocol"] = 2  # The same reply shapes in every redis-py.
    return options
