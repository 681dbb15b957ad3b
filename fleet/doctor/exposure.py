"""Checks for servers that answer without credentials, or at an address only they can use."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings, Severity, problem_if
from fleet.fanout import fan_out
from fleet.releases.guards import PROTECT_HOST, PROTECT_REDIS, host_is_open, redis_is_open


def open_hosts(evidence: Evidence) -> Findings:
    fleet = evidence.fleet
    answering = evidence.snapshot.answering.values()
    results = fan_out(fleet, answering, host_is_open)
    for host in answering:
        if results[host.name]:
            yield Finding(
                severity_when_open(host.url),
                "host-open",
                f"host {host.name}",
                "Scrapyd answers without credentials, so whoever reaches it can run code there.",
                PROTECT_HOST,
            )


def open_redis(evidence: Evidence) -> Findings:
    server = evidence.fleet.inventory.redis
    if not redis_is_open(evidence.fleet):
        return
    yield Finding(
        severity_when_open((*server.sentinels, server.url)[0]),
        "redis-open",
        "redis",
        "It answers without a password. Workers unpickle what is queued, so whoever reaches it "
        "can run code on every host.",
        PROTECT_REDIS,
    )


def redis_on_loopback(evidence: Evidence) -> Findings:
    server = evidence.fleet.inventory.redis
    if not _is_loopback((*server.sentinels, server.worker_url)[0]):
        return
    for host in evidence.fleet.hosts:
        trial = evidence.trials.get(host.name)
        if not _is_loopback(host.url) and not (trial and (trial.versions or trial.error)):
            yield Finding(
                "warning",
                "worker-redis",
                f"host {host.name}",
                "Workers get a loopback address for Redis, which there means the host itself.",
                "Set [redis] worker_url to an address that hosts can reach.",
            )


def severity_when_open(url: str) -> Severity:
    return problem_if(not _is_loopback(url))


def _is_loopback(url: str) -> bool:
    name = urlsplit(url).hostname or ""
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
