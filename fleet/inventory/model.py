"""What an inventory says.

A field that is Annotated with one of Table's getters is read from the key of the same name. The
loader fills in the others. schema.toml describes every key.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import unquote, urlsplit

from fleet.errors import UsageError, suggest
from fleet.inventory.ban import Ban, ban_in
from fleet.inventory.discovery import discover
from fleet.inventory.dupefilter import MAX_BITS
from fleet.inventory.expect import Expect, expect_in, unique_in
from fleet.inventory.rates import rate_in, rates_by_domain
from fleet.inventory.supervision import AlertTarget, Schedule, Supervision
from fleet.inventory.table import Flag, Part, Seconds, Table, Text, Texts, choice, count, fraction
from fleet.inventory.worker_env import env_in, is_masked, masked_parts
from fleet.inventory.workers import Workers, worker_count
from fleet.redaction import redact

# The same as in store/crawl/rests.py, which workers go by and this package cannot import.
GIVE_UP_SECONDS = 600

Env = Annotated[Mapping[str, str], env_in]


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
    include_dependencies: Flag = False
    settings_module: Text = None


@dataclass(frozen=True)
class RedisServer:
    """`sentinels` are URLs. The keys of `tls_files` are the names of redis-py's options."""

    url: str = field(repr=False)
    worker_url: str = field(repr=False)
    timeout: Seconds = 5
    tls_files: Mapping[str, Path] = field(default_factory=dict)
    sentinels: tuple[str, ...] = field(default=(), repr=False)
    master: str | None = None
    cluster: bool = False
    nodes: tuple[tuple[str, int], ...] = ()

    @property
    def address(self) -> str:
        """The URL without its credentials."""
        parts = urlsplit(self.url)
        if self.master:
            sentinels = ",".join(urlsplit(url).netloc.rpartition("@")[2] for url in self.sentinels)
            return f"{parts.scheme}+sentinel://{sentinels}/{self.master}{parts.path}"
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@dataclass(frozen=True)
class Host:
    """`pool` names its entry, if that stands for many hosts. `dns_url` is where DNS gave it."""

    name: str
    url: str
    groups: Texts = ()
    workers: Annotated[Workers, worker_count(0)] = 1
    username: Text = None
    password: Text = field(default=None, repr=False)
    timeout: Seconds = 5
    upload_timeout: Seconds = 120
    ca_file: Annotated[Path | None, Table.file] = None
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    env: Env = field(default_factory=dict, repr=False)
    pool: str | None = None
    dns_url: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Those that `--host` selects it by, its own first."""
        return (self.name, self.pool) if self.pool else (self.name,)

    @property
    def lasting_url(self) -> str:
        """The same after a container has come back at another address."""
        return self.dns_url or self.url


@dataclass(frozen=True)
class Spider:
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    args: Annotated[Mapping[str, str], Table.arguments] = field(default_factory=dict, repr=False)
    start_key: Text = None
    start_key_type: Annotated[str | None, choice("list", "set", "zset")] = None
    queue_key: Text = None
    dupefilter_key: Text = None
    items_key: Text = None
    seed_format: Annotated[str | None, choice("url", "json")] = None
    stall_after: Seconds = 60
    max_failure_rate: Annotated[float | None, fraction()] = None
    rate_limit: Annotated[float | None, rate_in] = None
    rate_limits: Annotated[Mapping[str, float], rates_by_domain] = field(default_factory=dict)
    dupefilter: Annotated[str, choice("set", "bloom")] = "set"
    dupefilter_capacity: Annotated[int, count(100, MAX_BITS)] = 10_000_000
    dupefilter_error_rate: Annotated[float, fraction(1e-9, 0.1)] = 0.001
    recrawl_after: Annotated[int | None, Table.duration] = None
    shared_keys: Flag = False
    keep_items: Flag = False
    share: Flag = False
    cookies: Annotated[str, choice("shared", "per_worker")] = "shared"
    give_up_after: Annotated[int, Table.duration] = GIVE_UP_SECONDS
    ban: Annotated[Ban | None, ban_in] = None
    max_pages_per_site: Annotated[int | None, count(1, 10**12)] = None
    keep_runs: Annotated[int | None, count(1, 100_000)] = None
    env: Env = field(default_factory=dict, repr=False)
    expect: Annotated[Expect, expect_in] = field(default_factory=Expect)
    unique: Annotated[tuple[str, ...], unique_in] = ()


@dataclass(frozen=True)
class Lineage:
    """What `extends` tells of an environment. `hosts_file` is the file that lists its hosts.

    It may have inherited the Redis, or the hosts, of a file that is another environment.
    """

    hosts_file: Path = Path()
    has_redis_of: Path | None = None
    shares_hosts: bool = False


@dataclass(frozen=True)
class Inventory:
    file: Path
    project: Project
    redis: RedisServer
    hosts: tuple[Host, ...]
    spiders: Mapping[str, Spider] = field(default_factory=dict)
    default_settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    supervisor: Supervision = field(default_factory=Supervision)
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    alerts: Mapping[str, AlertTarget] = field(default_factory=dict)
    default_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    extended: tuple[Path, ...] = ()
    env_files: frozenset[Path] = frozenset()
    variables_used: frozenset[str] = frozenset()
    local_passwords: frozenset[str] = field(default=frozenset(), repr=False)
    lineage: Lineage = Lineage()
    # Why a part is incomplete on this machine, such as for want of its env_file.
    lacking: Mapping[Part, UsageError] = field(default_factory=dict, compare=False)

    def require(self, *parts: Part) -> None:
        for part in parts:
            if error := self.lacking.get(part):
                raise UsageError(error.cause, error.next_step)

    @property
    def knows_secrets(self) -> bool:
        """Whether it has all that workers are given, and so can tell the name of an upload."""
        return "workers" not in self.lacking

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
        return self.spiders.get(name) or Spider(name)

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
            *(host.password or "" for host in self.hosts),
            *(v for env in self.envs() for name, v in env.items() if is_masked(name, v)),
            *(secret for target in self.alerts.values() for secret in target.secrets),
            *(part for name, value in given for part in masked_parts(name, value)),
        }

    def envs(self) -> Iterator[Mapping[str, str]]:
        yield self.default_env
        yield from (host.env for host in self.hosts)
        yield from (spider.env for spider in self.spiders.values())

    def tables(self) -> Iterator[Mapping[str, Any]]:
        """Every table of settings or arguments."""
        yield self.default_settings
        yield from (host.settings for host in self.hosts)
        for spider in self.spiders.values():
            yield spider.settings
            yield spider.args
