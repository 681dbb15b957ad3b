"""Finding, reading and validating the inventory file."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from fleet.errors import UsageError
from fleet.inventory.discovery import discover
from fleet.inventory.dupefilter import most_urls
from fleet.inventory.layers import lineage, merged, read_layers
from fleet.inventory.load_supervision import alert_target, schedule, supervision
from fleet.inventory.local_passwords import with_local_passwords
from fleet.inventory.model import Host, Inventory, Project, Spider
from fleet.inventory.ranges import urls_in_range
from fleet.inventory.redis_table import read_redis, require_hash_tags
from fleet.inventory.schema import keys_of, schema
from fleet.inventory.supervision import Schedule
from fleet.inventory.table import Part, Table, present, variable_names

T = TypeVar("T")

FILE_NAME = "inventory.toml"
# Workers always use the inventory's Redis, so these settings would have no effect.
_CONNECTION_SETTINGS = ("REDIS_URL", "REDIS_HOST", "REDIS_PORT", "REDIS_DB", "REDIS_PASSWORD")
# The settings that fleet gives workers itself, each with what to set in its place.
RESERVED_SETTINGS = {
    **dict.fromkeys(_CONNECTION_SETTINGS, "Set url or worker_url under [redis]."),
    "FLEET_RATE_LIMITS": "Set rate_limit under the spider's [spiders.x].",
    "FLEET_MAX_PAGES_PER_SITE": "Set max_pages_per_site under the spider's [spiders.x].",
    "FLEET_PROXY": "Set proxy under [defaults], [spiders.x] or a host.",
    "FLEET_UNIQUE": "Set unique under the spider's [spiders.x].",
    "FLEET_EXPECTED_FIELDS": "Set filled under the spider's [spiders.x.expect].",
    "FLEET_SHARE": "Set share under the spider's [spiders.x].",
    "FLEET_BAN": "Set ban under the spider's [spiders.x].",
    "FLEET_GIVE_UP_AFTER": "Set give_up_after under the spider's [spiders.x].",
}


def find_inventory(given: Path | None = None) -> Path:
    """The given file, else FLEET_INVENTORY, else inventory.toml in this folder or one above."""
    if named := given or os.environ.get("FLEET_INVENTORY"):
        path = Path(named).expanduser().absolute()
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
    layers = read_layers(file)
    root = merged(layers)
    root.allow({line.table or line.key for line in schema()})
    _refuse_two_redis_servers(layers)
    defaults = root.table("defaults")
    defaults.allow(keys_of("defaults"))
    inherited = defaults.values_for(Host)
    default_env = inherited.pop("env")  # A spider's variables come between these and a host's.
    project, redis = _project(root.table("project"), layers), read_redis(root.table("redis"))
    hosts = _hosts(root, inherited)
    inventory = Inventory(
        file=file,
        project=project,
        redis=redis,
        hosts=discover(hosts),
        spiders={name: _spider(name, t) for name, t in root.table("spiders").tables().items()},
        default_settings=_settings(defaults),
        supervisor=supervision(root.table("supervisor")),
        schedules=_entries(root, "schedules", partial(_schedule, hosts=hosts)),
        alerts=_entries(root, "alerts", alert_target),
        default_env=default_env,
        extended=tuple(layers)[1:],
        env_files=_env_files(root),
        variables_used=frozenset(variable_names(list(layers.values()))),
        lacking=root.postponed,
        lineage=lineage(layers),
    )
    if inventory.redis.cluster:
        require_hash_tags(root.table("spiders"))
    return with_local_passwords(inventory)


def _entries(root: Table, part: Part, read: Callable[[str, Table], T]) -> dict[str, T]:
    entries = {}
    for name, table in root.table(part).tables().items():
        with table.postponing(part):
            entries[name] = read(name, table)
    return entries


def _env_files(root: Table) -> frozenset[Path]:
    named = (table for key in ("hosts", "spiders") for table in root.table(key).tables().values())
    with root.postponing("workers"):
        return frozenset(f for t in (root.table("defaults"), *named) if (f := t.path("env_file")))
    return frozenset()


def _project(table: Table, layers: dict[Path, dict[str, Any]]) -> Project:
    table.allow(keys_of("project"))
    name = table.required_text("name", "myproject")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise table.error("name", "may hold only letters, digits, '_', '-' and '.'")
    naming = [f for f, tables in layers.items() if "name" in Table(tables, f).table("project")]
    return Project(name, table.path("path") or naming[-1].parent, **table.values_for(Project))


def _refuse_two_redis_servers(layers: dict[Path, dict[str, Any]]) -> None:
    """A staging file that changed only `url` would send its workers to production's Redis."""
    given: set[str] = set()
    for file, tables in layers.items():
        redis = Table(tables, file).table("redis")
        for key in ("worker_url", "sentinels", "nodes"):
            if "url" in given and key in redis and key not in given:
                raise redis.error(
                    key,
                    f"belongs with a url that {next(iter(layers)).name} overrides",
                    f"Set {key} beside the new url too, so that no worker gets the wrong Redis."
                    + ' "" means the same as url.' * (key == "worker_url"),
                )
        given.update(redis)


def _hosts(root: Table, defaults: dict[str, Any]) -> tuple[Host, ...]:
    tables = root.table("hosts").tables()
    by_url: dict[str, Host] = {}
    names = set(tables)
    for name, table in tables.items():
        for host in _hosts_of_entry(name, table, defaults):
            if twin := by_url.get(host.url):
                problem = f"is the same as hosts.{twin.pool or twin.name}.url"
                raise table.error("url", problem, "Remove one.")
            if host.name != name and host.name in names:
                problem = f"gives a second host the name {host.name}"
                raise table.error("url", problem, "Rename one of the two tables.")
            by_url[host.url] = host
            names.add(host.name)
    if not by_url:
        raise root.error(
            "hosts", "is missing", 'Add a table such as [hosts.a] with url = "http://a:6800".'
        )
    return tuple(by_url.values())


def _hosts_of_entry(name: str, table: Table, defaults: dict[str, Any]) -> list[Host]:
    table.allow(keys_of("hosts", "defaults"))
    urls, discovers = urls_in_range(table), table.choice("discover", ("dns",))
    if urls and discovers:
        raise table.error("discover", "cannot go with a range in url", "Remove one of them.")
    own = table.values_for(Host) | {"settings": _settings(table)}
    if urls:
        hosts = [
            _host(f"{name}-{suffix}", table.holding_text("url", url), defaults, own)
            for suffix, url in urls.items()
        ]
        return [replace(host, pool=name) for host in hosts]
    host = _host(name, table, defaults, own)
    return [replace(host, pool=name, dns_url=host.url) if discovers else host]


def _host(name: str, table: Table, defaults: dict[str, Any], own: dict[str, Any]) -> Host:
    parts = table.url("url", ("http", "https"), "http://127.0.0.1:6800")
    in_url = present(
        username=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
    )
    host = Host(
        name=name,
        url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}",
        **(defaults | in_url | own),
    )
    if host.password and host.username is None:
        raise table.error("username", "is missing, but the host has a password", "Add it.")
    return host


def _spider(name: str, table: Table) -> Spider:
    table.allow(keys_of("spiders"))
    spider = Spider(name, _settings(table), **table.values_for(Spider))
    _check_dupefilter(table, spider)
    return spider


def _check_dupefilter(table: Table, spider: Spider) -> None:
    if spider.dupefilter != "bloom":
        for key in ("dupefilter_capacity", "dupefilter_error_rate"):
            if key in table:
                raise table.error(key, "has no effect", 'Add dupefilter = "bloom", or remove it.')
    elif spider.recrawl_after:
        raise table.error(
            "recrawl_after",
            'cannot go with dupefilter = "bloom", which can\'t forget a URL',
            "Remove one of them.",
        )
    elif spider.dupefilter_capacity > (most := most_urls(spider.dupefilter_error_rate)):
        raise table.error(
            "dupefilter_capacity",
            f"can be at most {most:,} at this error rate, as a Redis string holds 512 MB",
            "Lower it, or raise dupefilter_error_rate.",
        )


def _schedule(name: str, table: Table, hosts: tuple[Host, ...]) -> Schedule:
    _refuse_reserved_settings(table)
    return schedule(name, table, hosts)


def _settings(table: Table) -> dict[str, Any]:
    _refuse_reserved_settings(table)
    settings = table.for_workers("settings")
    # As a setting, a proxy is overridden like any other, and its password is treated as a secret.
    with table.postponing("workers"):
        settings |= present(FLEET_PROXY=_proxy(table))
    return settings


def _refuse_reserved_settings(table: Table) -> None:
    for name in table.table("settings"):
        if name in RESERVED_SETTINGS:
            raise table.error(f"settings.{name}", "is set by fleet", RESERVED_SETTINGS[name])


def _proxy(table: Table) -> str | None:
    """The URLs, with spaces between. None if the key is absent, and "" to turn a proxy off."""
    texts = table.texts("proxy")
    if texts is None or texts == ("",):
        return None if texts is None else ""
    return " ".join(_proxy_url(table.holding_text("proxy", text)) for text in texts)


def _proxy_url(table: Table) -> str:
    text = table.text("proxy") or ""
    if text.lower().startswith(("https:", "socks4")):
        raise table.error(
            "proxy",
            "is not a URL that begins with http:// or socks5://",
            "Use one of those. Both carry HTTPS requests too.",
        )
    parts = table.url("proxy", ("http", "socks5", "socks5h"), "http://proxy.example:3128")
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise table.error("proxy", "must end with its host or port", "Remove the rest.")
    return parts.geturl()
