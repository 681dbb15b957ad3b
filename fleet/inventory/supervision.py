"""What an inventory asks of `fleet supervise`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim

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
)
# Services put their tokens anywhere in a URL. Shorter parts are words such as "services".
_TOKEN = re.compile(r"[\w%~+-]{16,}")


@dataclass(frozen=True)
class Supervision:
    interval: float = 5
    down_after: float = 10
    backoff: float = 10
    max_restarts: int = 5
    max_failure_rate: float = 0.5


@dataclass(frozen=True)
class Schedule:
    name: str
    spider: str
    cron: str
    timezone: str = "UTC"
    urls: tuple[str, ...] = field(default=(), repr=False)
    files: tuple[str, ...] = ()
    fresh: bool = False
    close_when_done: bool = False
    max_pages: int | None = None
    workers: int | None = None
    hosts: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    args: Mapping[str, str] = field(default_factory=dict, repr=False)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    catch_up: float = 3600

    @property
    def rule(self) -> str:
        return f"{self.cron} {self.timezone}"

    def times_after(self, moment: float) -> Iterator[float]:
        for due in CronSim(self.cron, datetime.fromtimestamp(moment, ZoneInfo(self.timezone))):
            # In the second pass of a repeated hour, cronsim gives times of the first.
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
    events: tuple[str, ...] = EVENTS
    timeout: float = 10

    @property
    def secrets(self) -> set[str]:
        return {self.url, *_TOKEN.findall(self.url.partition("://")[2])}
