"""Following logs as they grow, and those of workers that start meanwhile."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from functools import partial

from redis import RedisError

from fleet.fanout import in_background
from fleet.jobs.logs.reader import LogReader
from fleet.jobs.logs.records import Record
from fleet.jobs.logs.selection import Selection
from fleet.jobs.logs.tail import merge
from fleet.jobs.workers import HostView, with_neighbours
from fleet.naming import is_probe
from fleet.scrapyd import HostError, ListedJob

_POLL_SECONDS = 0.5
# A job opens its log only once Scrapy and the project are imported.
_FIRST_LOG_SECONDS = 30


def follow(selection: Selection) -> Iterator[Record]:
    """Go on from where `tail` stopped. It returns only when the one job asked for has ended."""
    known = [job for job in selection.history.jobs if job.id == selection.job]
    run = selection.query.run
    if (known and not any(job.live for job in known)) or (run and not run.is_going):
        return
    names = dict.fromkeys(job.host for job in known) if known else selection.history.hosts
    hosts = [_HostFollower(selection, name) for name in names if name in selection.history.hosts]
    polls: dict[_HostFollower, Future[list[list[Record]]]] = {}
    while hosts := [host for host in hosts if host in polls or not host.done]:
        turn_ends = time.monotonic() + _POLL_SECONDS
        # Not `fan_out`, which waits for all: a frozen host must not hold up the others' lines.
        polls |= {host: in_background(host.poll) for host in hosts if host not in polls}
        wait(polls.values(), _POLL_SECONDS)
        answered = [host for host in hosts if polls[host].done()]
        yield from merge(
            selection.history, [log for h in answered for log in polls.pop(h).result()]
        )
        if not any(host.behind for host in answered):
            time.sleep(max(0, turn_ends - time.monotonic()))


class _HostFollower:
    def __init__(self, selection: Selection, name: str) -> None:
        self.done = self.behind = False
        self._selection, self._name = selection, name
        self._fleet, self._query = selection.fleet, selection.query
        ran = [job for job in selection.history.jobs if job.host == name and job.has_run]
        live = {job.id for job in ran if job.live}
        self._readers = {r.job: r for r in selection.readers if r.host == name and r.job in live}
        # Where a host was down at first, its running logs are joined at their ends.
        self._is_caught_up = name not in selection.errors
        self._seen = {job.id for job in ran}
        self._of_others = frozenset[str]()
        self._missing = {job for job, reader in self._readers.items() if reader.missing}
        self._log_due: dict[str, float] = {}

    def poll(self) -> list[list[Record]]:
        logs: list[list[Record]] = []
        selection, project = self._selection, self._fleet.inventory.project.name
        self.behind = False
        try:
            jobs = [job for job in self._fleet.apis[self._name].jobs() if job.project == project]
            self._pick_up([job for job in jobs if job.state != "pending"])
            states = {job.id: job.state for job in reversed(jobs)}
            for reader in list(self._readers.values()):
                ended = self._has_ended(reader.job, states.get(reader.job))
                logs.append(self._read(reader, ended=ended))
        except HostError as error:
            if self._name not in selection.errors:
                selection.warn_of(self._name, error)
            selection.errors[self._name] = error
            return logs
        if selection.errors.pop(self._name, None):
            self._fleet.operator.tell(f"{self._name} answers again.")
        awaited = selection.job is None or states.get(selection.job) == "pending"
        self.done = not self._readers and not awaited
        return logs

    def _pick_up(self, jobs: list[ListedJob]) -> None:
        self._of_others |= self._others_among(jobs)
        if not self._is_caught_up:
            self._seen = {job.id for job in jobs if job.state == "finished"}
            for job in jobs:
                if job.id not in self._seen and self._is_wanted(job):
                    self._add(job)
            for reader in self._readers.values():
                reader.backwards(self._query.bound, to_follow=True)
            self._is_caught_up = True
        for job in jobs:
            if job.id not in self._seen and self._is_wanted(job):
                self._fleet.operator.tell(f"Following {self._add(job)}.")
                self._log_due[job.id] = time.monotonic() + _FIRST_LOG_SECONDS

    def _others_among(self, jobs: list[ListedJob]) -> frozenset[str]:
        new = [job for job in jobs if job.id not in self._seen and self._is_wanted(job)]
        look = partial(with_neighbours, self._fleet, {self._name: HostView(new)}, ended=True)
        try:
            view = look(None if self._selection.history.redis_error else ())[self._name]
        except RedisError:
            view = look(None)[self._name]
        if view.error:
            raise view.error
        return view.of_others

    def _is_wanted(self, job: ListedJob) -> bool:
        if job.id in self._of_others:
            return False
        if self._selection.job:
            return job.id == self._selection.job
        query = self._query
        return (
            query.spider in (None, job.spider) and query.is_in_run(job.id) and not is_probe(job.id)
        )

    def _add(self, job: ListedJob) -> LogReader:
        reader = LogReader(self._fleet, self._name, job.spider, job.id, self._query.wanted)
        self._seen.add(job.id)
        self._readers[job.id] = reader
        return reader

    def _has_ended(self, job: str, state: str | None) -> bool:
        if state is not None:
            return state == "finished"
        try:  # Scrapyd has restarted, and the job may have outlived it.
            record = self._fleet.store.jobs.get([job]).get(job)
        except RedisError:
            return False
        return record is not None and record.heartbeat is not None and not record.beating

    def _read(self, reader: LogReader, *, ended: bool) -> list[Record]:
        job, records = reader.job, reader.forwards(ended=ended)
        self.behind |= reader.behind
        if not reader.missing:
            self._missing.discard(job)
            self._log_due.pop(job, None)
        elif job not in self._missing and (ended or time.monotonic() > self._log_due.get(job, 0)):
            self._missing.add(job)
            self._selection.warn_of_missing(reader)
        if ended and not reader.behind:
            del self._readers[job]
        return records
