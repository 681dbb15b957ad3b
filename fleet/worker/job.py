"""This process as a job: its order, its heartbeat, and how it ends."""

from __future__ import annotations

import atexit
import logging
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
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from redis import RedisError

from ..store import NewerFormatError, Store
from ..store.crawl.history import History
from ..store.project.jobs import BEAT_SECONDS, Heartbeat, JobRecord
from .connection import TIMEOUT_SECONDS, Connection
from .outage import first_contact, later_contact
from .secrets import Secrets
from .vitals import Vitals, installed_versions

T = TypeVar("T")

# After this long, the signal that Scrapyd was to send is taken to have been lost.
SIGNAL_PATIENCE_SECONDS = 3

logger = logging.getLogger("fleet")


class Job:
    """A job that `fleet start` scheduled has an order. One that curl scheduled has none."""

    def __init__(
        self, job_id: str, deployment: Mapping[str, Any], store: Store, record: JobRecord | None
    ) -> None:
        self.id = job_id
        self.store = store
        self.spec = order = record.spec if record else None
        self.secrets = secrets = Secrets(deployment)
        self.args = order.args | secrets.look_up(order.secret_args) if order else {}
        self.settings = order.settings | secrets.look_up(order.secret_settings) if order else {}
        self.is_probe = order is not None and order.probe
        self.host = order.host if order else socket.gethostname()
        self.sources: list[Callable[[], dict[str, Any]]] = [Vitals().read]
        self.history: History | None = None
        self._report = Heartbeat(
            spider=order.spider if order else "",
            release=deployment["release"],
            hostname=socket.gethostname(),
            pid=os.getpid(),
            started_at=store.now(),
            versions=installed_versions(),
        )
        self._beating = threading.Lock()
        self._asked_to_close = False
        self._stop_seen_at: float | None = None

    @classmethod
    def begin(
        cls,
        job_id: str,
        deployment: Mapping[str, Any],
        connection: Connection,
        log_file: str | None,
    ) -> Job:
        def look_up() -> tuple[Job, JobRecord | None]:
            url, topology = connection.url, connection.topology
            store = Store.open(url, deployment["project"], TIMEOUT_SECONDS, topology)
            record = store.jobs.get([job_id]).get(job_id)
            return cls(job_id, deployment, store, record), record

        try:
            job, record = first_contact(look_up, connection, partial(_log, log_file))
        except (RedisError, NewerFormatError) as error:
            _refuse(f"This host cannot use Redis at {connection.address}: {error}", log_file)
        if job.spec is None and job_id.startswith(deployment["release"]):
            _refuse("Redis has lost this job's arguments and settings.", log_file)
        if job.spec and record and record.stop:
            job.end(close_reason="shutdown")
            sys.exit()
        job._watch_process()
        return job

    def despite_outage(self, step: Callable[[], T]) -> T:
        """Repeat a step of the start-up until Redis is there for it."""
        client, names = self.store.client, self.store.names
        keys = names.format, names.crawl(self._report.spider).state  # A Cluster has them apart.
        return later_contact(
            step, lambda: [client.exists(key) for key in keys], self._is_closing, logger.log
        )

    def update(self, **changes: Any) -> None:
        """Change the report, and send it at once."""
        with self._beating:
            self._report = replace(self._report, **changes)
        self._beat()

    def fail(self, error: BaseException) -> None:
        summary = "".join(traceback.format_exception_only(error)).strip()
        self.update(error=self.secrets.mask(summary)[-2000:])

    def end(self, **changes: Any) -> None:
        self.update(phase="ended", **changes)

    def _watch_process(self) -> None:
        previous_hook = sys.excepthook

        def on_crash(
            kind: type[BaseException], error: BaseException, trace: TracebackType | None
        ) -> None:
            self.fail(error)
            previous_hook(kind, error, trace)

        sys.excepthook = on_crash
        atexit.register(self.end)
        threading.Thread(target=self._keep_beating, name="fleet-heartbeat", daemon=True).start()

    def _keep_beating(self) -> None:
        while self._report.phase != "ended":
            self._beat()
            time.sleep(BEAT_SECONDS)

    def _beat(self) -> None:
        with self._beating, suppress(RedisError):
            report = self._report
            for read in self.sources:
                report = replace(report, **read())
            self._obey(self.store.jobs.beat(self.id, report), report)
            if self.history:
                self.history.record(self.id, report)

    def _obey(self, stop: str | None, report: Heartbeat) -> None:
        """End this job when Scrapyd can't: it forgets its jobs when it restarts."""
        if stop == "kill" and report.phase != "ended":
            os._exit(1)
        if stop and report.phase == "running":
            self._stop_seen_at = self._stop_seen_at or time.monotonic()
            is_overdue = time.monotonic() - self._stop_seen_at > SIGNAL_PATIENCE_SECONDS
            if (stop != "signalled" or is_overdue) and not self._is_closing():
                self._asked_to_close = True
                logger.info("Stopping, as asked through Redis")
                os.kill(os.getpid(), signal.SIGTERM)

    def _is_closing(self) -> bool:
        """A second signal would make Scrapy drop what is in flight. The first swaps handlers."""
        handler = getattr(signal.getsignal(signal.SIGTERM), "__name__", "")
        return self._asked_to_close or "kill" in handler


def _refuse(reason: str, log_file: str | None) -> NoReturn:
    """Exit before Scrapy logs anything, leaving the reason where `fleet start` will look."""
    _log(log_file, logging.CRITICAL, reason)
    sys.exit(reason)


def _log(file: str | None, level: int, message: str) -> None:
    """As Scrapy would, before it has set up its logging."""
    if file:
        when, name = time.strftime("%Y-%m-%d %H:%M:%S"), logging.getLevelName(level)
        with Path(file).open("a", encoding="utf-8") as log:
            log.write(f"{when} [fleet] {name}: {message}\n")
