"""Checks of the Redis server. They work from INFO, as hosted Redis often has no CONFIG."""

from typing import Any

from redis import ResponseError

from fleet.errors import UsageError
from fleet.findings.evidence import Evidence, Findings, problem, problem_if, warning
from fleet.findings.hosts import as_numbers, is_loopback
from fleet.redis_access import EVICTION_FIX, evicts_any_key
from fleet.releases.guards import PROTECT_REDIS, redis_is_open

_NEARLY_FULL = 0.8
_FULL = 0.95


def unreachable(evidence: Evidence) -> Findings:
    """Redis does not answer, or refuses the credentials. It is a problem."""
    if error := evidence.snapshot.redis_error:
        yield problem(error.cause, error.next_step, "redis")
    for subject in evidence.silent_masters:
        yield problem("It does not answer.", "Start it.", subject)


def other_environment(evidence: Evidence) -> Findings:
    """The project in this Redis belongs to another environment. It is a problem."""
    try:
        evidence.fleet.check_owner()
    except UsageError as error:
        yield problem(error.cause, error.next_step)


def open_redis(evidence: Evidence) -> Findings:
    """Redis answers without a password. It is a problem, except on loopback."""
    server = evidence.fleet.inventory.redis
    if redis_is_open(evidence.fleet):
        yield problem_if(
            not is_loopback((*server.sentinels, server.url)[0]),
            "It answers without a password. Workers unpickle what is queued, so whoever reaches it "
            "can run code on every host.",
            PROTECT_REDIS,
        )


def undeclared_keys(evidence: Evidence) -> Findings:
    """Redis keeps scripts from undeclared keys, which is a problem, or is Dragonfly."""
    if evidence.redis_info.get("role") == "slave":  # It would refuse the script for that.
        return
    try:
        evidence.fleet.store.check_scripts()
    except ResponseError as error:
        explained = evidence.fleet.explain(error)
        yield problem(explained.cause, explained.next_step)
        return
    if "dragonfly_version" in evidence.redis_info:
        cause = "It is Dragonfly, on which fleet's guarantees are not tested."
        yield warning(cause, "Use Redis, Valkey or Kvrocks.")


def one_way_in(evidence: Evidence) -> Findings:
    """The inventory has only one address for a Sentinel or Cluster."""
    server = evidence.fleet.inventory.redis
    if len(server.sentinels) == 1 or (server.cluster and not server.nodes):
        yield warning(
            "The inventory has one address for it. While that is down, nothing can start.",
            f"List others as {'nodes' if server.cluster else 'sentinels'} under [redis].",
        )


# Of one master, whose INFO is in the evidence


def unfit_server(evidence: Evidence) -> Findings:
    """Redis is a replica, or is older than 6.2. It is a problem."""
    info = evidence.redis_info
    # Kvrocks calls itself Redis 4, whatever it can do.
    version = "6.2" if "kvrocks_version" in info else str(info.get("redis_version", "6.2"))
    if as_numbers(version) < (6, 2):
        yield problem(f"It is Redis {version}. Crawls can't use it.", "Upgrade to 6.2 or later.")
    if info.get("role") == "slave":
        fix = "Name its master, or sentinels, in [redis]."
        yield problem("It is a replica. Crawls can't use it.", fix)


def eviction(evidence: Evidence) -> Findings:
    """The eviction policy is one of `allkeys-*`. It is a problem with a `maxmemory`."""
    info = evidence.redis_info
    if not evicts_any_key(info):
        return
    limited = info.get("maxmemory")
    when = "when it is full" if limited else "once it has a maxmemory and reaches it"
    evicted = f" It has evicted {count:,} key(s)." if (count := info.get("evicted_keys")) else ""
    yield problem_if(
        limited,
        f"Its maxmemory-policy is {info['maxmemory_policy']}: {when}, it may silently drop a whole "
        f"queue, dupefilter or item list.{evicted}",
        EVICTION_FIX,
    )


def memory(evidence: Evidence) -> Findings:
    """Redis uses 80% of `maxmemory`, or else of the machine's memory. It is a problem from 95%."""
    info = evidence.redis_info
    limit = info.get("maxmemory") or info.get("total_system_memory")
    if not limit or (share := info.get("used_memory", 0) / limit) < _NEARLY_FULL:
        return
    whose = "its maxmemory" if info.get("maxmemory") else "its machine's memory"
    yield problem_if(
        share >= _FULL,
        f"It uses {share:.0%} of {whose}, {limit / 1e6:,.0f} MB. A full Redis halts every crawl.",
        "Give it more memory, or move stored items out of it.",
    )


def persistence(evidence: Evidence) -> Findings:
    """Redis has neither an append-only file nor snapshots. It is a problem if a save failed."""
    info = evidence.redis_info
    if "err" in (info.get("rdb_last_bgsave_status"), info.get("aof_last_write_status")):
        yield problem(
            "Its last write to disk failed. By default it then refuses all writes.",
            "See its log, and check its folder's free space and permissions.",
        )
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
    yield warning(cause, "Set appendonly yes.")


def no_replica(evidence: Evidence) -> Findings:
    """A master under Sentinel or Cluster has no replica."""
    server = evidence.fleet.inventory.redis
    if (server.master or server.cluster) and evidence.redis_info.get("connected_slaves") == 0:
        cause = "It has no replica, so nothing can take over if it fails."
        yield warning(cause, "Add one, or bring it back.")
