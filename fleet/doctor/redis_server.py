"""Checks of the Redis server. They work from INFO, as hosted Redis often has no CONFIG."""

from typing import Any

from redis import ResponseError

from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings, problem_if
from fleet.doctor.software import as_numbers
from fleet.redis_access import EVICTION_FIX, evicts_any_key

_NEARLY_FULL = 0.8
_FULL = 0.95


def eviction(evidence: Evidence) -> Findings:
    info = evidence.redis_info
    if not evicts_any_key(info):
        return
    limited = info.get("maxmemory")
    when = "when it is full" if limited else "once it has a maxmemory and reaches it"
    evicted = f" It has evicted {count:,} key(s)." if (count := info.get("evicted_keys")) else ""
    yield Finding(
        problem_if(limited),
        "redis-eviction",
        "redis",
        f"Its maxmemory-policy is {info['maxmemory_policy']}: {when}, it may silently drop a whole "
        f"queue, dupefilter or item list.{evicted}",
        EVICTION_FIX,
    )


def persistence(evidence: Evidence) -> Findings:
    info = evidence.redis_info
    if info.get("aof_enabled") != 0:
        return
    try:
        config: Any = evidence.fleet.store.client.config_get("save")
    except ResponseError:
        config = {}
    if config.get("save") == "":
        cause = "It keeps nothing on disk, so a restart loses every crawl and release."
    elif not config and info.get("rdb_last_bgsave_time_sec") == -1:
        cause = "It has no append-only file and has yet to take a snapshot, so a restart may lose "
        cause += "every crawl and release."
    else:
        return
    yield Finding("warning", "redis-persistence", "redis", cause, "Set appendonly yes.")


def failing_saves(evidence: Evidence) -> Findings:
    statuses = ("rdb_last_bgsave_status", "aof_last_write_status")
    if any(evidence.redis_info.get(name) == "err" for name in statuses):
        yield Finding(
            "problem",
            "redis-persistence",
            "redis",
            "Its last write to disk failed. By default it then refuses all writes.",
            "See its log, and check its folder's free space and permissions.",
        )


def memory(evidence: Evidence) -> Findings:
    info = evidence.redis_info
    limit = info.get("maxmemory") or info.get("total_system_memory")
    if not limit or (share := info.get("used_memory", 0) / limit) < _NEARLY_FULL:
        return
    whose = "its maxmemory" if info.get("maxmemory") else "its machine's memory"
    yield Finding(
        problem_if(share >= _FULL),
        "redis-memory",
        "redis",
        f"It uses {share:.0%} of {whose}, {limit / 1e6:,.0f} MB. A full Redis halts every crawl.",
        "Give it more memory, or move stored items out of it.",
    )


def unfit_server(evidence: Evidence) -> Findings:
    info = evidence.redis_info
    # Kvrocks calls itself Redis 4, whatever it can do.
    version = "6.2" if "kvrocks_version" in info else str(info.get("redis_version", "6.2"))
    faults = (
        (as_numbers(version) < (6, 2), f"It is Redis {version}.", "Upgrade to 6.2 or later."),
        (
            info.get("role") == "slave",
            "It is a replica.",
            "Name its master, or sentinels, in [redis].",
        ),
    )
    for found, cause, fix in faults:
        if found:
            yield Finding("problem", "redis-unfit", "redis", f"{cause} Crawls can't use it.", fix)


def undeclared_keys(evidence: Evidence) -> Findings:
    if evidence.redis_info.get("role") == "slave":  # It would refuse the script for that.
        return
    try:
        evidence.fleet.store.check_scripts()
    except ResponseError as error:
        explained = evidence.fleet.explain(error)
        yield Finding("problem", "redis-unfit", "redis", explained.cause, explained.next_step)
        return
    if "dragonfly_version" in evidence.redis_info:
        cause = "It is Dragonfly, on which fleet's guarantees are not tested."
        yield Finding("warning", "redis-unfit", "redis", cause, "Use Redis, Valkey or Kvrocks.")


def no_replica(evidence: Evidence) -> Findings:
    server = evidence.fleet.inventory.redis
    if (server.master or server.cluster) and evidence.redis_info.get("connected_slaves") == 0:
        cause = "It has no replica, so nothing can take over if it fails."
        yield Finding("warning", "redis-failover", "redis", cause, "Add one, or bring it back.")


def one_way_in(evidence: Evidence) -> Findings:
    server = evidence.fleet.inventory.redis
    if len(server.sentinels) == 1 or (server.cluster and not server.nodes):
        yield Finding(
            "warning",
            "redis-failover",
            "redis",
            "The inventory has one address for it. While that is down, nothing can start.",
            f"List others as {'nodes' if server.cluster else 'sentinels'} under [redis].",
        )
