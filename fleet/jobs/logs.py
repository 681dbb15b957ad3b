"""The workers' logs on all hosts: chosen, merged by time, followed, or grouped by error."""

import heapq
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from threading import Lock
from typing import TypeVar

from redis import RedisError

from fleet.context import Context
from fleet.errors import Exit
from fleet.fanout import fan_out, in_background
from fleet.jobs.history import History, KnownJob, read_history
from fleet.jobs.log_reader import Filter, LogReader, LogRecord
from fleet.jobs.workers import HostView, with_neighbours
from fleet.names import is_probe, match_job, run_of
from fleet.scrapyd import HostError, ListedJob, Scrapyd
from fleet.scrapyd.errors import PROJECT_FRAME
from fleet.store.project.runs import Run

T = TypeVar("T")

_POLL_SECONDS = 0.5
# A job opens its log only once Scrapy and the project are imported.
_FIRST_LOG_SECONDS = 30
_KEPT_GROUPS = 1000

# What differs between two cases of one error: URLs, ids and numbers.
_URL = re.compile(r"\b[a-z]{2,10}://[^\s>'\")]+")
_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|(?=[a-f]*\d)[0-9a-f]{8,})\b|\d+")
_FRAME = re.compile(r'^ +File "(?:.*[/\\])?(.*)", line \d+, in (.*)$', re.MULTILINE)
# A frame of the machinery, with its lines of code, unless the exception was raised there.
_PASSING_FRAME = re.compile(
    r'^  File ".*(?:-packages.(?:scrapy|twisted)|\b_fleet)[/\\].*\n(?:    .*\n)*(?=  File ")',
    re.MULTILINE,
)
_SUMMARY_CHARACTERS = 300


@dataclass(frozen=True)
class Query:
    """`bound` is how many bytes of each log may be read, from its end."""

    spider: str | None
    job: str | None
    with_ended: bool
    wanted: Filter
    bound: int
    run: Run | None = None

    def is_in_run(self, job: str, span: tuple[float, float] | None = None) -> bool:
        """The workers of a crawl that `start` began are told by the `span` of their lives."""
        if (run := self.run) is None or run.kind == "run":
            return run is None or run_of(job) == run.id
        began, ended = span or (math.inf, math.inf)
        overlaps = ended >= run.created_at and began <= (run.ended_at or math.inf)
        return overlaps and not run_of(job)


class Selection:
    def __init__(self, fleet: Context, query: Query) -> None:
        self.fleet, self.query = fleet, query
        self.history = history = read_history(fleet, query.spider)
        self.errors = {name: error for name, error in history.hosts.items() if error}
        if history.redis_error:
            fleet.listener.warn(f"{history.redis_error.cause} Going by what Scrapyd lists.")
        for name, error in self.errors.items():
            self.warn_of(name, error)
        self.skips_ended_jobs = False
        self.job = self._match(query.job) if query.job is not None else None
        chosen = {(job.host, job.spider, job.id) for job in self._choose()}
        self.readers = [
            LogReader(fleet, host, spider, job, query.wanted)
            for host, spider, job in sorted(chosen, key=str)
            if host in history.hosts
        ]

    @property
    def exit(self) -> Exit:
        if self.readers and all(reader.missing for reader in self.readers):
            return Exit.FAILED
        hosts = [reader.host for reader in self.readers] if self.job else self.history.hosts
        return Exit.across_hosts(host not in self.errors for host in hosts)

    def read_each(self, read: Callable[[LogReader], T]) -> list[T]:
        """What `read` gives for each log. The listener hears of whatever could not be read."""

        def on_host(api: Scrapyd) -> list[T]:
            return [read(reader) for reader in self.readers if reader.host == api.host.name]

        fleet, results = self.fleet, []
        answering = [host for host in fleet.hosts if host.name not in self.errors]
        for name, result in fan_out(fleet, answering, on_host).items():
            if isinstance(result, HostError):
                self.errors[name] = result
                self.warn_of(name, result)
            else:
                results += result
        for reader in self.readers:
            if reader.missing:
                self.warn_of_missing(reader)
        if cut := [str(reader) for reader in self.readers if reader.cut_short]:
            fleet.listener.warn(
                f"Only the last {self.query.bound / 1e6:g} MB were read of {', '.join(cut)}. "
                "Raise --scan-mb to go further back."
            )
        return results

    def tell_none_found(self, what: str) -> None:
        if self.readers:
            hint = " Add --all to read ended jobs too." * self.skips_ended_jobs
            self.fleet.listener.tell(f"{what} in what was read.{hint}")

    def warn_of(self, host: str, error: HostError) -> None:
        self.fleet.listener.warn(
            self.fleet.inventory.redact(f"{host}: {error.cause} {error.next_step}")
        )

    def warn_of_missing(self, reader: LogReader) -> None:
        self.fleet.listener.warn(
            f"There is no log of {reader}. Either the job has not written one, or it was removed: "
            "Scrapyd keeps only the latest jobs_to_keep logs of a spider, even of running jobs."
        )

    def _match(self, typed: str) -> str:
        jobs = self.history.jobs
        return match_job(typed, (job.id for job in jobs if self.query.spider in (None, job.spider)))

    def _choose(self) -> list[KnownJob]:
        history, tell = self.history, self.fleet.listener.tell
        if self.job:
            jobs = [job for job in history.jobs if job.id == self.job]
            readable = [job for job in jobs if job.has_run and job.host in history.hosts]
            if not any(job.has_run for job in jobs):
                tell(f"Job {self.job} has not started, so it has no log.")
            elif not readable:
                tell(f"Job {self.job} is not known to have run on a host of this inventory.")
            return readable
        jobs = [
            j for j in history.jobs_of(self.query.spider) if j.has_run and j.host in history.hosts
        ]
        jobs = [job for job in jobs if self.query.is_in_run(job.id, history.span(job))]
        if not jobs:
            tell("No job is known to have run, so there are no logs.")
        if self.query.with_ended or self.query.run or not jobs:
            return jobs
        if running := [job for job in jobs if job.live]:
            self.skips_ended_jobs = len(running) < len(jobs)
            return running
        last = max(jobs, key=lambda job: history.span(job)[0])
        if self.query.spider and (run := run_of(last.id)):
            tell(f"No worker is running. These are the logs of run {run}. --all reads every run's.")
            return [job for job in jobs if run_of(job.id) == run]
        tell("No worker is running. These are the logs of the last to end.")
        return _last_to_end(history, jobs)


def _last_to_end(history: History, jobs: list[KnownJob]) -> list[KnownJob]:
    """For each spider and host, its last job and those that ran beside it."""
    groups: dict[tuple[str, str | None], list[KnownJob]] = defaultdict(list)
    for job in jobs:
        groups[job.spider, job.host].append(job)
    chosen = []
    for group in groups.values():
        last_start = max(history.span(job)[0] for job in group)
        chosen += [job for job in group if history.span(job)[1] >= last_start]
    return chosen


def tail(selection: Selection, count: int, *, to_follow: bool = False) -> list[LogRecord]:
    def read(reader: LogReader) -> list[LogRecord]:
        latest = reader.backwards(selection.query.bound, to_follow=to_follow)
        return list(islice(latest, count))[::-1]

    records = _merge(selection.history, selection.read_each(read))
    return records[max(0, len(records) - count) :]


def _merge(history: History, logs: list[list[LogRecord]]) -> list[LogRecord]:
    """By time, keeping each log's order. Logs take turns where times are equal or unknown."""

    def placed(log: list[LogRecord]) -> Iterator[tuple[tuple[float, int], LogRecord]]:
        times = (history.epoch(record.host, record.time) for record in log if record.time)
        at = next(times, history.now)
        for from_end, record in enumerate(log, start=-len(log)):
            if record.time:
                at = history.epoch(record.host, record.time)
            yield (at, from_end), record

    return [record for _, record in heapq.merge(*map(placed, logs), key=lambda pair: pair[0])]


def follow(selection: Selection) -> Iterator[LogRecord]:
    """Go on from where `tail` stopped. It returns only when the one job asked for has ended."""
    known = [job for job in selection.history.jobs if job.id == selection.job]
    run = selection.query.run
    if (known and not any(job.live for job in known)) or (run and not run.is_going):
        return
    names = dict.fromkeys(job.host for job in known) if known else selection.history.hosts
    hosts = [_HostFollower(selection, name) for name in names if name in selection.history.hosts]
    polls: dict[_HostFollower, Future[list[list[LogRecord]]]] = {}
    while hosts := [host for host in hosts if host in polls or not host.done]:
        turn_ends = time.monotonic() + _POLL_SECONDS
        # Not `fan_out`, which waits for all: a frozen host must not hold up the others' lines.
        polls |= {host: in_background(host.poll) for host in hosts if host not in polls}
        wait(polls.values(), _POLL_SECONDS)
        answered = [host for host in hosts if polls[host].done()]
        yield from _merge(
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

    def poll(self) -> list[list[LogRecord]]:
        logs: list[list[LogRecord]] = []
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
            self._fleet.listener.tell(f"{self._name} answers again.")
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
                self._fleet.listener.tell(f"Following {self._add(job)}.")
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

    def _read(self, reader: LogReader, *, ended: bool) -> list[LogRecord]:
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


@dataclass
class ErrorGroup:
    """`example` is the latest case, whole."""

    summary: str
    example: LogRecord
    count: int = 0
    hosts: Counter[str] = field(default_factory=Counter)


def group_errors(selection: Selection) -> list[ErrorGroup]:
    """The most frequent first."""
    groups: dict[str, ErrorGroup] = {}
    ungrouped, adding = 0, Lock()

    def epoch(record: LogRecord) -> float:
        return selection.history.epoch(record.host, record.time) if record.time else 0

    def read(reader: LogReader) -> None:
        nonlocal ungrouped
        for record in reader.backwards(selection.query.bound):
            summary = _summarise(record)
            with adding:
                if summary not in groups and len(groups) >= _KEPT_GROUPS:
                    ungrouped += 1
                    continue
                group = groups.setdefault(summary, ErrorGroup(summary, record))
                group.count += 1
                group.hosts[record.host] += 1
                group.example = max(group.example, record, key=epoch)

    selection.read_each(read)
    if ungrouped:
        selection.fleet.listener.warn(
            f"There are over {_KEPT_GROUPS:,} kinds of error, so {ungrouped:,} were left out. "
            "Narrow them with --grep."
        )
    return sorted(groups.values(), key=lambda group: (-group.count, group.summary))


def _summarise(record: LogRecord) -> str:
    """The message, and any exception with its place, without what differs from case to case."""
    message = record.text.partition("\n")[0]
    if record.level:
        message = message.partition(record.level)[2].lstrip(" :]|-") or message
    summary = _generalise(message.partition(" (referer: ")[0])
    if frames := list(_FRAME.finditer(record.text)):
        after = record.text[frames[-1].end() :].split("\n")
        exception = next((line for line in after if line[:1].strip()), "")
        file, function = frames[-1].groups()
        # An error in a pipeline has the whole item for its message.
        summary = f"{summary.partition('{')[0].rstrip()}: {_generalise(exception)}"
        summary += f" ({file}, in {function})"
    return summary


def abridge(text: str) -> str:
    """Scrapy's own frames can fill a screen. The project's files get the names that it knows."""
    return PROJECT_FRAME.sub(r'File "\1", line \2', _PASSING_FRAME.sub("", text))


def _generalise(text: str) -> str:
    return _NUMBER.sub("N", _URL.sub("URL", text))[:_SUMMARY_CHARACTERS]
