"""A Redis client that has timeouts, and never resends a command by itself."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .routing import Nodes, RoutedRedis
from .topology import SINGLE, ClusterLocator, Locator, SentinelLocator, Topology

# Sentinels are asked in the middle of other calls, and a worker's lease must outlast silent ones.
_SENTINEL_TIMEOUT_SECONDS = 1
# Shorter than any sensible socket timeout, so that WAIT returns before that expires.
_REPLICA_WAIT_MS = 500


def connect(url: str, timeout: float, topology: Topology = SINGLE, home: str = "") -> redis.Redis:
    """On a Cluster, commands without a key go to the shard of the key `home`."""
    options = _options(timeout)
    if locator := locator_for(url, timeout, topology):
        return RoutedRedis(redis.ConnectionPool.from_url(url, **options), locator, home)
    return redis.Redis.from_url(url, **options)


def locator_for(url: str, timeout: float, topology: Topology) -> Locator | None:
    if topology.master:
        tls = tls_options(url)
        urls = [with_options(u, tls) if is_tls(u) else u for u in topology.sentinels]
        timeout = min(timeout, _SENTINEL_TIMEOUT_SECONDS)
        return SentinelLocator([connect(each, timeout) for each in urls], topology.master)
    if topology.cluster:
        parts = urlsplit(url)
        nodes = [(parts.hostname or "", parts.port or 6379), *((h, p) for h, p in topology.nodes)]
        pool = redis.ConnectionPool.from_url(url, **_options(timeout))
        return ClusterLocator(nodes, Nodes(pool).at)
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
        each.connection_pool.disconnect(inuse_connections=False)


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


def with_tls_files(url: str, files: Mapping[str, object]) -> str:
    """`files` are paths, by the name of redis-py's option."""
    if not files or not is_tls(url):
        return url
    # By default, redis-py 5 does not check the certificate's host name.
    return with_options(url, {"ssl_check_hostname": "true"} | {k: str(v) for k, v in files.items()})


def _options(timeout: float) -> dict[str, Any]:
    return {"socket_timeout": timeout, "socket_connect_timeout": timeout, **careful_options()}


def careful_options() -> dict[str, Any]:
    # By default redis-py resends a command whose reply was lost, which would apply it twice.
    options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0)}
    if int(redis.__version__.split(".")[0]) >= 5:
        options["protocol"] = 2  # The same reply shapes in every redis-py.
    return options
