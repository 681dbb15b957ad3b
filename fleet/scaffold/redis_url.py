"""One Redis URL from Scrapy-Redis's several settings, with the password left to a variable."""

import re
from dataclasses import replace
from typing import Any

from fleet.scaffold.draft import Draft
from fleet.scaffold.expressions import UNKNOWN
from fleet.scaffold.settings import Settings, files_that_set
from fleet.scaffold.variables import (
    Url,
    has_variables,
    is_variable,
    password_variable,
    variable,
)

_PARTS = {"REDIS_HOST": "host", "REDIS_PORT": "port", "REDIS_DB": "db"}
_SETTINGS = ("REDIS_URL", *_PARTS, "REDIS_PASSWORD", "REDIS_PARAMS")
_PARAMS = ("url", "host", "port", "db", "username", "password", "ssl")


def add_redis(draft: Draft, settings: Settings) -> None:
    options = _options(draft, settings)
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


def _options(draft: Draft, settings: Settings) -> dict[str, str]:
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
