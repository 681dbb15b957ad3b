"""Each job's spec, latest heartbeat and any stop, and which jobs fill each host's worker slots."""

from collections.abc import Collection, Iterable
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
# How long a worker has to close, once its run has reached its time limit.
OVERTIME_SECONDS = 10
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
    dates: dict[str, str] = field(default_factory=dict)  # To fill in the secret arguments with.
    probe: bool = False
    tries_storage: str | None = None  # For one that only reads this blob, and answers it.
    sends_files: str | None = None  # For a probe that only sends the files of this crawl.
    dupefilter: str | None = None
    # Not compared, as it says how a job began, and not what it runs.
    keeps_feed_names: bool = field(default=False, compare=False)
    tries_browser: bool = field(default=False, compare=False)  # For a probe of `doctor`'s.
    run: str | None = None
    shared: bool = False
    # The names of `args` and `settings` that hold a secret all the same, as a flag gave them.
    masked: list[str] = field(default_factory=list, compare=False)
    # Seconds of its run's time limit, from when it starts.
    time_left: float | None = field(default=None, compare=False)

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


@dataclass(frozen=True)
class Capacity(Record):
    """The cores that a host's jobs may use, and Scrapyd's `max_proc`, as its last job saw them."""

    cores: int
    slots: int


@dataclass(frozen=True)
class Backoff(Record):
    """How often in a row a supervisor has tried this release on a host, and when last."""

    release: str
    attempts: int
    last_at: float


@dataclass(frozen=True)
class Rejection(Record):
    """A release that `restart` did not get through, and the one that workers had `before`."""

    release: str
    before: str


class Slots:
    """The jobs in the worker slots, and a supervisor's attempts to refill them.

    A job keeps its slot after it has ended, until another replaces it. So one that was stopped or
    that finished leaves no vacancy, and one that crashed can be told from those of earlier starts.
    """

    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def of(self, spider: str, hosts: Collection[str]) -> dict[str, dict[str, float]]:
        """For each host, its jobs and when each took its slot."""
        with self._client.pipeline(transaction=False) as reads:
            for host in hosts:
                reads.zrange(self._names.slots(spider, host), 0, -1, withscores=True)
            rows = zip(hosts, reads.execute(), strict=True)
        return {host: {job.decode(): at for job, at in taken} for host, taken in rows}

    def take(self, spider: str, host: str, job: str, now: float) -> None:
        self._client.zadd(self._names.slots(spider, host), {job: now})

    def leave(self, spider: str, host: str, jobs: Collection[str]) -> None:
        if jobs:
            self._client.zrem(self._names.slots(spider, host), *jobs)

    def forget(self, spider: str, hosts: Collection[str]) -> None:
        if hosts:
            self._client.unlink(*(self._names.slots(spider, host) for host in hosts))

    def reset(self, spider: str, host: str, jobs: Collection[str], now: float) -> None:
        with self._client.pipeline() as transaction:
            transaction.unlink(self._names.slots(spider, host))
            transaction.hdel(self._names.backoffs, f"{spider}/{host}")
            if jobs:
                transaction.zadd(self._names.slots(spider, host), dict.fromkeys(jobs, now))
            transaction.execute()

    def forget_host(self, spider: str, host: str) -> None:
        self.reset(spider, host, (), 0)
        self._client.hdel(self._names.capacities, host)

    def capacities(self) -> dict[str, Capacity]:
        return Capacity.load_all(self._client.hgetall(self._names.capacities))

    def save_capacity(self, host: str, capacity: Capacity) -> None:
        self._client.hset(self._names.capacities, host, capacity.dump())

    def backoffs(self, spider: str) -> dict[str, Backoff]:
        """By host. Those of the spider "" are for uploads alone."""
        stored: Any = self._client.hgetall(self._names.backoffs)
        prefix, every = f"{spider}/", Backoff.load_all(stored)
        return {k.removeprefix(prefix): v for k, v in every.items() if k.startswith(prefix)}

    def save_backoff(self, spider: str, host: str, backoff: Backoff) -> None:
        self._client.hset(self._names.backoffs, f"{spider}/{host}", backoff.dump())

    def clear_backoff(self, spider: str, host: str) -> None:
        self._client.hdel(self._names.backoffs, f"{spider}/{host}")

    def rejections(self) -> dict[str, Rejection]:
        return Rejection.load_all(self._client.hgetall(self._names.rejections))

    def reject_release(self, spider: str, rejection: Rejection) -> None:
        self._client.hset(self._names.rejections, spider, rejection.dump())

    def accept_release(self, spider: str) -> None:
        self._client.hdel(self._names.rejections, spider)
