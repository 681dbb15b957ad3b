"""Return when the crawl is done across the fleet."""

import time
from dataclasses import replace

from redis import RedisError

from fleet.context import Context
from fleet.crawls.warnings import warn_of
from fleet.crawls.watcher import Waited, Watcher

_POLL_SECONDS = 0.1


def wait(fleet: Context, spider: str, timeout: float | None = None) -> Waited:
    began = time.monotonic()
    with fleet.explaining_redis():
        watcher = Watcher(fleet, spider)
    latest = Waited(spider, "timeout")
    while True:
        try:
            latest = watcher.look()
        except RedisError:
            fleet.operator.progress("Waiting for Redis")
        seconds = time.monotonic() - began
        if latest.outcome != "timeout" or (timeout is not None and seconds >= timeout):
            warn_of(fleet, latest.warnings, about=spider)
            return replace(latest, seconds=round(seconds, 1))
        time.sleep(_POLL_SECONDS)
