"""The settings, proxies and variables that workers are given, and which values are secret."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from fleet.errors import UsageError
from fleet.inventory.table import Table, present
from fleet.inventory.variables import NAME, EnvFile, variables_in
from fleet.placeholders import check_dates
from fleet.redaction import is_secret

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
    "FLEET_INCREMENTAL": "Set incremental under the spider's [spiders.x].",
    "FLEET_SHARE": "Set share under the spider's [spiders.x].",
    "FLEET_REPLAY": "Give --replay to `fleet run` or `fleet try`.",
    "FLEET_CHANGES": "Give --changes to `fleet run`.",
    "FLEET_BAN": "Set ban under the spider's [spiders.x].",
    "FLEET_GIVE_UP_AFTER": "Set give_up_after under the spider's [spiders.x].",
}
# Scrapyd sets these to tell a job which egg it runs.
_SCRAPYDS_OWN = ("SCRAPY_PROJECT", "SCRAPY_SETTINGS_MODULE", "SCRAPYD_EGG_VERSION")
# A site's bare address, or a date, with which every line of a log begins.
_HARMLESS = re.compile(r"https?://[^/@?#]+/?|\d{4}-\d\d-\d\d([T ][\d:]+Z?)?")


def _settings(table: Table, key: str) -> dict[str, Any]:
    refuse_reserved(table.table(key))
    settings = table.for_workers(key)
    # As a setting, a proxy is overridden like any other, and its password is treated as a secret.
    with table.postponing("workers"):
        settings |= present(FLEET_PROXY=_proxy(table))
    return settings


def refuse_reserved(settings: Table) -> None:
    for name in settings:
        if name in RESERVED_SETTINGS:
            raise settings.error(name, "is set by fleet", RESERVED_SETTINGS[name])


def _proxy(table: Table) -> str | None:
    """The URLs, with spaces between. None if the key is absent, and "" to turn a proxy off."""
    texts = table.texts("proxy")
    if texts is None or texts == ("",):
        return None if texts is None else ""
    return " ".join(_proxy_url(table, text) for text in texts)


def _proxy_url(table: Table, text: str) -> str:
    if text.lower().startswith(("https:", "socks4")):
        raise table.error(
            "proxy",
            "is not a URL that begins with http:// or socks5://",
            "Use one of those. Both carry HTTPS requests too.",
        )
    parts = table.url("proxy", ("http", "socks5", "socks5h"), "http://proxy.example:3128", text)
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise table.error("proxy", "must end with its host or port", "Remove the rest.")
    return parts.geturl()


def _env(table: Table, key: str) -> dict[str, str]:
    """Those of `env_file`, overridden by those of `env`."""
    in_file = {}
    with table.postponing("workers", UsageError):
        if file := table.file("env_file"):
            in_file = EnvFile(file).all()
    given = table.arguments(key)
    for name, value in given.items():
        if not NAME.fullmatch(name) or "\0" in value:
            raise table.table(key).error(name, "cannot be an environment variable")
        if name in _SCRAPYDS_OWN:
            instead = ", and set settings_module under [project]" * ("SETTINGS" in name)
            raise table.table(key).error(name, "is set by Scrapyd", f"Remove it{instead}.")
    return {name: value for name, value in in_file.items() if name not in _SCRAPYDS_OWN} | given


def refuse_bad_dates(args: Table, name: str, values: Iterable[str]) -> None:
    for value in values:
        try:
            check_dates(value)
        except UsageError as error:
            problem = f"has a mistake. {error.cause.removesuffix('.')}"
            raise args.error(name, problem, error.next_step) from None


def _args(table: Table, key: str) -> dict[str, str]:
    args = table.arguments(key)
    for name, value in args.items():
        refuse_bad_dates(table.table(key), name, [value])
    return args


Args = Annotated[Mapping[str, str], _args]
Settings = Annotated[Mapping[str, Any], _settings]
Env = Annotated[Mapping[str, str], _env]


def is_masked(name: str, value: str) -> bool:
    """Any variable may be a secret, but masking `1` or `CRITICAL` would garble every log."""
    if is_secret(name, value):
        return len(value) >= 4
    is_plain = value in logging.getLevelNamesMapping() or _HARMLESS.fullmatch(value)
    return len(value) >= 8 and not is_plain


def stays_out_of_redis(name: str, value: Any) -> bool:
    """Whether a setting or argument is a secret, by its looks or as it comes from a variable."""
    return is_secret(name, value) or any(variables_in(value))


def masked_parts(name: str, value: Any) -> set[str]:
    """What to mask of a setting or argument."""
    if isinstance(value, str) and is_secret(name, value):
        return {value}
    return {part for part in variables_in(value) if is_masked(name, part)}
