"""An inventory file and those that it `extends`, merged into one table."""

import tomllib
from pathlib import Path
from typing import Any

from fleet.errors import UsageError
from fleet.inventory.model import Lineage
from fleet.inventory.table import Sources, Table
from fleet.inventory.text_file import read_text
from fleet.inventory.variables import Variables

# How deep each table is merged. The value of one setting, such as FEEDS, is replaced whole.
_DEPTHS = {"hosts": 0, "spiders": 3, "schedules": 3, "alerts": 3}
_USUAL_DEPTH = 2
_ADDRESS = ("url", "sentinels")
_CREDENTIALS = (
    *("username", "password", "sentinel_username", "sentinel_password"),
    *("cert_file", "key_file"),
)


def read_layers(file: Path) -> dict[Path, dict[str, Any]]:
    """Each file's tables, from `file` to the last one that is extended."""
    layers = {file: _read(file)}
    while "extends" in layers[file]:
        table = Table(layers[file], file, sources=Sources(_variables(layers)))
        if (base := table.file("extends")) is None:
            break
        if any(map(base.samefile, layers)):
            raise table.error("extends", f"leads back to {base.name}", "Remove one `extends`.")
        file = base
        layers[file] = _read(file)
    return layers


def merged(layers: dict[Path, dict[str, Any]]) -> Table:
    top = next(iter(layers))
    values: dict[str, Any] = {}
    sources = Sources(_variables(layers))
    for file, tables in reversed(layers.items()):
        shown = str(file.relative_to(top.parent) if file.is_relative_to(top.parent) else file)
        if _is_whole(values):
            values = _passed_on(values, tables)
        for key, value in tables.items():
            depth = _DEPTHS.get(key, _USUAL_DEPTH)
            for path in _override(values, key, value, depth):
                sources.came_from(path, shown)
    return Table(values, top, sources=sources)


def lineage(layers: dict[Path, dict[str, Any]]) -> Lineage:
    values: dict[str, Any] = {}
    hosts_file, redis_of, shares_hosts = next(iter(layers)), None, False
    for file, tables in reversed(layers.items()):
        name = _table(values, "project").get("name")
        if "hosts" in tables:
            redis_of = redis_of or (hosts_file if _is_whole(values) else None)
            hosts_file, shares_hosts = file, False
        elif _is_whole(values) and _changes_redis(values, tables):
            shares_hosts = True
        if _address(tables) or _table(tables, "project").get("name", name) != name:
            redis_of = None
        for key, value in tables.items():
            _override(values, key, value, _USUAL_DEPTH)
    return Lineage(hosts_file.resolve(), redis_of, shares_hosts)


def _is_whole(values: dict[str, Any]) -> bool:
    """Whether it is an environment by itself, and not just what several have in common."""
    return bool(values.get("hosts") and _address(values))


def _passed_on(environment: dict[str, Any], heir: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in environment.items() if key not in ("schedules", "alerts")}
    if _changes_redis(environment, heir):
        kept["redis"] = _without_credentials(kept["redis"])
    if not _host_urls(heir) <= _host_urls(environment):
        kept["defaults"] = _without_credentials(_table(kept, "defaults"))
    return kept


def _without_credentials(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in _CREDENTIALS}


def _host_urls(values: dict[str, Any]) -> set[str]:
    hosts = _table(values, "hosts")
    return {str(_table(hosts, name).get("url")) for name in hosts}


def _changes_redis(base: dict[str, Any], heir: dict[str, Any]) -> bool:
    return _address(base) | _address(heir) != _address(base)


def _address(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in _table(values, "redis").items() if key in _ADDRESS}


def _table(values: dict[str, Any], key: str) -> dict[str, Any]:
    """The loader refuses what is no table, once the layers are merged."""
    return table if isinstance(table := values.get(key), dict) else {}


def _override(values: dict[str, Any], key: str, new: Any, depth: int) -> list[str]:
    """Returns the dotted paths of the keys that were replaced or added."""
    old = values.get(key)
    if not (depth and isinstance(old, dict) and isinstance(new, dict)):
        values[key] = new
        return [key]
    values[key] = inner = dict(old)
    return [f"{key}.{path}" for k, v in new.items() for path in _override(inner, k, v, depth - 1)]


def _variables(layers: dict[Path, dict[str, Any]]) -> Variables:
    return Variables(file.parent for file in layers)


def _read(file: Path) -> dict[str, Any]:
    text = read_text(file, "the inventory", "Check the path given with -i or FLEET_INVENTORY.")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{file.name} is not valid TOML: {error}.",
            "Correct that line. Strings need straight quotes, and no-break spaces are not allowed.",
        ) from None
