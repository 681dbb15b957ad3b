"""Finding, reading and validating the inventory file."""

import os
import re
import tomllib
from json import detect_encoding
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fleet.errors import UsageError
from fleet.inventory.dupefilter import dupefilter_keys
from fleet.inventory.load_supervision import alert_target, schedule, supervision
from fleet.inventory.model import Host, Inventory, Project, Spider
from fleet.inventory.rates import rate_in, rates_by_domain
from fleet.inventory.redis_table import read_redis, require_hash_tags
from fleet.inventory.supervision import Schedule
from fleet.inventory.table import Table, keys_of, present

FILE_NAME = "inventory.toml"
MAX_BYTES = 5_000_000
MAX_WORKERS = 1000
# Workers always use the inventory's Redis, so these settings would have no effect.
_CONNECTION_SETTINGS = ("REDIS_URL", "REDIS_HOST", "REDIS_PORT", "REDIS_DB", "REDIS_PASSWORD")
# The settings that fleet gives workers itself, and how to choose each.
RESERVED_SETTINGS = {
    **dict.fromkeys(_CONNECTION_SETTINGS, "Set url or worker_url under [redis]."),
    "FLEET_RATE_LIMITS": "Set rate_limit under the spider's [spiders.x].",
    "FLEET_PROXY": "Set proxy under [defaults], [spiders.x] or a host.",
}

_INHERITED = ("workers", "username", "password", "timeout", "upload_timeout", "ca_file")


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
    root = Table(_read(file), file.name)
    root.allow(
        ("project", "redis", "defaults", "hosts", "spiders", "supervisor", "schedules", "alerts")
    )
    defaults = root.table("defaults")
    defaults.allow((*_INHERITED, "settings", "proxy"))
    hosts = _hosts(root, _inherited(defaults, file.parent), file.parent)
    schedules = root.table("schedules").tables()
    inventory = Inventory(
        file=file,
        project=_project(root.table("project"), file.parent),
        redis=read_redis(root.table("redis"), file.parent),
        hosts=hosts,
        spiders={name: _spider(name, t) for name, t in root.table("spiders").tables().items()},
        default_settings=_settings(defaults),
        supervisor=supervision(root.table("supervisor")),
        schedules={name: _schedule(name, table, hosts) for name, table in schedules.items()},
        alerts={name: alert_target(name, t) for name, t in root.table("alerts").tables().items()},
    )
    if inventory.redis.cluster:
        require_hash_tags(root.table("spiders"))
    return inventory


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read the inventory {file}: {error.strerror}.",
            "Check the path given with -i or FLEET_INVENTORY.",
        ) from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{file} is larger than 5 MB.", "Check that it is the inventory.")
    try:
        return tomllib.loads(data.decode(detect_encoding(data)))
    except UnicodeDecodeError:
        raise UsageError(f"{file.name} is not UTF-8 text.", "Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{file.name} is not valid TOML: {error}.",
            "Correct that line. Strings need straight quotes, and no-break spaces are not allowed.",
        ) from None


def _project(table: Table, folder: Path) -> Project:
    table.allow(keys_of(Project))
    name = table.required_text("name", "myproject")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise table.error("name", "may hold only letters, digits, '_', '-' and '.'")
    return Project(
        name=name,
        path=folder / Path(table.text("path") or ".").expanduser(),
        **present(
            runtime=table.flag("runtime"),
            keep_releases=table.count("keep_releases", 1, 1000),
            include=table.texts("include"),
            exclude=table.texts("exclude"),
        ),
    )


def _hosts(root: Table, defaults: dict[str, Any], folder: Path) -> tuple[Host, ...]:
    by_url: dict[str, Host] = {}
    for name, table in root.table("hosts").tables().items():
        host = _host(name, table, defaults, folder)
        if twin := by_url.get(host.url):
            raise table.error("url", f"is the same as hosts.{twin.name}.url", "Remove one.")
        by_url[host.url] = host
    if not by_url:
        raise root.error(
            "hosts", "is missing", 'Add a table such as [hosts.a] with url = "http://a:6800".'
        )
    return tuple(by_url.values())


def _host(name: str, table: Table, defaults: dict[str, Any], folder: Path) -> Host:
    table.allow(keys_of(Host) - {"name"} | {"proxy"})
    parts = table.url("url", ("http", "https"), "http://127.0.0.1:6800")
    in_url = present(
        username=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
    )
    host = Host(
        name=name,
        url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}",
        groups=table.texts("groups") or (),
        settings=_settings(table),
        **(defaults | in_url | _inherited(table, folder)),
    )
    if host.password and host.username is None:
        raise table.error("username", "is missing, but the host has a password", "Add it.")
    return host


def _inherited(table: Table, folder: Path) -> dict[str, Any]:
    return present(
        workers=table.count("workers", 0, MAX_WORKERS),
        username=table.text("username"),
        password=table.text("password"),
        timeout=table.seconds("timeout"),
        upload_timeout=table.seconds("upload_timeout"),
        ca_file=table.file("ca_file", folder),
    )


def _spider(name: str, table: Table) -> Spider:
    table.allow(keys_of(Spider) - {"name"} | {"proxy"})
    return Spider(
        name=name,
        settings=_settings(table),
        args=table.arguments("args"),
        start_key=table.text("start_key"),
        start_key_type=table.choice("start_key_type", ("list", "set", "zset")),
        queue_key=table.text("queue_key"),
        dupefilter_key=table.text("dupefilter_key"),
        items_key=table.text("items_key"),
        seed_format=table.choice("seed_format", ("url", "json")),
        rate_limit=rate_in(table, "rate_limit"),
        rate_limits=rates_by_domain(table.table("rate_limits")),
        max_failure_rate=table.fraction("max_failure_rate"),
        **present(stall_after=table.seconds("stall_after")),
        **present(**dupefilter_keys(table)),
    )


def _schedule(name: str, table: Table, hosts: tuple[Host, ...]) -> Schedule:
    _settings(table)
    return schedule(name, table, hosts, table.count("workers", 1, MAX_WORKERS))


def _settings(table: Table) -> dict[str, Any]:
    settings = table.mapping("settings")
    for name, next_step in RESERVED_SETTINGS.items():
        if name in settings:
            raise table.error(f"settings.{name}", "is set by fleet", next_step)
    # As a setting, a proxy is layered like the others, and its password travels as a secret.
    return settings | present(FLEET_PROXY=_proxy(table))


def _proxy(table: Table) -> str | None:
    """Empty for none, where an earlier layer has one."""
    if not (text := table.text("proxy")):
        return text
    if text.lower().startswith(("https:", "socks")):
        raise table.error(
            "proxy", "is not a URL that begins with http://", "HTTPS goes through one by CONNECT."
        )
    parts = table.url("proxy", ("http",), "http://proxy.example:3128")
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise table.error("proxy", "must end with its host or port", "Remove the rest.")
    return parts.geturl()
