"""An inventory file and those that it `extends`, merged into one table."""

import tomllib
from pathlib import Path
from typing import Any

from fleet.errors import UsageError
from fleet.inventory.table import Sources, Table
from fleet.inventory.text_file import read_text
from fleet.inventory.variables import Variables

# How deep each table is merged. The value of one setting, such as FEEDS, is replaced whole.
_DEPTHS = {"hosts": 0, "spiders": 3, "schedules": 3, "alerts": 3}
_USUAL_DEPTH = 2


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
        for key, value in tables.items():
            depth = _DEPTHS.get(key, _USUAL_DEPTH)
            for path in _override(values, key, value, depth):
                sources.came_from(path, shown)
    return Table(values, top, sources=sources)


def shares_redis_with_base(layers: dict[Path, dict[str, Any]]) -> bool:
    """Whether it replaces the hosts, but neither the Redis nor the project's name."""
    roots = [Table(tables, file) for file, tables in layers.items()]
    has_own_name = len({root.table("project").unexpanded("name") for root in roots} - {None}) > 1
    has_own_hosts = sum("hosts" in root for root in roots) > 1
    servers = [root.table("redis") for root in roots]
    has_own_redis = sum("url" in redis or "sentinels" in redis for redis in servers) > 1
    return has_own_hosts and not (has_own_name or has_own_redis)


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
