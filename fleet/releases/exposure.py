"""Servers that answer without credentials. Whoever reaches one can run code on the hosts."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import RedisError

from fleet.context import Context
from fleet.egg.model import some_of
from fleet.errors import UsageError
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.inventory.discovery import addresses_of
from fleet.jobs.snapshot import Snapshot
from fleet.redis_access import topology_of, url_of
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.client.connection import connect
from fleet.store.client.routing import RoutedRedis

PROTECT_HOST = "Set username and password in scrapyd.conf, and in the inventory."
PROTECT_REDIS = "Set requirepass, set password under [redis], and run `fleet deploy`."


def refuse_exposed_servers(snapshot: Snapshot) -> None:
    fleet = snapshot.fleet
    refuse(
        hosts=exposed_hosts(fleet, snapshot.answering.values()),
        redis=is_exposed(_names_of_redis(fleet), partial(redis_is_open, fleet)),
    )


def exposed_hosts(fleet: Context, hosts: Iterable[Host]) -> list[str]:
    exposed = fan_out(
        fleet, hosts, lambda api: is_exposed([_name_in(api.host.url)], partial(host_is_open, api))
    )
    return [name for name, is_so in exposed.items() if is_so]


def refuse(*, hosts: list[str], redis: bool) -> None:
    if servers := ["Redis"] * redis + [f"host {name}" for name in hosts]:
        raise UsageError(
            f"There is a public address and no password on {some_of(servers)}, so anyone could "
            "run code there and read your secrets. Nothing was uploaded.",
            " ".join([PROTECT_HOST] * bool(hosts) + [PROTECT_REDIS] * redis),
        )


def is_exposed(names: Iterable[str], is_open: Callable[[], bool]) -> bool:
    """Only a server with a public address is asked."""
    return any(address.is_global for name in names for address in addresses_of(name)) and is_open()


def host_is_open(own: Scrapyd) -> bool:
    try:
        _Anonymous(own).versions()
    except HostError:
        return False
    return True


def redis_is_open(fleet: Context) -> bool:
    server = fleet.inventory.redis
    parts = urlsplit(url_of(server))
    # A client certificate is a credential too.
    credentials = ("username", "password", "ssl_certfile", "ssl_keyfile")
    options = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] not in credentials])
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2], query=options).geturl()
    try:
        with closing(connect(url, server.timeout, topology_of(server))) as client:
            client.exists(fleet.store.names.format)
    except RedisError:
        return False
    return True


def _names_of_redis(fleet: Context) -> set[str]:
    """The workers' too, as the operator may reach it through a tunnel."""
    server, client = fleet.inventory.redis, fleet.store.client
    if isinstance(client, RoutedRedis) and (server.master or server.cluster):
        return {host for host, _ in client.masters()}
    return {_name_in(server.url), _name_in(server.worker_url)}


def _name_in(url: str) -> str:
    return urlsplit(url).hostname or ""


class _Anonymous(Scrapyd):
    def __init__(self, api: Scrapyd) -> None:
        super().__init__(api.host, api.project)
        self._session.auth = lambda request: request  # With None, requests would use .netrc.
