"""One record per job: the spec it was started with, its latest heartbeat, and any stop."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from redis import Redis, ResponseError

from ..client import scripts
from ..client.connection import await_replica
from ..names import Names
from ..record import Record

BEAT_SECONDS = 1
# Several beats, so that a busy host or a slow network is not taken for a death.
SILENT_AFTER_SECONDS = 6
KEPT_JOBS = 2000
KEPT_SECONDS = 14 * 86_400

# signalled: Scrapyd was asked to send the one graceful signal.
# close, kill: the worker is to end itself. withdrawn: if the job ever starts, it is to end.
Stop = Literal["signalled", "close", "kill", "withdrawn"]


@dataclass(frozen=True)
class JobSpec(Record):
    """What a job is to run with. It travels through Redis, as Scrapyd shows job settings to all.

    A secret is not here either: `secret_*` give its name among the uploaded egg's secrets.
    A job of a run has the id of that run's crawl as `run`, and is `shared` unless it runs alone.
    """

    spider: str
    host: str
    version: str
    inputs: str
    args: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    secret_args: dict[str, str] = field(default_factory=dict)
    secret_settings: dict[str, str] = field(default_factory=dict)
    probe: bool = False
    dupefilter: str | None = None
    # Not compared, as it says how a job began, and not what it runs.
    keeps_feed_names: bool = field(default=False, compare=False)
    run: str | None = None
    shared: bool = False
    # The names of `args` and `settings` that hold a secret all the same, as a flag gave them.
    masked: list[str] = field(default_factory=list, compare=False)

    @property
    def crawl(self) -> str:
        return self.run or self.spider

    @property
    def run_id(self) -> str | None:
        return self.run and self.run.rpartition("@")[2].partition(".")[0]


@dataclass(frozen=True)
class Heartbeat(Record):
    """A worker's regular message. It is quiet with work but no progress, and idle with no work."""

    spider: str
    release: str
    hostname: str
    pid: int
    started_at: float
    phase: Literal["starting", "running", "closing", "ended"] = "starting"
    close_reason: str | None = None
    error: str | None = None
    leases: bool = False
    waiting_for: str | None = None
    pages: int = 0
    items: int = 0
    errors: int = 0
    succeeded: int = 0
    failed: int = 0
    statuses: dict[str, int] = field(default_factory=dict)
    in_flight: int = 0
    pages_per_second: float = 0
    items_per_second: float = 0
    quiet_seconds: float = 0
    idle_seconds: float = 0
    cpu_percent: float | None = None
    memory_bytes: int | None = None
    machine: dict[str, float | None] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    system: str | None = None
    feeds: list[str] = field(default_factory=list)
    open_pipelines: list[str] = field(default_factory=list)
    disabled_components: dict[str, str] = field(default_factory=dict)
    follows_site_rules: bool = False

    @property
    def pages_ok(self) -> int:
        return sum(count for status, count in self.statuses.items() if status.startswith("2"))


@dataclass(frozen=True)
class JobRecord:
    id: str
    spec: JobSpec | None
    heartbeat: Heartbeat | None
    stop: str | None
    seen_at: float | None
    silent_seconds: float | None

    @property
    def spider(self) -> str | None:
        source = self.spec or self.heartbeat
        return source.spider if source else None

    @property
    def crawl(self) -> str | None:
        return self.spec.crawl if self.spec else self.spider

    @property
    def ended(self) -> bool:
        return self.heartbeat is not None and self.heartbeat.phase == "ended"

    @property
    def beating(self) -> bool:
        silent = self.silent_seconds
        return silent is not None and silent < SILENT_AFTER_SECONDS and not self.ended


class Jobs:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def create(self, job_id: str, spec: JobSpec) -> None:
        self._write(job_id, "order", spec.dump(), is_open=True)
        await_replica(self._client, self._names.jobs)

    def beat(self, job_id: str, heartbeat: Heartbeat, *, is_of_run: bool = False) -> str | None:
        """Store a heartbeat, and return the stop that was asked of this job, if any."""
        is_open = heartbeat.phase != "ended"
        return self._write(job_id, "report", heartbeat.dump(), is_open=is_open, is_of_run=is_of_run)

    def mark_stop(self, job_id: str, stop: Stop) -> None:
        self._write(job_id, "stop", stop, is_open=True)
        if self._names.is_cluster and (crawl := self.get([job_id])[job_id].crawl):
            # lua/shared/revoking.lua looks for the stop, and can't reach the project's slot.
            names = self._names.crawl(crawl)
            with suppress(ResponseError):  # A full shard must not hold up a stop.
                self._client.hset(copy := names.job_prefix + job_id, "stop", stop)
                scripts.expire_later(self._client, names.expiries, copy, KEPT_SECONDS)

    def unmark_stop(self, job_id: str) -> None:
        self._client.hdel(self._names.job(job_id), "stop")

    def close(self, job_id: str) -> None:
        """Take a job that is gone off the list of open ones. Its record stays."""
        self._client.zrem(self._names.open_jobs, job_id)

    def forget(self, job_id: str) -> None:
        with self._client.pipeline() as transaction:
            transaction.zrem(self._names.open_jobs, job_id)
            transaction.zrem(self._names.jobs, job_id)
            transaction.zrem(self._names.expiries, self._names.job(job_id))
            transaction.unlink(self._names.job(job_id))
            transaction.execute()

    def get(self, job_ids: Iterable[str]) -> dict[str, JobRecord]:
        ids = list(job_ids)
        now, *rows = scripts.run(
            self._client, "project/read_jobs", [self._names.job(i) for i in ids]
        )
        return {
            job_id: _record(job_id, now, *row)
            for job_id, row in zip(ids, rows, strict=True)
            if any(row)
        }

    def open(self) -> dict[str, JobRecord]:
        """The jobs that have not been seen to end."""
        return self._listed_in(self._names.open_jobs)

    def history(self) -> dict[str, JobRecord]:
        """The latest jobs, ended or not, in the order of their last change."""
        return self._listed_in(self._names.jobs)

    def changed_since(self, epoch_seconds: float) -> set[str]:
        ids: Any = self._client.zrangebyscore(self._names.jobs, epoch_seconds * 1000, "+inf")
        return {job_id.decode() for job_id in ids}

    def _listed_in(self, index: str) -> dict[str, JobRecord]:
        ids: Any = self._client.zrange(index, 0, -1)
        return self.get(job_id.decode() for job_id in ids)

    def _write(
        self, job_id: str, part: str, value: str, *, is_open: bool, is_of_run: bool = False
    ) -> str | None:
        names = self._names
        keys = [names.job(job_id), names.jobs, names.open_jobs, names.expiries]
        args = [job_id, part, value, int(is_open), KEPT_JOBS, KEPT_SECONDS, names.job("")]
        stop = scripts.run(self._client, "project/write_job", keys, [*args, int(is_of_run)])
        return stop.decode() if stop else None


def _record(job_id: str, now_ms: int, *fields: bytes | None) -> JobRecord:
    spec, heartbeat, stop, seen_ms = fields
    return JobRecord(
        id=job_id,
        spec=JobSpec.load(spec) if spec else None,
        heartbeat=Heartbeat.load(heartbeat) if heartbeat else None,
        stop=stop.decode() if stop else None,
        seen_at=int(seen_ms) / 1000 if seen_ms else None,
        silent_seconds=(now_ms - int(seen_ms)) / 1000 if seen_ms else None,
    )
