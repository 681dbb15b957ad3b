"""The inventory as a whole: finding and loading it, its [project], and what commands ask of it."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

from fleet.errors import UsageError, suggest
from fleet.inventory.hosts import Host, discover, read_hosts
from fleet.inventory.layers import Lineage, lineage, read_files, root_table
from fleet.inventory.local_passwords import LocalPasswords
from fleet.inventory.redis_server import RedisServer, read_redis
from fleet.inventory.schema import keys_of, schema
from fleet.inventory.settings import is_masked, masked_parts
from fleet.inventory.spider_tables import SpiderTables, is_glob
from fleet.inventory.spiders import Spider
from fleet.inventory.storage import StorageTable, read_storage
from fleet.inventory.supervision import (
    AlertTarget,
    Schedule,
    Supervision,
    read_alert_target,
    read_schedule,
    read_supervision,
)
from fleet.inventory.table import Flag, Part, Table, Text, Texts, choice, count
from fleet.inventory.variables import variable_names, with_home
from fleet.redaction import redact

T = TypeVar("T")

FILE_NAME = "inventory.toml"


@dataclass(frozen=True)
class Project:
    name: str
    path: Path
    runtime: Flag = True
    keep_releases: Annotated[int, count(1, 1000)] = 5
    include: Texts = ()
    exclude: Texts = ()
    shared_keys: Flag = False
    keep_runs: Annotated[int, count(1, 100_000)] = 100
    working_dir: Annotated[str | None, choice("project", "scrapyd")] = None
    include_dependencies: Annotated[bool | None, Table.flag] = None
    settings_module: Text = None


@dataclass(frozen=True)
class Inventory:
    file: Path
    project: Project
    redis: RedisServer
    hosts: tuple[Host, ...]
    spider_tables: SpiderTables = field(default_factory=SpiderTables)
    default_settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    storage: StorageTable = field(default_factory=StorageTable)
    supervisor: Supervision = field(default_factory=Supervision)
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    alerts: Mapping[str, AlertTarget] = field(default_factory=dict)
    default_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    extended: tuple[Path, ...] = ()
    env_files: frozenset[Path] = frozenset()
    variables_used: frozenset[str] = frozenset()
    local_passwords: frozenset[str] = field(default=frozenset(), repr=False)
    lineage: Lineage = field(default_factory=Lineage)
    # Why a part is incomplete on this machine, such as for want of its env_file.
    lacking: Mapping[Part, UsageError] = field(default_factory=dict, compare=False)

    def require(self, *parts: Part) -> None:
        for part in (*parts, "storage") if "workers" in parts else parts:  # They get its keys.
            if error := self.lacking.get(part):
                raise UsageError(error.cause, error.next_step)

    @property
    def knows_secrets(self) -> bool:
        """Whether it has all that workers are given, and so can tell the name of an upload."""
        return not self.lacking.keys() & {"workers", "storage"}

    def rediscovered(self) -> Self:
        """With the hosts that its DNS names have now."""
        return replace(self, hosts=discover(self.hosts))

    @property
    def pools(self) -> dict[str, set[str]]:
        """The names of the hosts of each entry that stands for many."""
        pools: dict[str, set[str]] = {}
        for host in self.hosts:
            if host.pool:
                pools.setdefault(host.pool, set()).add(host.name)
        return pools

    def spider(self, name: str) -> Spider:
        """With all of the tables that apply to it merged."""
        return self.spider_tables.merged(name)

    @cached_property
    def spiders(self) -> dict[str, Spider]:
        """Those that have a table under their own name."""
        return {name: self.spider(name) for name in self.spider_tables.alone if not is_glob(name)}

    @property
    def groups(self) -> set[str]:
        return {group for host in self.hosts for group in host.groups}

    def select(self, names: Collection[str], groups: Collection[str]) -> tuple[Host, ...]:
        """The hosts that are named or in a named group; all of them when nothing is named."""
        host_names = {name for host in self.hosts for name in host.names}
        for noun, asked, valid in (("host", names, host_names), ("group", groups, self.groups)):
            for name in asked:
                if name not in valid:
                    raise UsageError(
                        f"{self.file.name} has no {noun} '{name}'.", suggest(name, valid)
                    )
        if not names and not groups:
            return self.hosts
        return tuple(
            host
            for host in self.hosts
            if set(host.names) & set(names) or set(host.groups) & set(groups)
        )

    def redact(self, text: str) -> str:
        """Mask this inventory's passwords in text that came from a host, a log or Redis."""
        return redact(text, self._passwords)

    @cached_property
    def _passwords(self) -> set[str]:
        urls = (self.redis.url, self.redis.worker_url, *self.redis.sentinels)
        given = (pair for table in self.tables() for pair in table.items())
        return {
            *(unquote(urlsplit(url).password or "") for url in urls),
            self.storage.secret_key or "",
            *(host.password or "" for host in self.hosts),
            *(v for env in self.envs() for name, v in env.items() if is_masked(name, v)),
            *(secret for target in self.alerts.values() for secret in target.secrets),
            *(part for name, value in given for part in masked_parts(name, value)),
        }

    def envs(self) -> Iterator[Mapping[str, str]]:
        yield self.default_env
        yield from (host.env for host in self.hosts)
        yield from (spider.env for spider in self.spider_tables.alone.values())

    def tables(self) -> Iterator[Mapping[str, Any]]:
        """Every table of settings or arguments."""
        yield self.default_settings
        yield from (host.settings for host in self.hosts)
        for spider in self.spider_tables.alone.values():
            yield spider.settings
            yield spider.args


def find_inventory(given: Path | None = None) -> Path:
    """The given file, else FLEET_INVENTORY, else inventory.toml in this folder or one above."""
    if named := given or os.environ.get("FLEET_INVENTORY"):
        path = with_home(named).absolute()
        return path / FILE_NAME if path.is_dir() else path
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
    raise UsageError(
        f"There is no {FILE_NAME} in {here} or above it.",
        "Write one with `fleet init`, or name one with -i or FLEET_INVENTORY.",
    )


def load_inventory(file: Path) -> Inventory:
    files = read_files(file)
    root, local = root_table(files), LocalPasswords(files)
    root.allow({line.table or line.key for line in schema()})
    defaults = root.table("defaults")
    defaults.allow(keys_of("defaults"))
    inherited = defaults.values_for(Host)
    # These are kept apart, as a spider's come between them and a host's.
    default_settings, default_env = inherited.pop("settings"), inherited.pop("env")
    project, redis = _read_project(root.table("project")), read_redis(root.table("redis"))
    entries = root.table("hosts", merged=False)
    if not (hosts := read_hosts(entries, inherited)):
        raise root.error(
            "hosts", "is missing", 'Add a table such as [hosts.a] with url = "http://a:6800".'
        )
    spiders = root.table("spiders").tables()
    return Inventory(
        file=file,
        project=project,
        redis=local.for_redis(redis),
        hosts=tuple(map(local.for_host, discover(hosts))),
        spider_tables=SpiderTables.read(defaults, spiders, on_cluster=redis.cluster),
        default_settings=default_settings,
        storage=read_storage(root.table("storage")),
        supervisor=read_supervision(root.table("supervisor")),
        schedules=_read_part(root, "schedules", partial(read_schedule, hosts=hosts)),
        alerts=_read_part(root, "alerts", read_alert_target),
        default_env=default_env,
        extended=tuple(files)[1:],
        env_files=frozenset(_env_files([defaults, *entries.tables().values(), *spiders.values()])),
        variables_used=frozenset(variable_names(list(files.values()))),
        local_passwords=local.all,
        lineage=lineage(files),
        lacking=root.postponed,
    )


def _read_project(table: Table) -> Project:
    table.allow(keys_of("project"))
    name = table.required_text("name", "myproject")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise table.error("name", "may hold only letters, digits, '_', '-' and '.'")
    path = table.path("path") or table.first_folder("name")
    return Project(name, path, **table.values_for(Project))


def _read_part(root: Table, part: Part, read: Callable[[str, Table], T]) -> dict[str, T]:
    entries = {}
    for name, table in root.table(part).tables().items():
        with table.postponing(part):
            entries[name] = read(name, table)
    return entries


def _env_files(tables: Iterable[Table]) -> Iterator[Path]:
    for table in tables:
        with table.postponing("workers"):
            if file := table.path("env_file"):
                yield file
