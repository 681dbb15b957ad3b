"""One record for each run: what was asked for, how far it has got, and how it ended."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from redis import Redis

from ..client import scripts
from ..client.connection import await_replica
from ..files import FilesLeft
from ..lock import Lock
from ..names import Names
from ..record import Record
from .changes import ChangeCounts, Reader
from .replay import Replay
from .series import KEPT_SECONDS, Baseline
from .spiders import Arguments, SpiderInfo
from .trust import Trust

RunOutcome = Literal["queued", "running", "done", "page limit", "failed", "stopped"]
# The command that began it.
RunKind = Literal["run", "start"]

# Whoever waits for a run, or alerts on it, must still be able to read how it ended.
_PRUNED_SECONDS = 600
_SEEDS_PER_CALL = 2000
_ENDED_SECONDS = 86_400
# Added to a run's id for the destination of its changes, which may be beside that of its items.
_OF_CHANGES = "-changes"

OutputStep = Literal["open", "drained", "staged", "closed"]


@dataclass(frozen=True)
class Output(Record):
    """Where a run's items go. `to` is a file's whole path, or a URL that has no password.

    While it is `open`, it takes the items of `attempt`. Once it is `drained`, or in S3 `staged`,
    it has them all, and only needs to be published. `written` is then where the items are.
    """

    to: str
    fields: list[str] = field(default_factory=list)
    key: str | None = None
    table: str | None = None
    needs_password: bool = False
    step: OutputStep = "open"
    attempt: int = 0
    written: str | None = None
    stamp: str | None = None  # The written file's size and time, to tell if it was replaced.
    refused: int = 0
    overwrite: bool = False
    append: bool = False
    is_copy: bool = False  # Its items stay in Redis, behind those of earlier crawls.
    service: str | None = None  # The address of S3 for the machine that named it.

    @property
    def is_replaceable(self) -> bool:
        """Whether a later run may replace the file unasked."""
        return not self.append


@dataclass(frozen=True)
class Changes(Output):
    """Where a run's changes go. While it is `open`, it takes the records of an `edition`.

    It has `counts` once it has them all, and is then at `sequence` among those of like runs.
    It `is_late` if a later run had published first. A `problem` closes it with nothing published.
    """

    reader: Reader = field(default_factory=Reader)
    is_daily: bool = False  # Its name has a date.
    is_continued: bool = False  # It is appended to, though nobody asked for that.
    edition: str = ""
    is_late: bool = False
    sequence: int | None = None
    counts: ChangeCounts | None = None
    problem: str | None = None

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Changes:
        counts = values.get("counts") and ChangeCounts.from_fields(values["counts"])
        reader = Reader.from_fields(values.get("reader", {}))
        return super().from_fields(values | {"counts": counts, "reader": reader})

    @property
    def is_replaceable(self) -> bool:
        return self.is_continued or not self.append


@dataclass(frozen=True)
class Check(Record):
    """`passed` and `got` are None if there was nothing to judge by.

    `urls` are a few pages whose items lack the field.
    """

    name: str
    passed: bool | None
    expected: float
    got: float | None
    urls: list[str] = field(default_factory=list)

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Check:
        return super().from_fields(values | {"passed": None} if values["got"] is None else values)

    @property
    def is_missed(self) -> bool:
        return self.passed is False


@dataclass(frozen=True, kw_only=True)
class Totals:
    """How far a crawl has got. What can't be known is None."""

    pages: int | None = None
    items: int | None = None
    failed: int | None = None
    remaining: int | None = None


@dataclass(frozen=True)
class Run(Record, Totals, Arguments):
    """The runs that one command made have its hash as `command`, and its time as `batch`.

    `placement` is how many workers the current attempt has been given on each host. `avoided` are
    the hosts where it went wrong, and `false_starts` counts workers that died without a page.
    A crawl that `start` began shares its counters with earlier ones, whose share is in `base`.
    If it `is_resumed`, it went on from what had been fetched before, so it may have few items.
    """

    id: str
    spider: str
    created_at: float
    kind: RunKind = "run"
    revision: int = 0
    batch: float = 0
    command: str = ""
    release: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)
    workers: int = 1
    asked_workers: int | None = None
    max_pages: int | None = None
    retries: int = 0
    priority: int = 0
    time_limit: int | None = None  # Its own, in place of its spider's.
    siblings: int = 0  # Other runs of its spider in its batch.
    seeded_from: str = ""  # A hash of its --url values and the names of its --file values.
    repeat_of: str | None = None  # The broken run that it stands in for.
    inherited_args: dict[str, str] = field(default_factory=dict)  # The inventory's, but secrets.
    output: Output | None = None
    changes: Changes | None = None
    # What `throttle` and `exclude` have set for this run alone.
    own_limits: dict[str, float] = field(default_factory=dict)
    own_exclusions: list[str] = field(default_factory=list)

    outcome: RunOutcome = "queued"
    detail: str | None = None
    attempts: int = 0
    can_resume: bool = False
    resumes: bool = False
    was_reopened: bool = False  # By `retry`, after it had ended.
    stop_asked: bool = False
    placement: dict[str, int] = field(default_factory=dict)
    avoided: list[str] = field(default_factory=list)
    false_starts: int = 0
    # Why it has one worker where more were asked for, and whether an attempt was given up for that.
    why_alone: str | None = None
    began_again: bool = False
    # The time limit that it began under, and how much of it was used before `running_since`.
    time_allowed: int | None = None
    time_used: float = 0
    running_since: float | None = None
    started_at: float | None = None
    ended_at: float | None = None

    failed_pages: int | None = None  # Without the files and images that are among `failed`.
    commonest_failure: str | None = None
    close_reason: str | None = None  # Of one that is done, if its spider closed early.
    kept_pages: int = 0  # As it ended. Storage may have evicted some since.
    unkept_pages: int = 0
    inputs: str = ""  # Of one that is incremental: a hash of its code, settings and secrets.
    trust: Trust | None = None
    unchanged_pages: int = 0
    saved_bytes: int = 0
    unreplayed: int = 0  # A replay's requests that failed as not kept.
    retried: int = 0  # Failed pages that were put back, and so count in `pages` again.
    base: dict[str, int] = field(default_factory=dict)
    is_resumed: bool = False
    previous: Baseline | None = None
    warnings: list[str] = field(default_factory=list)
    findings: list[dict[str, Any]] = field(default_factory=list)  # Of the warnings, and notes.
    feeds: list[str] = field(default_factory=list)
    may_lack_rows: list[str] = field(default_factory=list)  # The project's pipelines and feeds.
    files_in: list[str] = field(default_factory=list)  # The folders beside its output.
    files_left: FilesLeft | None = None
    stats: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, float] = field(default_factory=dict)
    counted_items: int = 0  # Those whose fields were counted.
    repeated: int = 0
    checks: list[Check] = field(default_factory=list)
    built_in: list[str] = field(default_factory=list)  # The checks that `expect` did not ask for.
    is_accepted: bool = False
    is_dismissed: bool = False  # It no longer counts as broken.
    repaired_by: str | None = None  # The latest replay of it that passed.
    has_item_list: bool = False
    is_exported: bool = False
    write_error: str | None = None  # Why the last try to finish its output failed.
    is_lost: bool = False  # Redis lost writes, so its output must get no more items.

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Run:
        output, previous, files = map(values.get, ("output", "previous", "files_left"))
        changes = values.get("changes")
        return super().from_fields(
            values
            | {"output": output and Output.from_fields(output)}
            | {"changes": changes and Changes.from_fields(changes)}
            | {"previous": previous and Baseline.from_fields(previous)}
            | {"trust": values.get("trust") and Trust.from_fields(values["trust"])}
            | {"files_left": files and FilesLeft.from_fields(files)}
            | {"checks": list(map(Check.from_fields, values.get("checks", ())))}
        )

    def dump(self) -> str:
        """An earlier fleet would take a check that was not judged for a missed one."""
        if all(check.passed is not None for check in self.checks):
            return Record.dump(self)
        checks = [replace(check, passed=not check.is_missed) for check in self.checks]
        return Record.dump(replace(self, checks=checks))

    @property
    def crawl(self) -> str:
        """The id of its current attempt's crawl."""
        return self.spider if self.kind == "start" else self.crawl_of(max(1, self.attempts))

    def crawl_of(self, attempt: int) -> str:
        """Each attempt has keys of its own, so a worker that comes back to life harms nothing."""
        return f"{self.spider}@{self.id}.{attempt}"

    @property
    def replay(self) -> Replay | None:
        return Replay.of(self.settings)

    @property
    def as_of(self) -> float:
        """Where it stands among like runs. A replay stands where the run that it replays does."""
        return replay.at if (replay := self.replay) else self.created_at

    @property
    def page_limit(self) -> int | None:
        return self.max_pages or (replay.page_limit if (replay := self.replay) else None)

    @property
    def counted_attempts(self) -> int:
        free = self.began_again + (self.trust.restarts if self.trust else 0)
        return max(self.attempts - free, min(self.attempts, 1))

    @property
    def may_fetch_again(self) -> bool:
        """Whether it takes pages on trust, and so begins again if a site is found to have lied.

        One that is resumed takes none, as its earlier items have been written.
        """
        return bool(self.trust and self.is_going and not (self.trust.is_spent or self.resumes))

    @property
    def has_retries_left(self) -> bool:
        return self.counted_attempts <= self.retries and not self.stop_asked

    @property
    def is_going(self) -> bool:
        return self.outcome in ("queued", "running")

    @property
    def ended_well(self) -> bool:
        return self.outcome in ("done", "page limit")

    @property
    def has_fetched(self) -> bool:
        """A `start` that found its crawl done has not, and so says nothing of the site."""
        return bool(self.pages or self.items)

    @property
    def missed(self) -> set[str]:
        return {check.name for check in self.checks if check.is_missed}

    @property
    def is_rejected(self) -> bool:
        return bool(self.missed) and not (self.is_going or self.is_accepted)

    @property
    def verdict(self) -> str:
        return "rejected" if self.is_rejected else self.outcome

    @property
    def withholds_rows(self) -> bool:
        """Only `expect` keeps rows from a database. A built-in check does not."""
        return self.is_rejected and not self.missed.issubset(self.built_in)

    @property
    def is_good(self) -> bool:
        return self.ended_well and not self.is_rejected

    @property
    def by_output(self) -> list[Run]:
        """The run once for each place that it writes to, with that as its only `output`."""
        runs = [replace(self, changes=None) if self.changes else self] if self.output else []
        return [*runs, self.for_changes] if self.changes else runs

    @property
    def for_changes(self) -> Run:
        return replace(self, id=self.id + _OF_CHANGES, output=self.changes, changes=None)

    @property
    def owes_items(self) -> bool:
        return self.output is not None and self.output.step != "closed"

    @property
    def owes_changes(self) -> bool:
        return self.changes is not None and self.changes.step != "closed"

    @property
    def owes_output(self) -> bool:
        return self.owes_items or self.owes_changes

    @property
    def why_changes_lack(self) -> str | None:
        """Of changes that are closed, and not whole."""
        if self.changes and self.changes.refused:
            how = f"`fleet items --run {self.id} --changes FILE` gets them all."
            return f"The database refused {self.changes.refused:,} of its changes. {how}"
        return self.changes.problem if self.changes else None

    @property
    def lacks_files(self) -> bool:
        """Without a folder to go to, its files only wait for `fleet items --files`."""
        return bool(self.files_in and self.files_left)

    @property
    def may_have_stale_rows(self) -> list[str]:
        """The project's pipelines and feeds that had items before a site was found to lie."""
        return self.trust.stale_in if self.trust else []

    @property
    def is_whole(self) -> bool:
        """Whether every item and file is where it was to go."""
        refused = (self.output and self.output.refused) or self.why_changes_lack
        in_doubt = self.may_lack_rows or self.may_have_stale_rows
        return not (self.owes_output or in_doubt or refused or self.lacks_files)

    @property
    def is_open(self) -> bool:
        return self.is_going or self.owes_output


class Runs:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def lock(self, holder: str) -> Lock:
        """Not the project's lock, so that runs go on during a long deploy or restart."""
        return Lock(self._client, self._names.runs_lock, holder)

    def lock_of(self, run_id: str, holder: str) -> Lock:
        """For whoever writes the run's output, or watches a trial."""
        return Lock(self._client, f"{self._names.run(run_id)}:lock", holder)

    def save(self, run: Run) -> Run | None:
        """The run as it is now stored, or None if it has changed since it was read."""
        names, saved = self._names, replace(run, revision=run.revision + 1)
        keys = [names.run(run.id), names.runs, names.runs_of(run.spider)]
        keys += [names.open_runs, names.ended_runs, names.run_series]
        args = [run.id, run.revision, saved.dump(), run.created_at]
        args += [int(run.is_open), int(run.is_going), _ENDED_SECONDS]
        return saved if scripts.run(self._client, "project/save_run", keys, args) else None

    def update(self, run_id: str, change: Callable[[Run], Run]) -> Run | None:
        """Apply a change to the latest record. None if the run is gone."""
        while run := self.find(run_id):
            if (changed := change(run)) == run:
                return run
            if saved := self.save(changed):
                return saved
        return None

    def change(self, run: Run, change: Callable[[Run], Run]) -> Run | None:
        """Like `update`, but one call fewer if `run` is still the latest."""
        return self.save(change(run)) or self.update(run.id, change)

    def update_output(self, run_id: str, change: Callable[[Any], Output]) -> None:
        """By the id of any of a run's `by_output`."""
        name = "changes" if run_id.endswith(_OF_CHANGES) else "output"

        def changed(run: Run) -> Run:
            output: Any = (old := getattr(run, name)) and change(old)
            return replace(run, **{name: output})

        self.update(run_id.removesuffix(_OF_CHANGES), changed)

    def make_durable(self) -> None:
        await_replica(self._client, self._names.runs)

    def get(self, ids: Iterable[str]) -> dict[str, Run]:
        keys = list(map(self._names.run, ids))
        stored: Any = self._client.mget(keys) if keys else []
        return {run.id: run for run in map(Run.load, filter(None, stored))}

    def find(self, run_id: str) -> Run | None:
        return self.get([run_id]).get(run_id)

    def ids(
        self,
        spider: str | None = None,
        limit: int | None = None,
        until: float = math.inf,
        since: float = 0,
    ) -> list[str]:
        """Of those created between `since` and `until`. The latest first."""
        count = -1 if limit is None else limit
        ids: Any = self._client.zrevrangebyscore(self._index(spider), until, since, 0, count)
        return [run_id.decode() for run_id in ids]

    def latest(self, spider: str | None = None, limit: int | None = None) -> list[Run]:
        return list(self.get(self.ids(spider, limit)).values())

    def series(self, spider: str | None = None) -> dict[str, str]:
        """By id, the latest first: what was noted of each run, or else an empty string."""
        keys = [self._index(spider), self._names.run_series]
        lines = scripts.run(self._client, "project/read_series", keys).decode().split("\n")
        return dict(line.split(" ", 1) for line in lines if line)

    def note_series(self, notes: dict[Any, str]) -> None:
        self._client.hset(self._names.run_series, mapping=notes)

    def is_kept(self, run: Run) -> bool:
        """A pruned run can still be read for a while."""
        return self._client.zscore(self._names.runs, run.id) is not None

    def of_batch(self, command: str, batch: float, spider: str | None = None) -> list[Run]:
        """In the order in which they were asked for. All were created within a second."""
        ids: Any = self._client.zrangebyscore(self._index(spider), batch, batch + 1)
        runs = self.get(run_id.decode() for run_id in ids).values()
        return [run for run in runs if (run.command, run.batch) == (command, batch)]

    def last_batches(self, spiders: Collection[str]) -> dict[str, list[Run]]:
        """Each spider's latest run, or with its siblings, as `of_batch` gives them."""

        def read(calls: Any) -> list[Run]:
            found = (run_id.decode() for ids in calls.execute() for run_id in ids)
            return list(self.get(found).values())

        with self._client.pipeline(transaction=False) as calls:
            for spider in spiders:
                calls.zrevrange(self._index(spider), 0, 0)
            latest = {run.spider: run for run in read(calls)}
            batches = {name: [] if run.siblings else [run] for name, run in latest.items()}
            for run in (run for run in latest.values() if run.siblings):
                calls.zrangebyscore(self._index(run.spider), run.batch, run.batch + 1)
            for run in read(calls):
                if (run.command, run.batch) == (
                    latest[run.spider].command,
                    latest[run.spider].batch,
                ):
                    batches[run.spider].append(run)
        return batches

    def open(self) -> list[Run]:
        """Those that are going or have items to write, oldest first."""
        ids: Any = self._client.zrange(self._names.open_runs, 0, -1)
        return list(self.get(run_id.decode() for run_id in ids).values())

    def going(self) -> list[Run]:
        """Those that are queued or running, oldest first, without the crawls of `start`."""
        return [run for run in self.open() if run.is_going and run.kind == "run"]

    def ended_after(self, moment: float) -> tuple[list[Run], float]:
        """Within the last day. Also returns the moment to ask from next."""
        found: Any = self._client.zrangebyscore(
            self._names.ended_runs, f"({moment!r}", "+inf", withscores=True
        )
        runs = self.get(run_id.decode() for run_id, _ in found)
        return list(runs.values()), found[-1][1] if found else moment

    def has_written(self, path: str, marks: set[str], spider: str) -> bool:
        """Whether a run wrote the file that is known by one of these digests or stamps."""

        def is_noted() -> bool:
            noted: Any = self._client.smembers(self._names.written(path))
            return any(mark.decode() in marks for mark in noted)

        for whose in (spider, None):  # All of its spider's are noted, which spares its other runs.
            if is_noted():
                return True
            for run in self.latest(whose):
                if whose or (run.output and run.output.to == path):
                    self.note_stamp(run)
        return is_noted()

    def note_written(self, path: str, mark: str, *, alone: bool) -> None:
        key = self._names.written(path)
        with self._client.pipeline() as transaction:
            if alone:
                transaction.unlink(key)
            transaction.sadd(key, mark)
            transaction.execute()
        scripts.expire_later(self._client, self._names.expiries, key, KEPT_SECONDS)

    def note_stamp(self, run: Run) -> None:
        """Of a file that an earlier fleet wrote, only its run's record tells."""
        output = run.output
        if output and output.stamp and output.written == output.to:
            self.note_written(output.to, output.stamp, alone=False)

    def forget(self, run: Run) -> None:
        names = self._names
        self.note_stamp(run)
        with self._client.pipeline() as transaction:
            for index in (names.runs, names.runs_of(run.spider), names.open_runs):
                transaction.zrem(index, run.id)
            transaction.hdel(names.run_series, run.id)
            transaction.unlink(self.lock_of(run.id, "").copy)
            transaction.execute()
        scripts.expire_later(self._client, names.expiries, names.run(run.id), _PRUNED_SECONDS)

    def of_crawl(self, spider: str) -> Run | None:
        """The run that counts what the spider's own crawl does, until that is cleared."""
        run_id: Any = self._client.hget(self._names.crawl(spider).state, "run")
        return self.find(run_id.decode()) if run_id else None

    def attach(self, run: Run) -> None:
        self._client.hset(self._names.crawl(run.spider).state, "run", run.id)

    def forget_deliveries(self, crawl: str) -> None:
        self._client.unlink(self._names.deliveries(crawl))

    def detach(self, run: Run) -> None:
        if (current := self.of_crawl(run.spider)) and current.id == run.id:
            self._client.hdel(self._names.crawl(run.spider).state, "run")

    def has_seeds(self, crawl: str) -> bool:
        return bool(self._client.exists(self._names.crawl(crawl).seeds))

    def copy_seeds(self, source: str, target: str) -> None:
        """A page at a time, as the two crawls may be on different shards."""
        seeds, copy = (self._names.crawl(crawl).seeds for crawl in (source, target))
        self._client.unlink(copy)
        copied: Any = 0
        while page := self._client.lrange(seeds, copied, copied + _SEEDS_PER_CALL - 1):
            copied = self._client.rpush(copy, *page)

    def trials(self) -> list[Run]:
        """Those of `fleet try`, which are noted only so that what they leave can be removed."""
        return list(Run.load_all(self._client.hgetall(self._names.trials)).values())

    def note_trial(self, run: Run) -> None:
        self._client.hset(self._names.trials, run.id, run.dump())

    def forget_trial(self, run: Run) -> None:
        self._client.hdel(self._names.trials, run.id)

    def info(self, crawl: str) -> SpiderInfo | None:
        stored: Any = self._client.get(self._names.crawl(crawl).spider_info)
        return SpiderInfo.load(stored) if stored else None

    def save_info(self, crawl: str, info: SpiderInfo) -> None:
        self._client.set(key := self._names.crawl(crawl).spider_info, info.dump())
        await_replica(self._client, key)

    def _index(self, spider: str | None) -> str:
        return self._names.runs_of(spider) if spider else self._names.runs
