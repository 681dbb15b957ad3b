"""Stopping workers: one graceful signal each, and a kill only when asked for."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from redis import RedisError

from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context
from fleet.errors import LockedError, UsageError
from fleet.fanout import fan_out, in_background
from fleet.jobs.snapshot import Snapshot, snapshot_without_redis, take_snapshot
from fleet.jobs.workers import Worker
from fleet.scrapyd import HostError, NoAnswerError, Scrapyd
from fleet.store.project.jobs import Stop

StopOutcome = Literal["cancelled", "stopped", "killed", "still running", "unknown"]

STOP_SECONDS = 60
FORCE_SECONDS = 5
_POLL_SECONDS = 0.1
_EXIT_CHECK_SECONDS = 3
# A killed orphan is known to be gone only once it has missed its heartbeats.
_KILL_SECONDS = 10


@dataclass(frozen=True)
class JobEnd:
    job: str
    spider: str
    host: str | None
    outcome: StopOutcome

    @property
    def gone(self) -> bool:
        return self.outcome in ("cancelled", "stopped", "killed")


class Stopper:
    """Without Redis, it still stops the jobs that Scrapyd lists."""

    def __init__(
        self, fleet: Context, timeout: float, *, force: bool = False, with_redis: bool = True
    ) -> None:
        self._fleet = fleet
        self._timeout = timeout
        self._force = force
        self._with_redis = with_redis

    def everywhere(self, workers: Sequence[Worker]) -> tuple[list[JobEnd], dict[str, HostError]]:
        unlisted = [worker for worker in workers if not worker.listed]
        through_redis = in_background(self.on_host, None, unlisted)
        listed = [worker for worker in workers if worker.listed]
        results = fan_out(
            self._fleet,
            [self._fleet.apis[name].host for name in dict.fromkeys(w.host or "" for w in listed)],
            lambda api: self.on_host(api, [w for w in listed if w.host == api.host.name]),
            "Waiting for workers to finish their pages",
        )
        errors = {name: r for name, r in results.items() if isinstance(r, HostError)}
        ends = [end for r in results.values() if isinstance(r, list) for end in r]
        ends += [JobEnd(w.job, w.spider, w.host, "unknown") for w in listed if w.host in errors]
        return ends + through_redis.result(), errors

    def on_host(self, api: Scrapyd | None, workers: Sequence[Worker]) -> list[JobEnd]:
        outcomes: dict[str, StopOutcome] = {}
        # Pending jobs first, or they would take the slots that running ones leave.
        for worker in sorted(workers, key=lambda worker: worker.state != "pending"):
            if self._ask_to_close(api, worker) == "pending":
                outcomes[worker.job] = "cancelled"
        left = self._await_gone(api, workers, self._timeout)
        if self._force:
            for worker in left:
                self._kill(api, worker)
                outcomes[worker.job] = "killed"
            left = self._await_gone(api, left, _KILL_SECONDS)
        outcomes |= {worker.job: "still running" for worker in left}
        ends = [JobEnd(w.job, w.spider, w.host, outcomes.get(w.job, "stopped")) for w in workers]
        self._close_records(end.job for end in ends if end.gone)
        return ends

    def _ask_to_close(self, api: Scrapyd | None, worker: Worker) -> str | None:
        # A second signal would make Scrapy drop what is in flight.
        if worker.state != "pending" and worker.record and worker.record.stop:
            return None
        # On Windows, Scrapyd's signal kills outright.
        is_windows = worker.heartbeat is not None and worker.heartbeat.system == "Windows"
        if api is None or not worker.listed or is_windows:
            self._mark(worker, "close")
            return None
        self._mark(worker, "signalled")
        try:
            return api.cancel(worker.job)
        except HostError as error:
            # fleet's own workers see the mark, and close even if no signal comes.
            if self._with_redis and worker.foreign and not isinstance(error, NoAnswerError):
                self._fleet.store.jobs.unmark_stop(worker.job)
            raise

    def _kill(self, api: Scrapyd | None, worker: Worker) -> None:
        self._mark(worker, "kill")
        if api and worker.listed:
            api.cancel(worker.job, "KILL")

    def _await_gone(
        self, api: Scrapyd | None, workers: Sequence[Worker], timeout: float
    ) -> Sequence[Worker]:
        deadline, next_check = time.monotonic() + timeout, time.monotonic() + _EXIT_CHECK_SECONDS
        while workers:
            alive = set()
            if api:
                alive |= {job.id for job in api.jobs() if job.state != "finished"}
            if unlisted := [worker.job for worker in workers if not worker.listed]:
                records = self._fleet.store.jobs.get(unlisted)
                alive |= {job for job, record in records.items() if record.beating}
            workers = [worker for worker in workers if worker.job in alive]
            if api and time.monotonic() >= next_check:
                workers = [w for w in workers if not self._has_only_children(api, w)]
                next_check = time.monotonic() + _EXIT_CHECK_SECONDS
            if not workers or time.monotonic() >= deadline:
                break
            time.sleep(_POLL_SECONDS)
        return workers

    def _has_only_children(self, api: Scrapyd, worker: Worker) -> bool:
        if has_exited := worker.listed and api.has_exited(worker.job):
            self._fleet.listener.warn(
                f"Job {worker.job} on {worker.host} has exited, but a process that it started "
                "still runs. Until you end that, Scrapyd lists the job and keeps its slot."
            )
        return has_exited

    def _mark(self, worker: Worker, stop: Stop) -> None:
        if self._with_redis:
            with suppress(RedisError):
                self._fleet.store.jobs.mark_stop(worker.job, stop)

    def _close_records(self, jobs: Iterable[str]) -> None:
        if self._with_redis:
            with suppress(RedisError):
                for job in jobs:
                    self._fleet.store.jobs.close(job)


def snapshot_without_workers(fleet: Context) -> Snapshot:
    with fleet.explaining_redis():
        snapshot = take_snapshot(fleet, confirm=True)
    if workers := [w for w in snapshot.workers if not fleet.narrowed or w.host in snapshot.hosts]:
        spiders = ", ".join(sorted({worker.spider for worker in workers}))
        raise UsageError(
            f"{len(workers)} job(s) of {spiders} still run.", "Run `fleet stop` first."
        )
    return snapshot


@contextmanager
def snapshot_to_stop(fleet: Context) -> Iterator[Snapshot]:
    """People stop in a hurry, so neither the lock nor a Redis that is down may prevent it."""
    with ExitStack() as held:
        try:
            held.enter_context(fleet.locked("stop", SHORT_LOCK_WAIT_SECONDS))
        except LockedError as error:
            fleet.listener.warn(f"{error.cause} Stopping all the same.")
        except RedisError as error:
            yield snapshot_without_redis(fleet, fleet.explain(error))
            return
        yield take_snapshot(fleet, confirm=True, redis_optional=True)
