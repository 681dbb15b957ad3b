"""Checks for servers that answer without credentials, or at an address only they can use."""

from contextlib import closing
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import RedisError

from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings, Severity, problem_if
from fleet.fanout import fan_out
from fleet.redis_access import topology_of, url_of
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.client.connection import connect


def open_hosts(evidence: Evidence) -> Findings:
    fleet = evidence.fleet
    answering = evidence.snapshot.answering.values()
    results = fan_out(fleet, answering, lambda api: _Anonymous(api).versions())
    for host in answering:
        if not isinstance(results[host.name], HostError):
            yield Finding(
                severity_when_open(host.url),
                "host-open",
                f"host {host.name}",
                "Scrapyd answers without credentials, so whoever reaches it can run code there.",
                "Set username and password in scrapyd.conf, and in the inventory.",
            )


def open_redis(evidence: Evidence) -> Findings:
    server = evidence.fleet.inventory.redis
    parts = urlsplit(url_of(server))
    # A client certificate is a credential too.
    credentials = ("username", "password", "ssl_certfile", "ssl_keyfile")
    options = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] not in credentials])
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2], query=options).geturl()
    try:
        with closing(connect(url, server.timeout, topology_of(server))) as client:
            client.exists(evidence.fleet.store.names.format)
    except RedisError:
        return
    yield Finding(
        severity_when_open((*server.sentinels, server.url)[0]),
        "redis-open",
        "redis",
        "It answers without a password. Workers unpickle what is queued, so whoever reaches it "
        "can run code on every host.",
        "Set requirepass, set password under [redis], and run `fleet deploy`.",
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


class _Anonymous(Scrapyd):
    def __init__(self, api: Scrapyd) -> None:
        super().__init__(api.host, api.project)
        self._session.auth = lambda request: request  # With None, requests would use .netrc.
