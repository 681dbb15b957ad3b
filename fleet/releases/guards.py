"""What is checked before an upload: servers that answer without credentials, so that anyone could
run code on the hosts, and variables that the workers would lack or should not get."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import RedisError

from fleet.context import Context
from fleet.egg import Egg
from fleet.egg.contents import some_of
from fleet.egg.selection import NO_MATCH, Patterns
from fleet.errors import UsageError
from fleet.fanout import fan_out
from fleet.inventory import Host, Inventory
from fleet.inventory.hosts import addresses_of
from fleet.inventory.variables import ENV_FILE, EnvFile
from fleet.jobs.snapshot import Snapshot
from fleet.packages.requirements import for_indexes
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


def refuse_unpassed_variables(inventory: Inventory, egg: Egg) -> None:
    """A project that lacks a variable often crawls on with a default, and gives other results."""
    known = {*inventory.variables_used, *(name for env in inventory.envs() for name in env)}
    for file in sorted(_left_behind(inventory, egg)):
        unknown = {name for name in _names_in(file) - known if not name.startswith("FLEET_")}
        if names := sorted(unknown - for_indexes(inventory.project.path, unknown)):
            shown = Path(os.path.relpath(file, inventory.file.parent.resolve())).as_posix()
            fix = f'add env_file = "{shown}" under [defaults]'
            raise UsageError(
                f"{shown} is not passed on to the workers, so they lack {some_of(names)}.",
                f"If they need it, {'add it to your env_file' if inventory.env_files else fix}. "
                f'If not, list "{ENV_FILE}" under exclude in [project].',
            )


def _left_behind(inventory: Inventory, egg: Egg) -> set[Path]:
    """Each `.env` that does not ship, and that neither `env_file` nor `exclude` names."""
    root, exclude = inventory.project.path, Patterns("exclude", inventory.project.exclude)
    paths = {path for path in egg.left_out if PurePosixPath(path).name == ENV_FILE}
    files = {root / path for path in paths if exclude.match(path) == NO_MATCH}
    if exclude.match(ENV_FILE) == NO_MATCH:
        files.add(inventory.file.with_name(ENV_FILE))
    shipped = (root / path for path in egg.files if path.endswith(ENV_FILE))
    return set(map(Path.resolve, files)) - set(map(Path.resolve, (*shipped, *inventory.env_files)))


def _names_in(file: Path) -> set[str]:
    try:
        return EnvFile(file).names if file.is_file() else set()
    except UsageError:  # Such as another user's, which the project can't read either.
        return set()


def overshared_passwords(inventory: Inventory) -> Iterator[str]:
    """One `.env` often serves both the inventory and the project."""
    own = {host.password for host in inventory.hosts}
    own.update(secret for target in inventory.alerts.values() for secret in target.secrets)
    passed = {name for env in inventory.envs() for name, value in env.items() if value in own}
    logins = for_indexes(inventory.project.path, {name for env in inventory.envs() for name in env})
    if names := sorted(passed & inventory.variables_used | logins):
        yield (
            f"Every worker gets {some_of(names)}, which is for a host, an alert or an index. "
            "Unless the project needs it too, give the workers an env_file of their own."
        )
