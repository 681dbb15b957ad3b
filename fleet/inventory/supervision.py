"""What an inventory asks of `fleet supervise`. Fields are read as those in model.py are."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim

from fleet.inventory.table import Flag, Seconds, Table, Texts, choice, count, fraction
from fleet.inventory.workers import Workers, worker_count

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
    "run_failed",
    "check_failed",
)
MAX_RETRIES = 100
MAX_PRIORITY = 1_000_000
# A token can be anywhere in a URL. Parts under 16 characters are plain words, such as "hooks".
_TOKEN = re.compile(r"[\w%~+-]{16,}")


@dataclass(frozen=True)
class Supervision:
    interval: Seconds = 5
    down_after: Seconds = 10
    backoff: Seconds = 10
    max_restarts: Annotated[int, count(0, 1000)] = 5
    max_failure_rate: Annotated[float, fraction()] = 0.5


@dataclass(frozen=True)
class Schedule:
    """`spider` is the one to start, or names the `spiders` to run, of which none stands for all."""

    name: str
    spider: str
    cron: str
    timezone: str = "UTC"
    urls: Texts = field(default=(), repr=False)
    files: Annotated[tuple[str, ...], Table.paths] = ()
    fresh: Flag = False
    close_when_done: Flag = False
    max_pages: Annotated[int | None, count(1, 10**12)] = None
    workers: Annotated[Workers | None, worker_count(1)] = None
    hosts: Texts = ()
    groups: Texts = ()
    args: Mapping[str, str] = field(default_factory=dict, repr=False)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    catch_up: Seconds = 3600
    command: Annotated[str, choice("start", "run")] = "start"
    spiders: tuple[str, ...] = ()
    each: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    retries: Annotated[int, count(0, MAX_RETRIES)] = 0
    priority: Annotated[int, count(-MAX_PRIORITY, MAX_PRIORITY)] = 0
    output: Annotated[str | None, Table.unexpanded] = field(default=None, repr=False)
    overwrite: Flag = False
    append: Flag = False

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


@dataclass(frozen=True)
class AlertTarget:
    name: str
    kind: Literal["webhook", "apprise"]
    url: str = field(repr=False)
    events: Texts = EVENTS
    timeout: Seconds = 10

    @property
    def secrets(self) -> set[str]:
        return {self.url, *_TOKEN.findall(self.url.partition("://")[2])}
