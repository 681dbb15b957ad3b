"""This process as a job: its spec, its heartbeat, how it waits for Redis, and how it ends."""

import atexit
import faulthandler
import itertools
import logging
import math
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import redis
from redis import RedisError

from ..storage import Storage, StorageConfig, StorageError
from ..store import Store
from ..store.client.connection import is_outage
from ..store.crawl.history import History
from ..store.names import CrawlNames
from ..store.project.jobs import BEAT_SECONDS, OVERTIME_SECONDS, Heartbeat, JobSpec
from ..store.project.replay import Replay
from .children import Children
from .compat.engine import got_stop_signal
from .host import SystemMetrics, installed_versions
from .secrets import Secrets

# If the signal that Scrapyd was asked to send has not come by then, the job signals itself.
SIGNAL_TIMEOUT_SECONDS = 3

T = TypeVar("T")

NO_ANSWER = (redis.ConnectionError, redis.TimeoutError)
_RETRY_SECONDS = 0.5
_BEATS_PER_STORAGE_CHECK = 5

logger = logging.getLogger("fleet")


class Job:
    """A job that fleet scheduled has a spec. One that was scheduled with curl has none.

    Each function in `metrics` returns some of the heartbeat's fields, on the heartbeat's thread.
    """

    def __init__(
        self, job_id: str, deployment: Mapping[str, Any], store: Store, spec: JobSpec | None
    ) -> None:
        self.id, self.store, self.spec = job_id, store, spec
        self.storage = Storage(store, StorageConfig.from_fields(deployment.get("storage", {})))
        given = [(spec.args | spec.settings)[name] for name in spec.masked] if spec else []
        self.secrets = secrets = Secrets(deployment, given, spec.dates if spec else None)
        self.args = spec.args | secrets.look_up_arguments(spec.secret_args) if spec else {}
        self.settings = spec.settings | secrets.look_up(spec.secret_settings) if spec else {}
        self.replay = Replay.of(self.settings)
        self.is_probe = spec is not None and spec.probe
        self.run = spec.run if spec else None
        self.is_shared_run = bool(spec and spec.run and spec.shared)
        self.is_lone = bool(self.run) and not self.is_shared_run
        self.shares_limits = spec is not None and not self.is_lone
        self.host = spec.host if spec else socket.gethostname()
        self.children = Children()
        self.metrics: list[Callable[[], dict[str, Any]]] = [SystemMetrics(self.children.pids).read]
        self.log_file: str | None = None
        self.folder = Path()  # Where the project's modules are.
        self.history: History | None = None
        self._heartbeat = Heartbeat(
            spider=spec.spider if spec else "",
            release=deployment["release"],
            hostname=socket.gethostname(),
            pid=os.getpid(),
            started_at=store.now(),
            versions=installed_versions(),
        )
        self._lock = threading.Lock()
        self._has_signalled = False
        self._stop_seen_at: float | None = None
        self._deadline = math.inf

    def crawl_id(self, spider: str) -> str:
        return self.run or spider

    def names(self, spider: str) -> CrawlNames:
        return self.store.names.crawl(self.crawl_id(spider))

    def start_heartbeat(self) -> None:
        """Send one every second from now on, and report an uncaught error and the exit."""
        previous_hook = sys.excepthook

        def on_crash(kind: type[BaseException], error: BaseException, trace: Any) -> None:
            self.fail(error)
            previous_hook(kind, error, trace)

        sys.excepthook = on_crash
        atexit.register(self.end)
        if self.spec and self.spec.time_left is not None:
            self._limit_time(self.spec.time_left)
        threading.Thread(target=self._keep_beating, name="fleet-heartbeat", daemon=True).start()

    def update(self, **changes: Any) -> None:
        """Change fields of the heartbeat, and send it at once."""
        with self._lock, suppress(RedisError):
            self._heartbeat = heartbeat = replace(self._heartbeat, **changes)
            for read in self.metrics:
                heartbeat = replace(heartbeat, **read())
            self._obey(self._send(heartbeat))
            if self.history:
                self.history.record(self.id, heartbeat)

    def fail(self, error: BaseException) -> None:
        summary = "".join(traceback.format_exception_only(error)).strip()
        self.update(error=self.secrets.mask(summary)[-2000:])

    def end(self, **changes: Any) -> None:
        self.children.end()
        self.update(phase="ended", **changes)

    def despite_outage(self, step: Callable[[], T]) -> T:
        """Repeat a start-up step while fleet's Redis is down. If that Redis answers, the error
        came from another one that the project uses, and is raised."""
        crawl, answered = self.names(self._heartbeat.spider), 0

        def is_ours_down(error: Exception) -> bool:
            nonlocal answered
            try:
                # On a Cluster, the project's keys and the crawl's may be on different nodes.
                for key in (self.store.names.format, crawl.state):
                    self.store.client.exists(key)
                answered += 1
            except NO_ANSWER:
                answered = 0
            # Allow one more try, as the outage may have ended just after the step failed.
            return answered <= 1 and not self._is_closing()

        return wait_for_redis(step, is_ours_down, logger.log)

    def _send(self, heartbeat: Heartbeat) -> str | None:
        try:
            stop = self.store.jobs.beat(self.id, heartbeat, is_of_run=bool(self.run))
        except RedisError as error:
            self._mark_cut_off(is_outage(error) and heartbeat.phase != "ended")
            raise
        self._mark_cut_off(False)
        return stop

    def _mark_cut_off(self, is_cut_off: bool) -> None:
        """A file beside the log, which Scrapyd serves, tells a supervisor that it is not frozen."""
        if self.log_file:
            with suppress(OSError):
                marker = Path(f"{self.log_file}.no-redis")
                (marker.touch if is_cut_off else marker.unlink)()

    def _limit_time(self, seconds: float) -> None:
        """The limit must hold with nobody watching, and without Redis."""
        self._deadline = time.monotonic() + seconds
        # Its watchdog needs no GIL, so it also ends a process that is stuck in C, as in a regular
        # expression. The stacks that it prints go to the job's log.
        timeout = min(seconds + OVERTIME_SECONDS, threading.TIMEOUT_MAX)
        faulthandler.dump_traceback_later(timeout, exit=True, file=2)

    def _keep_beating(self) -> None:
        beats = itertools.count(1)
        while self._heartbeat.phase != "ended":
            self.update()
            if next(beats) % _BEATS_PER_STORAGE_CHECK == 0:
                with suppress(StorageError):
                    self.storage.give_way()
            if time.monotonic() > self._deadline:
                with self._lock:
                    self._obey("close", "as the run has reached its time limit")
            time.sleep(BEAT_SECONDS)

    def _obey(self, stop: str | None, why: str = "as requested through Redis") -> None:
        """Act on a stop requested through Redis. Scrapyd can't stop a job that it has forgotten."""
        if stop == "kill" and self._heartbeat.phase != "ended":
            os._exit(1)
        if stop and self._heartbeat.phase == "running":
            self._stop_seen_at = self._stop_seen_at or time.monotonic()
            is_overdue = time.monotonic() - self._stop_seen_at > SIGNAL_TIMEOUT_SECONDS
            # A second signal would make Scrapy drop the requests in flight.
            if (stop != "signalled" or is_overdue) and not self._is_closing():
                self._has_signalled = True
                logger.info("Stopping, %s", why)
                signal.raise_signal(signal.SIGTERM)  # On Windows, os.kill would not let it close.

    def _is_closing(self) -> bool:
        return self._has_signalled or got_stop_signal()


def wait_for_redis(
    step: Callable[[], T], is_outage: Callable[[Exception], bool], log: Callable[[int, str], None]
) -> T:
    """Repeat `step` until it reaches Redis, or `is_outage` says that waiting won't help. This is
    for a worker that starts. Once it runs, its syncer does the waiting."""
    has_warned = False
    while True:
        try:
            result = step()
            break
        except NO_ANSWER as error:
            if isinstance(error, redis.AuthenticationError) or not is_outage(error):
                raise
            if not has_warned:
                log(logging.WARNING, f"Waiting for Redis: {error}")
            has_warned = True
            time.sleep(_RETRY_SECONDS)
    if has_warned:
        log(logging.INFO, "Redis is back")
    return result
