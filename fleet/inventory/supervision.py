"""What an inventory asks of `fleet supervise`: [supervisor], [schedules.NAME] and [alerts.NAME]."""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from fleet.errors import UsageError, suggest
from fleet.inventory.hosts import Host, Workers, worker_count
from fleet.inventory.schema import keys_of
from fleet.inventory.settings import masked_parts, refuse_bad_dates, refuse_reserved
from fleet.inventory.spiders import read_keep_pages
from fleet.inventory.table import (
    Flag,
    Seconds,
    Table,
    Text,
    Texts,
    as_strings,
    choice,
    count,
    fraction,
)
from fleet.inventory.variables import VariableError
from fleet.redaction import is_secret

EVENTS = (
    "host_down",
    "host_up",
    "redis_down",
    "redis_up",
    "crash_loop",
    "stalled",
    "finished",
    "failing",
    "schedule_failed",
    "schedule_missed",
    "schedule_skipped",
    "site_down",
    "banned",
    "runs_ended",
    "run_failed",
    "check_failed",
)
MAX_RETRIES = 100
MAX_PRIORITY = 1_000_000
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
# A token can be anywhere in a URL. Parts under 16 characters are plain words, such as "hooks".
_TOKEN = re.compile(r"[\w%~+-]{16,}")


@dataclass(frozen=True)
class Supervision:
    interval: Seconds = 5
    down_after: Seconds = 10
    backoff: Seconds = 10
    max_restarts: Annotated[int, count(0, 1000)] = 5
    max_failure_rate: Annotated[float, fraction()] = 0.5


def read_supervision(table: Table) -> Supervision:
    table.allow(keys_of("supervisor"))
    return Supervision(**table.values_for(Supervision))


def _cron(table: Table, key: str) -> str:
    cron = table.required_text(key, "30 2 * * *")
    return _NICKNAMES.get(cron, cron)


def _timezone(table: Table, key: str) -> str | None:
    if (name := table.text(key)) is None:
        return None
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggest(name, available_timezones())
        hint = hint if hint.startswith("Did") else 'Name one such as "Europe/Berlin".'
        raise table.error(key, "is not a known time zone", hint) from None


def _spiders(table: Table, key: str) -> tuple[str, ...]:
    if key not in table:
        return (table.required_text("spider", "myspider"),)
    if "spider" in table:
        raise table.error("spider", "can't go with spiders", "Remove one of them.")
    if not (names := table.texts(key)):
        raise table.error(key, "is empty", 'List the spiders, or write spiders = "all".')
    return () if names == ("all",) else names


def _each(schedule: Table, key: str) -> dict[str, tuple[str, ...]]:
    table, each = schedule.table(key), {}
    for name in table:
        given = table.value(name)
        values = given.split(",") if isinstance(given, str) else given
        if not (values and isinstance(values, list)) or any(
            isinstance(v, list | dict) for v in values
        ):
            raise table.error(name, "must be a list of values", 'For example: ["eu", "us"].')
        if name in schedule.table("args"):
            raise table.error(name, "is in args too", "Remove one of them.")
        each[name] = tuple(map(str, values))
        refuse_bad_dates(table, name, each[name])
    _without_secrets(schedule, key)
    return each


def _args(schedule: Table, key: str) -> dict[str, str]:
    args = _without_secrets(schedule, key)
    for name, value in args.items():
        refuse_bad_dates(schedule.table(key), name, [value])
    return args


def _fields(schedule: Table, key: str) -> tuple[str, ...]:
    """Commas part them too, as in --fields."""
    names = (name.strip() for text in schedule.texts(key) or () for name in text.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def _settings(schedule: Table, key: str) -> dict[str, str]:
    refuse_reserved(schedule.table(key))
    return _without_secrets(schedule, key)


def _without_secrets(schedule: Table, key: str) -> dict[str, str]:
    table = schedule.table(key)
    values = {name: table.value(name) for name in table}
    for name, value in values.items():
        if is_secret(name, value) or masked_parts(name, value):
            raise table.error(
                name,
                "is a secret, and would be stored in Redis",
                "Move it to the spider's table under [spiders].",
                # A variable's value must not keep `stop` from reading the inventory.
                UsageError if is_secret(name, value) else VariableError,
            )
    return as_strings(values)


@dataclass(frozen=True)
class Schedule:
    """`spider` is the one to start, or names the `spiders` to run, of which none stands for all."""

    name: str
    spider: str
    cron: Annotated[str, _cron]
    timezone: Annotated[str, _timezone] = "UTC"
    urls: Texts = field(default=(), repr=False)
    files: Annotated[tuple[str, ...], Table.paths] = ()
    fresh: Flag = False
    close_when_done: Flag = False
    max_pages: Annotated[int | None, count(1, 10**12)] = None
    workers: Annotated[Workers | None, worker_count(1)] = None
    hosts: Texts = ()
    groups: Texts = ()
    args: Annotated[Mapping[str, str], _args] = field(default_factory=dict, repr=False)
    settings: Annotated[Mapping[str, str], _settings] = field(default_factory=dict, repr=False)
    catch_up: Seconds = 3600
    command: Annotated[str, choice("start", "run")] = "start"
    spiders: Annotated[tuple[str, ...], _spiders] = ()
    each: Annotated[Mapping[str, tuple[str, ...]], _each] = field(default_factory=dict, repr=False)
    retries: Annotated[int, count(0, MAX_RETRIES)] = 0
    priority: Annotated[int, count(-MAX_PRIORITY, MAX_PRIORITY)] = 0
    time_limit: Annotated[int | None, Table.duration] = None
    output: Annotated[str | None, Table.unexpanded] = field(default=None, repr=False)
    changes: Annotated[str | None, Table.unexpanded] = field(default=None, repr=False)
    fields: Annotated[tuple[str, ...], _fields] = ()
    key: Text = None
    table: Text = None
    overwrite: Flag = False
    append: Flag = False
    keep_pages: Annotated[int | None, read_keep_pages] = None
    full: Flag = False

    @property
    def rule(self) -> str:
        return f"{self.cron} {self.timezone}"

    def times_after(self, moment: float) -> Iterator[float]:
        for due in CronSim(self.cron, datetime.fromtimestamp(moment, ZoneInfo(self.timezone))):
            # When clocks have just gone back, cronsim gives times from the hour's first pass.
            if due.timestamp() > moment:
                yield due.timestamp()

    def local(self, moment: float) -> str:
        when = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        return when.isoformat(timespec="seconds")


def read_schedule(name: str, table: Table, hosts: Collection[Host]) -> Schedule:
    table.allow(keys_of("schedules"))
    _require_known(table, "hosts", {name for host in hosts for name in host.names})
    _require_known(table, "groups", {group for host in hosts for group in host.groups})
    _refuse_keys_of_other_command(table)
    values = table.values_for(Schedule)
    schedule = Schedule(name, ", ".join(values["spiders"]) or "all", **values)
    if schedule.overwrite and schedule.append:
        raise table.error("append", "can't go with overwrite", "Remove one of them.")
    for key in ("fields", "key", "table", "overwrite", "append"):
        suits_changes = schedule.changes and key not in ("fields", "key")
        if getattr(schedule, key) and not (schedule.output or suits_changes):
            raise table.error(key, "says how to write the output", "Add output, or remove it.")
    form = 'Give minute, hour, day of month, month and day of week, as in "30 2 * * *".'
    try:
        if next(schedule.times_after(time.time()), None) is None:
            raise table.error("cron", "never comes due", form)
    except CronSimError as error:
        problem = f"is not a cron expression ({str(error).lower()})"
        raise table.error("cron", problem, form) from None
    return schedule


def _refuse_keys_of_other_command(table: Table) -> None:
    if table.choice("command", ("start", "run")) != "run":
        for key in ("spiders", "each", "retries", "priority", "time_limit", "changes", "full"):
            if key in table:
                raise table.error(key, "is for runs", 'Add command = "run", or remove it.')
        return
    for key in ("fresh", "close_when_done"):
        if key in table:
            raise table.error(key, "has no effect, as every run begins anew and ends", "Remove it.")
    if worker_count(1)(table, "workers") == "auto":
        raise table.error("workers", "must be a number: a run's workers in all")


@dataclass(frozen=True)
class AlertTarget:
    name: str
    kind: Literal["webhook", "apprise"]
    url: str = field(repr=False)
    events: Annotated[tuple[str, ...] | None, Table.texts] = None
    timeout: Seconds = 10

    def wants(self, event: str, *, is_covered: bool) -> bool:
        """What `runs_ended` covers is sent only to a target that names its event."""
        return event in EVENTS and not is_covered if self.events is None else event in self.events

    @property
    def secrets(self) -> set[str]:
        return {self.url, *_TOKEN.findall(self.url.partition("://")[2])}


def read_alert_target(name: str, table: Table) -> AlertTarget:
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


def _require_known(table: Table, key: str, valid: Collection[str]) -> None:
    for name in table.texts(key) or ():
        if name not in valid:
            raise table.error(key, f"names '{name}', which is not known", suggest(name, valid))
