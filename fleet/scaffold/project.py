"""The draft for a project: its name and hosts from scrapy.cfg, and its Redis from its settings."""

import re
from collections import Counter
from configparser import BasicInterpolation, ConfigParser, InterpolationError
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fleet.egg.settings import chosen_settings, read_config, settings_modules_in
from fleet.errors import UsageError
from fleet.inventory import Project
from fleet.packages import find_requirements
from fleet.scaffold.draft import (
    Draft,
    DraftHost,
    Url,
    has_variables,
    is_variable,
    password_variable,
    variable,
)
from fleet.scaffold.settings import UNKNOWN, Settings, files_that_set, read_settings

_SAMPLE_REDIS = "redis://127.0.0.1:6390/0"
_SAMPLE_PORTS = {"a": 6801, "b": 6802, "c": 6803}
_PLACEHOLDER = DraftHost("local", "http://127.0.0.1:6800")
_PARTS = {"REDIS_HOST": "host", "REDIS_PORT": "port", "REDIS_DB": "db"}
_SETTINGS = ("REDIS_URL", *_PARTS, "REDIS_PASSWORD", "REDIS_PARAMS")
_PARAMS = ("url", "host", "port", "db", "username", "password", "ssl")

# The keys of a [deploy] section of scrapy.cfg.
Target = dict[str, str]


def draft_for_project(folder: Path) -> Draft:
    """Take the name and hosts from scrapy.cfg, and the Redis URL from the project's settings."""
    config = read_config(folder)
    targets = _read_targets(config)
    source = "scrapy.cfg" if (folder / "scrapy.cfg").is_file() else "Scrapy's configuration"
    module = config.get("settings", "default", fallback="") or [*settings_modules_in(folder), ""][0]
    draft = Draft()
    _add_name(draft, _project_name(targets), module.partition(".")[0] or folder.name, source)
    _add_hosts(draft, targets, source)
    project = Project(draft.name, folder)
    draft.settings_module = chosen_settings(project)
    try:
        draft.include_dependencies = find_requirements(folder) is not None
    except UsageError as error:
        draft.note("project", f"{error} Then set include_dependencies = true.")
    try:
        _add_redis(draft, read_settings(project))
    except UsageError as error:
        draft.note("redis", f"{error.cause} So the Redis URL is a placeholder. Edit it.")
    return draft


def draft_for_sample() -> Draft:
    hosts = [DraftHost(name, f"http://127.0.0.1:{port}") for name, port in _SAMPLE_PORTS.items()]
    return Draft(name="sample", redis_url=_SAMPLE_REDIS, hosts=hosts)


def _add_name(draft: Draft, given: str | None, fallback: str, source: str) -> None:
    name = given or fallback
    valid = re.sub(r"[^\w.-]+", "_", name).lstrip(".-") or "project"
    draft.name = name if has_variables(name) else valid
    if draft.name != given:
        why = "The project's name has characters that fleet can't use"
        reason = why if given else f"{source} names no project"
        draft.note("project", f"{reason}, so it is called {draft.name}.")


def _read_targets(config: ConfigParser) -> dict[str, Target]:
    """As scrapyd-deploy reads them: [deploy] is the target 'default', and the others inherit it."""
    own = {}
    for section in config.sections():
        kind, _, name = (part.strip() for part in section.partition(":"))
        if kind.lower() == "deploy":
            own[name] = {key: _cfg_value(config, section, key) for key in config[section]}
    base = own.get("", {})
    return {name or "default": base | target for name, target in own.items()}


def _project_name(targets: dict[str, Target]) -> str | None:
    named = [target for target in targets.values() if target.get("project")]
    deployable = [target for target in named if target.get("url")]
    names = Counter(target["project"] for target in deployable or named)
    return names.most_common(1)[0][0] if names else None


def _add_hosts(draft: Draft, targets: dict[str, Target], source: str) -> None:
    project = _project_name(targets)
    by_url: dict[str, DraftHost] = {}
    for name, target in targets.items():
        if not target.get("url"):
            if name != "default":
                draft.note("hosts", f"Target {name} has no url, so it is left out.")
        elif (target.get("project") or project) != project:
            draft.note(
                "hosts",
                f"Target {name} is left out, as it deploys another project, {target['project']}. "
                "That needs an inventory of its own.",
            )
        elif host := _host(draft, name, target):
            twin = by_url.get(host.url)
            if twin and twin.name != "default":
                draft.note("hosts", f"Target {name} is left out, as it has {twin.name}'s URL.")
            else:
                by_url[host.url] = host
    draft.hosts = _without_passwords(draft, list(by_url.values())) or [_PLACEHOLDER]
    if not by_url:
        draft.note("hosts", f"{source} gives no host, so hosts.local is a placeholder. Edit it.")
    if len(by_url) > 1:
        draft.note("hosts", "All these hosts share each crawl. Remove any that is only for tests.")
    if any(target.get("version") for target in targets.values()):
        draft.note("project", f"{source}'s version is not used: fleet names each release itself.")


def _cfg_value(config: ConfigParser, section: str, key: str) -> str:
    text = config[section][key]
    try:
        text = BasicInterpolation().before_get(config, section, key, text, config[section])
    except InterpolationError:
        text = config[section][key]  # A lone %, as in a password.
    if key != "password":
        text = re.split(r"\s+[#;]|\n", text.strip())[0].strip().strip("\"'")
    return re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text, flags=re.ASCII)


def _host(draft: Draft, name: str, target: Target) -> DraftHost | None:
    url = Url.split(target["url"])
    scheme_in_variable = not url.scheme and re.fullmatch(r"\$\{\w+\}(:.*)?", url.address)
    url = replace(url, scheme=url.scheme or "http")
    if not url.is_usable(("http", "https")):
        draft.note("hosts", f"Target {name} is left out, as its url is not an http:// address.")
        return None
    path = url.path.partition("#")[0].removesuffix("addversion.json").replace(" ", "%20")
    if path and not path.endswith("/"):
        draft.note(
            "hosts",
            f"scrapyd-deploy drops the last part of {name}'s path, as no / follows it, and fleet "
            f"keeps it. Check that Scrapyd is under {path}.",
        )
    address = url.address if has_variables(url.address) else url.address.lower()
    if url.scheme == "http" and not path.strip("/") and not re.search(r":\d+$|\$\{", address):
        draft.note("hosts", f"{name}'s URL has no port, which means 80. Scrapyd's own is 6800.")
    username = target.get("username") or unquote(url.username or "")
    password = target.get("password") if target.get("username") else url.password
    if target.get("password") and not username:
        draft.note("hosts", f"{name}'s password is left out, as it has no username.")
    scheme = "" if scheme_in_variable else f"{url.scheme}://"
    return DraftHost(
        name, f"{scheme}{address}{path.rstrip('/')}", username or None, username and password
    )


def _without_passwords(draft: Draft, hosts: list[DraftHost]) -> list[DraftHost]:
    """Hosts that share a password share its variable."""
    users: dict[str, list[str]] = {}
    for host in hosts:
        if host.password and not password_variable(host.password):
            users.setdefault(host.password, []).append(host.name)
    variables = {}
    for number, (password, names) in enumerate(users.items(), start=1):
        suffix = names[0].upper() if re.fullmatch(r"[a-z][a-z0-9_]*", names[0]) else number
        name = "SCRAPYD_PASSWORD" if len(users) == 1 else f"SCRAPYD_PASSWORD_{suffix}"
        variables[password] = draft.variable(name, f"Scrapyd's password on {', '.join(names)}")
    return [
        replace(host, password=variables.get(host.password) or password_variable(host.password))
        if host.password
        else host
        for host in hosts
    ]


def _add_redis(draft: Draft, settings: Settings) -> None:
    """One URL from Scrapy-Redis's several settings, with the password left to a variable."""
    options = _redis_options(draft, settings)
    given = options.pop("url", "")
    by_parts = Url(
        scheme="rediss" if options.get("ssl") else "redis",
        username=options.get("username"),
        password=options.get("password"),
        address=f"{_bracketed(options.get('host', '127.0.0.1'))}:{options.get('port', 6379)}",
        path=f"/{options.get('db', 0)}",
        query="",
    )
    if is_variable(given):
        draft.redis_url = _from_environment(draft, given, by_parts)
    else:
        url = _completed(Url.split(given), by_parts) if given else by_parts
        draft.redis_url = _join(draft, url, password_is_encoded=url.password != by_parts.password)
    _note_other_connections(draft, settings)


def _redis_options(draft: Draft, settings: Settings) -> dict[str, str]:
    """As Scrapy-Redis merges them: a setting that is not empty wins over REDIS_PARAMS."""
    values, file = settings.values, settings.file.name
    params = values.get("REDIS_PARAMS") or {}
    if not isinstance(params, dict):
        draft.note("redis", f"REDIS_PARAMS in {file} is computed, so the URL lacks what it holds.")
        params = {}
    sources: dict[str, tuple[str, Any]] = {
        "password": ("REDIS_PASSWORD", values.get("REDIS_PASSWORD"))
    }
    sources |= {key: (f"REDIS_PARAMS['{key}']", params[key]) for key in _PARAMS if params.get(key)}
    for name, key in {"REDIS_URL": "url", **_PARTS}.items():
        if values.get(name):
            sources[key] = (name, values[name])

    options = {}
    for key, (name, value) in sources.items():
        if value and isinstance(value, str | int):
            options[key] = str(value).strip()
        elif value:
            draft.note("redis", f"{name} in {file} is computed, so it is left to a variable.")
            options[key] = draft.variable(f"REDIS_{key.upper()}", f"the value of {name}")
    if not options:
        draft.note(
            "redis",
            f"{file} names no Redis, so the URL is the default one. fleet keeps its own records "
            "there, so it needs one even for ordinary spiders.",
        )
    if sources["password"][0] == "REDIS_PASSWORD" and values.get("REDIS_PASSWORD"):
        draft.note(
            "redis",
            "Scrapy-Redis itself ignores REDIS_PASSWORD. If Redis has no password, take it out.",
        )
    if unsure := [name for name in _SETTINGS if name in settings.conditional]:
        draft.note("redis", f"{file} sets {', '.join(unsure)} under a condition. Check the URL.")
    if params.get("redis_cls") or params.get("unix_socket_path"):
        draft.note(
            "redis",
            "REDIS_PARAMS has its own client class or a Unix socket. fleet needs a TCP address.",
        )
    return options


def _completed(url: Url, by_parts: Url) -> Url:
    """Fill in what the URL leaves out from the other settings, as redis-py does."""
    query = [pair for pair in url.query.split("&") if pair]
    in_query = dict(pair.partition("=")[::2] for pair in query)
    username, password = url.username, url.password or in_query.get("password")
    if username and url.password is None and not password and not by_parts.password:
        username, password = None, username  # redis://secret@host, as redis-cli reads it.
    path = f"/{in_query['db']}" if "db" in in_query else url.path.rstrip("/")
    return replace(
        url,
        username=username or by_parts.username,
        password=password or by_parts.password,
        path=path or by_parts.path,
        query="&".join(pair for pair in query if not re.match("db=|[^=]*password=", pair)),
    )


def _from_environment(draft: Draft, given: str, by_parts: Url) -> str:
    if given.endswith(":-}"):  # Without the variable, the other settings apply.
        plain = not by_parts.password and by_parts.is_usable(("redis", "rediss"))
        given = variable(given[2:-3], _join(draft, by_parts) if plain else None)
    if by_parts.password or by_parts.path != "/0":
        draft.note("redis", "The URL in the variable has to hold the password and database too.")
    if ":-" not in given:
        draft.variable(given[2:-1], "the whole Redis URL, with any password")
    return given


def _join(draft: Draft, url: Url, *, password_is_encoded: bool = False) -> str:
    """The URL as text. A password stays in it only as a variable that the project has there."""
    has_database = re.fullmatch(r"/\d+", url.path) or has_variables(url.path)
    if not (url.is_usable(("redis", "rediss")) and has_database):
        draft.note("redis", "The project's Redis is not at a redis:// address. Correct the URL.")
        return draft.redis_url
    userinfo = url.username or ""
    if url.password:
        own = password_variable(url.password)
        if own and password_is_encoded:
            userinfo += f":{own}"
        else:
            draft.redis_password = own or draft.variable("REDIS_PASSWORD", "Redis's password")
    query = url.query and f"?{url.query}"
    return f"{url.scheme}://{userinfo and userinfo + '@'}{url.address}{url.path}{query}"


def _bracketed(host: str) -> str:
    return f"[{host}]" if re.fullmatch(r"[0-9a-fA-F]*(:[0-9a-fA-F]*){2,}", host) else host


def _note_other_connections(draft: Draft, settings: Settings) -> None:
    package = settings.file.parent
    files = [f for f in files_that_set(package, set(_SETTINGS)) if f != settings.file]
    if files:
        names = ", ".join(file.relative_to(package).as_posix() for file in files[:5])
        draft.note("redis", f"Redis is also set in {names}. Under fleet, only this URL applies.")
    names_cluster = re.compile(r"REDIS_(SENTINELS?|MASTER_NODES|CLUSTER\w*|STARTUP_NODES)")
    for name, value in settings.values.items():
        if names_cluster.fullmatch(name) and (value is UNKNOWN or value):
            draft.note("redis", f"{name} is not used: set sentinels and master, or cluster, here.")
