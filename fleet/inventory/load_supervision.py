"""Validating [supervisor], [schedules.NAME] and [alerts.NAME]."""

import re
import time
from collections.abc import Collection
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSimError

from fleet.errors import suggest
from fleet.inventory.model import Host
from fleet.inventory.schema import keys_of
from fleet.inventory.supervision import EVENTS, AlertTarget, Schedule, Supervision
from fleet.inventory.table import Table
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
    _require_known(table, "hosts", {host.name for host in hosts})
    _require_known(table, "groups", {group for host in hosts for group in host.groups})
    cron = table.required_text("cron", "30 2 * * *")
    loaded = Schedule(
        name=name,
        spider=table.required_text("spider", "myspider"),
        cron=_NICKNAMES.get(cron, cron),
        timezone=_timezone(table),
        args=_without_secrets(table, "args"),
        settings=_without_secrets(table, "settings"),
        **table.values_for(Schedule),
    )
    form = 'Give minute, hour, day of month, month and day of week, as in "30 2 * * *".'
    try:
        if next(loaded.times_after(time.time()), None) is None:
            raise table.error("cron", "never comes due", form)
    except CronSimError as error:
        problem = f"is not a cron expression ({str(error).lower()})"
        raise table.error("cron", problem, form) from None
    return loaded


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
    for name, value in table.mapping(key).items():
        if is_secret(name, value):
            raise table.error(
                f"{key}.{name}",
                "is a secret, and would be stored in Redis",
                "Move it to the spider's table under [spiders].",
            )
    return table.arguments(key)
