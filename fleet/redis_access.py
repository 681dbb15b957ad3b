"""The inventory's Redis as the store and the workers take it, and what its errors mean."""

import re
from dataclasses import asdict
from typing import Any

import redis
from redis.exceptions import (
    ClusterCrossSlotError,
    ClusterDownError,
    MovedError,
    NoPermissionError,
    ReadOnlyError,
)

from fleet.errors import StoreError
from fleet.inventory import RedisServer
from fleet.store.client.connection import is_outage, is_tls, with_tls_files
from fleet.store.client.routing import SINGLE, NoMasterError, Topology, classified

WIDEN_THE_ACL = (
    "Allow that with ACL SETUSER. docs/how-to/set-up-redis.md has the rule that fleet needs."
)
EVICTION_FIX = "Set maxmemory-policy to noeviction, or to volatile-lru if it is also a cache."
_AVOID_THE_PROXY = (
    "fleet can't work through a proxy that shards keys. Name a server with one shard in [redis] "
    "url, or a Cluster's own nodes with cluster = true."
)
# How Dragonfly, Kvrocks, Alibaba Cloud's proxy and `Store.check_scripts` say it, and the way out.
_UNDECLARED_KEYS = {
    "script tried accessing undeclared key": (
        "Start Dragonfly with --default_lua_flags=allow-undeclared-keys, or use Redis or Valkey."
    ),
    "not in the allowed keys": "Turn off Kvrocks's lua-strict-key-accessing.",
    "bad lua script for redis cluster": _AVOID_THE_PROXY,
    "undeclared key on another shard": _AVOID_THE_PROXY,
}


def url_of(server: RedisServer) -> str:
    return with_tls_files(server.url, server.tls_files)


def topology_of(server: RedisServer) -> Topology:
    return Topology(server.sentinels, server.master, server.cluster, server.nodes)


def evicts_any_key(info: dict[str, Any]) -> bool:
    """By INFO. The other policies evict only keys with an expiry, which fleet can do without."""
    return str(info.get("maxmemory_policy")).startswith("allkeys")


def for_workers(server: RedisServer) -> dict[str, Any]:
    """How workers connect. Unused options are left out, as version names are a hash of this."""
    values: dict[str, Any] = {"redis_url": server.worker_url}
    if server.tls_files and is_tls(server.worker_url):
        files = server.tls_files.items()
        values["redis_tls"] = {name: file.read_text("ascii", "ignore") for name, file in files}
    if (topology := topology_of(server)) != SINGLE:
        values["redis_topology"] = asdict(topology)
    return values


def explain_error(server: RedisServer, error: redis.RedisError, said: str) -> StoreError:
    """`said` is the error's text, with passwords masked. The first case that applies wins."""
    error = classified(error)
    is_single = topology_of(server) == SINGLE
    is_cut = isinstance(error, redis.ConnectionError) and any(
        sign in said for sign in ("closed by server", "reset by peer", "EOF occurred")
    )
    way_out = next((step for sign, step in _UNDECLARED_KEYS.items() if sign in said), "")
    cases = (
        (
            way_out,
            f"keeps scripts from keys that they do not declare, which fleet's need: {said}",
            way_out,
        ),
        (
            # A Cluster's own node does not name the command.
            isinstance(error, ClusterCrossSlotError) and "command=" in said,
            "is a proxy that spreads keys over shards, where fleet's scripts can't reach them",
            _AVOID_THE_PROXY,
        ),
        (
            isinstance(error, redis.AuthenticationError) or "NOAUTH" in said,
            f"did not accept the credentials: {said}",
            'Set password = "${REDIS_PASSWORD}" and any username under [redis], or in its url.',
        ),
        (
            is_single and isinstance(error, ClusterCrossSlotError | MovedError | ClusterDownError),
            "is a node of a Redis Cluster",
            "Add cluster = true under [redis]. A proxy in front of the nodes won't do.",
        ),
        (
            is_single and "SELECT is not allowed in cluster mode" in said,
            "is a node of a Redis Cluster",
            "Add cluster = true under [redis], and end its url in /0.",
        ),
        (
            server.cluster and ("cluster support disabled" in said or "not enabled" in said),
            "is not a Cluster",
            "Remove cluster = true under [redis].",
        ),
        (
            not server.master and re.search(r"unknown command .(mget|select|cluster)", said, re.I),
            "holds no data, so it may be a Sentinel",
            "Name Sentinels with sentinels and master under [redis].",
        ),
        (
            re.search(r"(unsupported|unknown) command .(time|eval)", said, re.I),
            f"lacks a command that fleet needs, as sharding proxies do: {said}",
            _AVOID_THE_PROXY,
        ),
        (
            isinstance(error, ReadOnlyError),
            "is a replica",
            "Name its master in [redis] url, or set sentinels and master there.",
        ),
        (
            "CERTIFICATE_VERIFY_FAILED" in said,
            f"has a certificate that cannot be trusted: {said}",
            "Name its CA as ca_file under [redis], and use an address that the certificate has.",
        ),
        (
            "CERTIFICATE_REQUIRED" in said or "ALERT_UNKNOWN_CA" in said,
            "wants a client certificate from a CA that it trusts",
            "Set cert_file and key_file under [redis].",
        ),
        (
            isinstance(error, NoMasterError) and server.master,
            f"cannot be found: {said}",
            "Check sentinels, master and sentinel_password under [redis].",
        ),
        (isinstance(error, NoPermissionError), f"refused this user: {said}", WIDEN_THE_ACL),
        (
            is_cut,
            f"closed the connection: {said}",
            "Check that it runs. "
            + (
                "If it wants a client certificate, set cert_file and key_file under [redis]."
                if is_tls(server.url)
                else "If it wants TLS, begin [redis] url with rediss://."
            )
            + " A sharding proxy such as twemproxy also hangs up: fleet can't work through one.",
        ),
        (
            isinstance(error, redis.TimeoutError) and is_tls(server.url),
            "timed out",
            "Check that it runs and uses TLS on that port, and any firewall.",
        ),
        (
            server.cluster and type(error) is redis.ConnectionError,
            f"cannot be reached: {said}",
            "If a master has just failed, try again. List other nodes as nodes under [redis].",
        ),
        (
            server.master and type(error) is redis.ConnectionError,
            f"cannot be reached: {said}",
            "If the master has just failed, try again. Check the address that the Sentinels give.",
        ),
        (
            isinstance(error, redis.TimeoutError),
            "timed out",
            "Check that it runs, and any firewall.",
        ),
    )
    where = f"Redis at {server.address}"
    for applies, cause, next_step in cases:
        if applies:
            return StoreError(f"{where} {cause}.", next_step)
    if isinstance(error, redis.ConnectionError):
        return StoreError(
            f"Cannot reach {where}: {said}.",
            "Check that it runs, and [redis] url. `fleet local up` starts a local one.",
        )
    if "maxmemory" in said:
        return StoreError(f"{where} is full.", "Raise its maxmemory, or drain some items.")
    if "script" in said and not is_outage(error):
        return StoreError(
            f"One of fleet's scripts failed in {where}: {said}.",
            "Check whether another program writes to fleet's keys. If none does, report a bug.",
        )
    return StoreError(f"{where} answered with an error: {said}.", "Check its state and log.")
