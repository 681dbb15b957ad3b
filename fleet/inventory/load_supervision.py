"""Validating [supervisor], [schedules.NAME] and [alerts.NAME]."""

import re
import time
from collections.abc import Collection
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSimError

from fleet.errors import UsageError, suggest
from fleet.inventory.model import Host
from fleet.inventory.schema import keys_of
from fleet.inventory.supervision import EVENTS, AlertTarget, Schedule, Supervision
from fleet.inventory.table import Table, as_strings
from fleet.inventory.variables import VariableError
from fleet.inventory.worker_env import masked_parts
from fleet.inventory.workers import worker_count
from fleet.redaction import is_secret

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def supervision(table: Table) -> Supervision:
    table.allow(keys_of("supervisor"))
    return Supervision(**table.values_for(Supervision))


def schedule(name: str, table: Table, hosts: Collection[Host]) -> Schedule:
    table.allow(keys_of("schedules"))
    _require_known(table, "hosts", {name for host in hosts for name in host.names})
    _require_known(table, "groups", {group for host in hosts for group in host.groups})
    cron = table.required_text("cron", "30 2 * * *")
    _refuse_keys_of_other_command(table)
    spiders = _spiders(table)
    loaded = Schedule(
        name=name,
        spider=", ".join(spiders) or "all",
        spiders=spiders,
        each=_each(table),
        cron=_NICKNAMES.get(cron, cron),
        timezone=_timezone(table),
        args=_without_secrets(table, "args"),
        settings=_without_secrets(table, "settings"),
        **table.values_for(Schedule),
    )
    if loaded.overwrite and loaded.append:
        raise table.error("append", "can't go with overwrite", "Remove one of them.")
    if (loaded.overwrite or loaded.append) and not loaded.output:
        key = "append" if loaded.append else "overwrite"
        raise table.error(key, "says how to write the output", "Add output, or remove it.")
    form = 'Give minute, hour, day of month, month and day of week, as in "30 2 * * *".'
    try:
        if next(loaded.times_after(time.time()), None) is None:
            raise table.error("cron", "never comes due", form)
    except CronSimError as error:
        problem = f"is not a cron expression ({str(error).lower()})"
        raise table.error("cron", problem, form) from None
    return loaded


def _refuse_keys_of_other_command(table: Table) -> None:
    if table.choice("command", ("start", "run")) != "run":
        for key in ("spiders", "each", "retries", "priority"):
            if key in table:
                raise table.error(key, "is for runs", 'Add command = "run", or remove it.')
        return
    for key in ("fresh", "close_when_done"):
        if key in table:
            raise table.error(key, "has no effect, as every run begins anew and ends", "Remove it.")
    if worker_count(1)(table, "workers") == "auto":
        raise table.error("workers", "must be a number: a run's workers in all")


def _spiders(table: Table) -> tuple[str, ...]:
    if "spiders" not in table:
        return (table.required_text("spider", "myspider"),)
    if "spider" in table:
        raise table.error("spider", "can't go with spiders", "Remove one of them.")
    if not (names := table.texts("spiders")):
        raise table.error("spiders", "is empty", 'List the spiders, or write spiders = "all".')
    return () if names == ("all",) else names


def _each(table: Table) -> dict[str, tuple[str, ...]]:
    each = {}
    for name, given in table.mapping("each").items():
        values = given.split(",") if isinstance(given, str) else given
        if not (values and isinstance(values, list)) or any(
            isinstance(v, list | dict) for v in values
        ):
            raise table.error(
                f"each.{name}", "must be a list of values", 'For example: ["eu", "us"].'
            )
        if name in table.mapping("args"):
            raise table.error(f"each.{name}", "is in args too", "Remove one of them.")
        each[name] = tuple(map(str, values))
    _without_secrets(table, "each")
    return each


def alert_target(name: str, table: Table) -> AlertTarget:
    table.allow(keys_of("alerts"))
    if ("webhook" in table) == ("apprise" in table):
        raise table.error(
            "webhook", "or apprise is needed, and only one", "Give each URL a table of its own."
        )
    _require_known(table, "events", EVENTS)
    options = table.values_for(AlertTarget)
    if "webhook" in table:
        url = _url(table, "webhook", "https?", "https://example.com/hook")
        return AlertTarget(name, "webhook", url, **options)
    url = _url(table, "apprise", r"\w+", "slack://${SLACK_TOKEN}/#crawls")
    return AlertTarget(name, "apprise", url, **options)


def _url(table: Table, key: str, scheme: str, example: str) -> str:
    url = table.required_text(key, example)
    if not re.fullmatch(rf"{scheme}://.*", url):
        raise table.error(key, f"is not a URL like {example}", "Check its scheme.")
    return url


def _timezone(table: Table) -> str:
    name = table.text("timezone")
    try:
        return Schedule.timezone if name is None else ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggest(name or "", available_timezones())
        hint = hint if hint.startswith("Did") else 'Name one such as "Europe/Berlin".'
        raise table.error("timezone", "is not a known time zone", hint) from None


def _require_known(table: Table, key: str, valid: Collection[str]) -> None:
    for name in table.texts(key) or ():
        if name not in valid:
            raise table.error(key, f"names '{name}', which is not known", suggest(name, valid))


def _without_secrets(table: Table, key: str) -> dict[str, str]:
    values = table.mapping(key)
    for name, value in values.items():
        if is_secret(name, value) or masked_parts(name, value):
            raise table.error(
                f"{key}.{name}",
                "is a secret, and would be stored in Redis",
                "Move it to the spider's table under [spiders].",
                # A variable's value must not keep `stop` from reading the inventory.
                UsageError if is_secret(name, value) else VariableError,
            )
    return as_strings(values)
