"""An inventory file and those that it `extends`: their one table, and what they inherit."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.errors import UsageError
from fleet.inventory.table import Layer, Sources, Table
from fleet.inventory.variables import Variables, read_text

_ADDRESS = ("url", "sentinels")
_CREDENTIALS = (
    *("username", "password", "sentinel_username", "sentinel_password"),
    *("cert_file", "key_file"),
)

Tables = dict[str, Any]
# From the inventory to the last file that is extended.
Files = dict[Path, Tables]


@dataclass(frozen=True)
class Lineage:
    """What `extends` tells of an environment. `hosts_file` is the file that lists its hosts.

    It may have inherited the Redis, or the hosts, of a file that is another environment.
    """

    hosts_file: Path = Path()
    has_redis_of: Path | None = None
    shares_hosts: bool = False


@dataclass(frozen=True)
class _Identity:
    """What tells one environment from another, as it is written."""

    project: object = None
    redis: Tables = field(default_factory=dict)
    host_urls: frozenset[str] = frozenset()

    @property
    def is_whole(self) -> bool:
        """Whether it is an environment by itself, and not just what several have in common."""
        return bool(self.host_urls and self.redis)

    def overridden_by(self, tables: Tables) -> "_Identity":
        hosts = _table(tables, "hosts")
        urls = frozenset(str(_table(hosts, name).get("url")) for name in hosts)
        return _Identity(
            _table(tables, "project").get("name", self.project),
            self.redis | _address(tables),
            urls if "hosts" in tables else self.host_urls,
        )


def read_files(file: Path) -> Files:
    files = {file: _read(file)}
    while base := (table := _alone(file, files)).file("extends"):
        if any(map(base.samefile, files)):
            raise table.error("extends", f"leads back to {base.name}", "Remove one `extends`.")
        file = base
        files[file] = _read(file)
    _refuse_two_redis_servers(files)
    return files


def root_table(files: Files) -> Table:
    folder = next(iter(files)).parent
    layers: list[Layer] = []
    for file, base, heir in _inheritances(files):
        if base.is_whole:
            layers = [each._replace(values=_passed_on(each.values, base, heir)) for each in layers]
        shown = file.relative_to(folder) if file.is_relative_to(folder) else file
        layers.append(Layer(shown, "", files[file]))
    return Table(layers, _sources(folder, files))


def lineage(files: Files) -> Lineage:
    hosts_file, redis_of, shares_hosts = next(iter(files)), None, False
    for file, base, heir in _inheritances(files):
        if "hosts" in files[file]:
            redis_of = redis_of or (hosts_file if base.is_whole else None)
            hosts_file, shares_hosts = file, False
        elif base.is_whole and heir.redis != base.redis:
            shares_hosts = True
        if _address(files[file]) or heir.project != base.project:
            redis_of = None
    return Lineage(hosts_file.resolve(), redis_of, shares_hosts)


def _inheritances(files: Files) -> Iterator[tuple[Path, _Identity, _Identity]]:
    """Each file, from the last that is extended, with the environment before and after it."""
    heir = _Identity()
    for file, tables in reversed(files.items()):
        base, heir = heir, heir.overridden_by(tables)
        yield file, base, heir


def _passed_on(tables: Tables, base: _Identity, heir: _Identity) -> Tables:
    """Another environment gets no schedules or alerts, and no credentials for other servers."""
    kept = {key: value for key, value in tables.items() if key not in ("schedules", "alerts")}
    if heir.redis != base.redis:
        kept["redis"] = _without_credentials(_table(tables, "redis"))
    if not heir.host_urls <= base.host_urls:
        kept["defaults"] = _without_credentials(_table(tables, "defaults"))
    return kept


def _without_credentials(table: Tables) -> Tables:
    return {key: value for key, value in table.items() if key not in _CREDENTIALS}


def _refuse_two_redis_servers(files: Files) -> None:
    """A staging file that changed only `url` would send its workers to production's Redis."""
    given: set[str] = set()
    for file in files:
        redis = _alone(file, files).table("redis")
        for key in ("worker_url", "sentinels", "nodes"):
            if "url" in given and key in redis and key not in given:
                raise redis.error(
                    key,
                    f"belongs with a url that {next(iter(files)).name} overrides",
                    f"Set {key} beside the new url too, so that no worker gets the wrong Redis."
                    + ' "" means the same as url.' * (key == "worker_url"),
                )
        given.update(redis)


def _address(values: Tables) -> Tables:
    return {key: value for key, value in _table(values, "redis").items() if key in _ADDRESS}


def _table(values: Tables, key: str) -> Tables:
    """The loader refuses what is no table, once the layers are merged."""
    return table if isinstance(table := values.get(key), dict) else {}


def _alone(file: Path, files: Files) -> Table:
    return Table([Layer(Path(file.name), "", files[file])], _sources(file.parent, files))


def _sources(folder: Path, files: Files) -> Sources:
    return Sources(folder, Variables(file.parent for file in files))


def _read(file: Path) -> Tables:
    text = read_text(file, "the inventory", "Check the path given with -i or FLEET_INVENTORY.")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{file.name} is not valid TOML: {error}.",
            "Correct that line. Strings need straight quotes, and no-break spaces are not allowed.",
        ) from None
