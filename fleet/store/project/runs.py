"""One record for each run: what was asked for, how far it has got, and how it ended."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..files import FilesLeft
from ..record import Record
from .changes import ChangeCounts, Reader
from .replay import Replay
from .series import Baseline
from .spiders import Arguments
from .trust import Trust

RunOutcome = Literal["queued", "running", "done", "page limit", "failed", "stopped"]
# The command that began it.
RunKind = Literal["run", "start"]

# Added to a run's id for the destination of its changes, which may be beside that of its items.
OF_CHANGES = "-changes"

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
    def seen_at(self) -> float:
        """When it began to see the site, which for a late schedule is long after it was due."""
        return (self.replay.seen_at if self.replay else self.started_at) or self.as_of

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
        return replace(self, id=self.id + OF_CHANGES, output=self.changes, changes=None)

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
