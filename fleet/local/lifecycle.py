"""Bringing an inventory's servers up on this machine, and down again.

The `.fleet` folder beside the inventory has their data and passwords, and says which processes
`up` started.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import tomli_w
from filelock import FileLock

from fleet.errors import FleetError, UsageError
from fleet.inventory import Host, Inventory, load_inventory
from fleet.inventory.local_passwords import (
    DEFAULT_PORTS,
    FOLDER_NAME,
    LOCAL_NAMES,
    RECORDS_NAME,
    SCRAPYD_USER,
)
from fleet.local.process import Server, uninterrupted, unwinding_on_signals
from fleet.local.servers import (
    LOOPBACK,
    free_port,
    port_is_free,
    start_redis,
    start_scrapyd,
    start_site,
    write_private,
)

SITE_PORT = 8900
_REDIS_KEY = "redis"
_SITE_KEY = "site"
_HOST_NAMES = ("a", "b", "c")


@dataclass(frozen=True)
class LocalServer:
    """It has a `password_file` unless the inventory gives its password, or it needs none."""

    name: str
    url: str
    pid: int
    log: Path
    already_running: bool
    username: str | None
    password_file: Path | None


@dataclass(frozen=True)
class LocalFleet:
    servers: tuple[LocalServer, ...]  # Redis, then the hosts, then the site.
    folder: Path

    @property
    def site_url(self) -> str:
        return self.servers[-1].url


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


@dataclass(frozen=True)
class ServerRecord:
    server: Server
    url: str
    fingerprint: str
    username: str | None = None
    password_file: str | None = None


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / RECORDS_NAME
        self.records = self._read()

    def remember(self, key: str, record: ServerRecord) -> None:
        self.records[key] = record
        self._write()

    def forget(self, key: str) -> None:
        del self.records[key]
        self._write()

    def password_in(self, name: str) -> str:
        """Made once, as another password would need another deploy."""
        file = self.folder / name
        if not (file.exists() and (password := file.read_text(encoding="utf-8").strip())):
            write_private(file, [password := secrets.token_hex(24)])
        return password

    def _read(self) -> dict[str, ServerRecord]:
        if not self._file.exists():
            return {}
        try:
            return {
                key: ServerRecord(
                    Server(**entry["server"] | {"log": Path(entry["server"]["log"])}),
                    entry["url"],
                    entry["fingerprint"],
                    entry.get("username"),
                    entry.get("password_file"),
                )
                for key, entry in json.loads(self._file.read_bytes()).items()
            }
        except (ValueError, TypeError, KeyError, AttributeError):
            raise FleetError(
                f"{self._file} is damaged, so the local fleet's processes are unknown.",
                "End any that still run, then delete that file.",
            ) from None

    def _write(self) -> None:
        entries = {key: asdict(record) for key, record in self.records.items()}
        draft = self._file.with_suffix(".tmp")
        draft.write_text(json.dumps(entries, indent=2, default=str), encoding="utf-8")
        draft.replace(self._file)


def up(inventory: Inventory, site_port: int = SITE_PORT) -> LocalFleet:
    """Start whichever of Redis, the hosts and the demo site is not running: all of them or none."""
    specs = server_specs(inventory, site_port)
    with unwinding_on_signals(), _locked_state(_state_folder(inventory)) as state:
        specs = [server.with_password(state.password_in) for server in specs]
        running = {key for key, record in state.records.items() if record.server.alive()}
        for server in specs:
            if server.key in running:
                _check_unchanged(server, state.records[server.key])
            else:
                _check_port(server)
        _start([server for server in specs if server.key not in running], state)
        return LocalFleet(
            tuple(_describe(state, state.records[each.key], each.key in running) for each in specs),
            state.folder,
        )


def down(inventory: Inventory) -> list[LocalServer]:
    """End what `up` started, and return what was still running. Redis's data stays."""
    folder = _state_folder(inventory)
    if not folder.is_dir():
        return []
    with _locked_state(folder) as state:
        return [_describe(state, record, True) for record in _stop(list(state.records), state)]


@contextmanager
def temporary_fleet() -> Iterator[tuple[Inventory, str]]:
    """A running fleet's inventory and its demo site's URL. It is removed after the block."""
    with unwinding_on_signals(), TemporaryDirectory(prefix="fleet-demo-") as folder:
        file = Path(folder) / "inventory.toml"
        file.write_text(_inventory_text(), encoding="utf-8")
        inventory = load_inventory(file)
        try:
            site_url = up(inventory, free_port()).site_url
            yield load_inventory(file), site_url  # Now with the servers' passwords.
        finally:
            down(inventory)


def sample_project_path() -> Path:
    """Beside this module in an installed wheel, and at the root of a checkout."""
    here = Path(__file__).resolve().parent
    for folder in (here, here.parents[1]):
        if (folder / "sample_project" / "scrapy.cfg").is_file():
            return folder / "sample_project"
    raise FleetError("The sample project is missing from this installation.", "Reinstall fleet.")


def _inventory_text() -> str:
    return tomli_w.dumps(
        {
            "project": {"name": "sample", "path": str(sample_project_path())},
            "redis": {"url": f"redis://{LOOPBACK}:{free_port()}/0"},
            "hosts": {name: {"url": f"http://{LOOPBACK}:{free_port()}"} for name in _HOST_NAMES},
        }
    )


@contextmanager
def _locked_state(folder: Path) -> Iterator[State]:
    """The state, once no other `up` or `down` is at work on it."""
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (ignore := folder / ".gitignore").exists():
                ignore.write_text("*\n", encoding="utf-8")
            yield State(folder)
    except OSError as error:
        raise FleetError(
            f"Cannot keep the local fleet's state in {folder}: {error.strerror}.",
            "Check that the folder can be written to.",
        ) from None


def _state_folder(inventory: Inventory) -> Path:
    return inventory.file.absolute().parent / FOLDER_NAME


def _describe(state: State, record: ServerRecord, already_running: bool) -> LocalServer:
    server = record.server
    file = state.folder / record.password_file if record.password_file else None
    return LocalServer(
        server.name, record.url, server.pid, server.log, already_running, record.username, file
    )


def _check_unchanged(server: ServerSpec, record: ServerRecord) -> None:
    if record.fingerprint != server.fingerprint:
        raise UsageError(
            f"{server.name} is running at {record.url}, with another port or password "
            f"than {server.port_source} now asks for.",
            "Run `fleet local down`, then `fleet local up`.",
        )


def _check_port(server: ServerSpec) -> None:
    if not port_is_free(server.port):
        raise FleetError(
            f"Port {server.port} is taken, so {server.name} cannot start. Nothing was started.",
            f"End the program that listens on it, or change {server.port_source}.",
        )


def _start(missing: list[ServerSpec], state: State) -> None:
    keys = [server.key for server in missing]
    # Jobs outlive a Scrapyd that died, and a new Scrapyd could neither list nor cancel them.
    _stop(keys, state)
    try:
        for server in missing:
            with uninterrupted():
                process = server.start(state.folder / server.key, server.port, **server.login)
                login = server.login.get("username"), server.password_file
                state.remember(
                    server.key, ServerRecord(process, server.url, server.fingerprint, *login)
                )
        for key in keys:
            state.records[key].server.wait_ready()
    except BaseException:
        _stop(keys, state)
        raise


def _stop(keys: Collection[str], state: State) -> list[ServerRecord]:
    records = {key: state.records[key] for key in keys if key in state.records}
    ended: dict[str, bool] = {}
    with uninterrupted(), ThreadPoolExecutor(max(1, len(records))) as pool:
        # Crawls need Redis and the site until they have closed.
        hosts = [key for key in records if key not in (_REDIS_KEY, _SITE_KEY)]
        for stage in (hosts, [key for key in records if key not in hosts]):
            were_running = pool.map(lambda key: records[key].server.stop(), stage)
            ended.update(zip(stage, were_running, strict=True))
        for key in records:
            state.forget(key)
    return [record for key, record in records.items() if ended[key]]


def server_specs(inventory: Inventory, site_port: int) -> list[ServerSpec]:
    not_given = {None, "", *inventory.local_passwords}
    hosts = (_host_spec(host, not_given) for host in inventory.hosts)
    servers = [_redis_spec(inventory, not_given), *hosts, _site_spec(site_port)]
    by_port: dict[int, ServerSpec] = {}
    for server in servers:
        if (first := by_port.setdefault(server.port, server)) is not server:
            raise UsageError(
                f"Both {first.port_source} and {server.port_source} name port {server.port}.",
                "Give each a port of its own.",
            )
    return servers


def _redis_spec(inventory: Inventory, not_given: Collection[str | None]) -> ServerSpec:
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
        _REDIS_KEY,
        "redis",
        inventory.redis.address,
        port,
        "redis.url",
        partial(start_redis, options=options),
        {"username": username, "password": password},
        "redis.password" if password in not_given else None,
    )


def _host_spec(host: Host, not_given: Collection[str | None]) -> ServerSpec:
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


def _site_spec(port: int) -> ServerSpec:
    if not 0 < port < 65536:
        raise UsageError(f"The demo site cannot have port {port}.", "Choose from 1 to 65535.")
    return ServerSpec(
        _SITE_KEY, "site", f"http://{LOOPBACK}:{port}/", port, "--site-port", start_site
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
