"""Bringing an inventory's servers up on this machine, and down again."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import FleetError, UsageError
from fleet.inventory import Inventory
from fleet.inventory.local_passwords import FOLDER_NAME
from fleet.local.interrupts import uninterrupted, unwinding_on_signals
from fleet.local.servers import port_is_free
from fleet.local.specs import REDIS_KEY, SITE_KEY, ServerSpec, server_specs
from fleet.local.state import Record, State, locked_state

SITE_PORT = 8900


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


def up(inventory: Inventory, site_port: int = SITE_PORT) -> LocalFleet:
    """Start whichever of Redis, the hosts and the demo site is not running: all of them or none."""
    specs = server_specs(inventory, site_port)
    with unwinding_on_signals(), locked_state(_state_folder(inventory)) as state:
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
    with locked_state(folder) as state:
        return [_describe(state, record, True) for record in _stop(list(state.records), state)]


def _state_folder(inventory: Inventory) -> Path:
    return inventory.file.absolute().parent / FOLDER_NAME


def _describe(state: State, record: Record, already_running: bool) -> LocalServer:
    server = record.server
    file = state.folder / record.password_file if record.password_file else None
    return LocalServer(
        server.name, record.url, server.pid, server.log, already_running, record.username, file
    )


def _check_unchanged(server: ServerSpec, record: Record) -> None:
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
                state.remember(server.key, Record(process, server.url, server.fingerprint, *login))
        for key in keys:
            state.records[key].server.wait_ready()
    except BaseException:
        _stop(keys, state)
        raise


def _stop(keys: Collection[str], state: State) -> list[Record]:
    records = {key: state.records[key] for key in keys if key in state.records}
    ended: dict[str, bool] = {}
    with uninterrupted(), ThreadPoolExecutor(max(1, len(records))) as pool:
        # Crawls need Redis and the site until they have closed.
        hosts = [key for key in records if key not in (REDIS_KEY, SITE_KEY)]
        for stage in (hosts, [key for key in records if key not in hosts]):
            were_running = pool.map(lambda key: records[key].server.stop(), stage)
            ended.update(zip(stage, were_running, strict=True))
        for key in records:
            state.forget(key)
    return [record for key, record in records.items() if ended[key]]
