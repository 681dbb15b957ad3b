"""A run as commands report it. What can't be known is None."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate
from typing import Any, Self

from fleet.context import Context
from fleet.crawls.status import LatestRuns, SpiderStatus
from fleet.errors import FleetError
from fleet.outputs.exporter import how_to_get_refused
from fleet.outputs.s3 import is_s3
from fleet.redaction import MASK, is_secret
from fleet.results import Finding, as_warnings, values_of
from fleet.runs.broken import rows_lost, rows_stale, why_broken
from fleet.runs.verdict import describe_misses
from fleet.store.files import FilesLeft
from fleet.store.project.runs import Check, Run, RunKind, RunOutcome, Totals

# The most pressing first.
VERDICTS = ("running", "queued", "failed", "rejected", "stopped", "page limit", "done")
_OF_RUNNING = ("workers", "start_urls", "queue", "in_flight", "dupefilter")
# An HTTP status is no mere figure.
_FIGURE_OR_URL = re.compile(r"\w+://\S+|(?<!HTTP )(?<![\w.,])\d[\d.,]*")
_WORD = re.compile(r"\w+://\S+|\w+(?:[-.,:]\w+)*")
_TELLING_WORDS = 30  # Long reasons are cut, each at another word.
_RATES = ("pages_per_second", "items_per_second")


@dataclass(frozen=True, kw_only=True)
class Assessment(Totals):
    """A crawl's totals, and what is known of the quality of its items."""

    repeated: int = 0
    fields: dict[str, float] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    may_lack_rows: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class ChangesStatus:
    """`output` is where a run's changes are to go, or once `is_written`, where they are.

    The figures are None unless they were published. `problem` says why some or all are lacking.
    """

    output: str | None
    is_written: bool
    added: int | None = None
    changed: int | None = None
    removed: int | None = None
    unconfirmed: int | None = None
    sequence: int | None = None
    late: bool = False
    problem: str | None = None

    @classmethod
    def of(cls, run: Run) -> Self | None:
        if (changes := run.changes) is None:
            return None
        if run.owes_changes:
            return cls(changes.to, is_written=False)
        return cls(
            changes.written,
            is_written=True,
            sequence=changes.sequence,
            late=changes.is_late,
            problem=run.why_changes_lack,
            **vars(changes.counts) if changes.counts else {},
        )

    @property
    def is_published(self) -> bool:
        return self.sequence is not None


def counted_changes(published: Sequence[ChangesStatus]) -> str:
    kinds = ("added", "changed", "removed")
    return ", ".join(f"{sum(getattr(each, kind) for each in published):,} {kind}" for kind in kinds)


@dataclass(frozen=True)
class RunStatus(Assessment):
    """`output` is where the items are to go, or once `is_written`, where they are.

    `reason` says in one line why it is `broken`.
    """

    id: str
    spider: str
    args: dict[str, str]
    release: str | None
    outcome: RunOutcome
    attempts: int
    started_at: float | None
    seconds: float | None
    output: str | None
    command: RunKind = "run"
    detail: str | None = None
    hosts: list[str] = field(default_factory=list)
    items_change: int | None = None
    previous: str | None = None
    is_written: bool = False
    kept_items: bool = False
    key: str | None = None
    refused: int = 0
    feeds: list[str] = field(default_factory=list)
    files_in: list[str] = field(default_factory=list)
    files_left: FilesLeft | None = None
    previous_fields: dict[str, float] = field(default_factory=dict)
    rejected: bool = False
    broken: bool = False
    reason: str | None = None
    kept_pages: int = 0
    unkept_pages: int = 0
    builds_on: str | None = None
    unchanged_pages: int = 0
    saved_bytes: int = 0
    distrusted: list[str] = field(default_factory=list)
    may_have_stale_rows: list[str] = field(default_factory=list)
    replay_of: str | None = None
    repaired_by: str | None = None
    changes: ChangesStatus | None = None
    stats: dict[str, Any] | None = None

    @property
    def label(self) -> str:
        return label(self)

    @property
    def verdict(self) -> str:
        return "rejected" if self.rejected else self.outcome

    @property
    def is_going(self) -> bool:
        return self.outcome in ("queued", "running")

    @property
    def owes_items(self) -> bool:
        return self.output is not None and not self.is_written

    @property
    def owes_output(self) -> bool:
        return self.owes_items or bool(self.changes and not self.changes.is_written)

    @property
    def is_done(self) -> bool:
        return self.outcome in ("done", "page limit") and not (self.owes_output or self.rejected)

    @property
    def is_whole(self) -> bool:
        """Whether every item and file is where it was to go."""
        lacks_rows = self.refused or self.may_lack_rows or (self.changes and self.changes.problem)
        return not (lacks_rows or self.may_have_stale_rows or (self.files_in and self.files_left))

    @property
    def is_empty(self) -> bool:
        return is_empty(self)

    @property
    def problem(self) -> FleetError | None:
        name, again = f"Run {self.id} of {self.label}", f"`fleet wait --run {self.id}`"
        if self.is_going:
            return FleetError(f"{name} is still {self.outcome}.", f"{again} waits for it.")
        if self.outcome == "stopped":
            return FleetError(f"{name} was stopped.")
        if self.outcome == "failed":
            where = "failed" if self.failed else "logs"
            cause = f"{name} failed. {self.detail or ''}".rstrip()
            return FleetError(cause, f"See `fleet {where} --run {self.id}`." * bool(self.attempts))
        if self.rejected and self.repaired_by:  # To accept it would undo the repair.
            return FleetError(f"{name} was rejected, and run {self.repaired_by} has repaired it.")
        if self.rejected:
            kept = f"Its items are in {self.output}." if self.output else "No row was written."
            kept = kept * self.is_written + " It has published no changes." * bool(self.changes)
            return rejection(name, self.id, self.checks, kept)
        if self.owes_items:
            return FleetError(
                f"{name} has ended, but its items have yet to be written to {self.output}.",
                f"{_where_to_finish(self.output)}, repeat its command or run {again}. "
                f"`fleet items --run {self.id}` has those that are still in Redis.",
            )
        if self.changes and not self.changes.is_written:
            return FleetError(
                f"{name} has ended, but has yet to write its changes to {self.changes.output}.",
                f"{_where_to_finish(self.changes.output)}, repeat its command or run {again}.",
            )
        if self.changes and self.changes.problem:
            return FleetError(f"{name} has ended. {self.changes.problem}")
        if self.may_lack_rows:
            return FleetError(
                f"{name} is done, but {rows_lost(self.may_lack_rows)}",
                "Run it again. With --retries, it would have begun again by itself.",
            )
        if self.may_have_stale_rows:
            return FleetError(
                f"{name} is done, but {rows_stale(self.may_have_stale_rows)}",
                "Delete the first attempt's rows there, unless later ones replace them by key. "
                f"Then `fleet runs --run {self.id} --dismiss` takes it off the broken runs.",
            )
        if self.refused:
            return FleetError(
                f"{name} has {self.refused:,} item(s) that the database refused.",
                how_to_get_refused(f"--run {self.id}"),
            )
        if self.files_in and self.files_left:
            return FleetError(
                f"{name} is done, but {self.files_left.sentence}",
                f"`fleet items --run {self.id} --files DIR` tries again.",
            )
        return None


@dataclass(frozen=True)
class Tally:
    """Each run is counted once, except that those that are `empty` are also done or broken."""

    going: int = 0
    done: int = 0
    broken: int = 0
    stopped: int = 0
    dismissed: int = 0
    empty: int = 0

    @classmethod
    def of(cls, runs: Sequence[RunStatus]) -> Self:
        def kind(run: RunStatus) -> str:
            if run.broken or run.is_going:
                return "broken" if run.broken else "going"
            if run.verdict in ("failed", "rejected"):
                return "dismissed"
            return "stopped" if run.outcome == "stopped" else "done"

        return cls(**Counter(map(kind, runs)), empty=sum(run.is_empty for run in runs))

    def __str__(self) -> str:
        counts = (f"{n:,} {name}" for name, n in vars(self).items() if n and name != "empty")
        return ", ".join(counts) + f"; {self.empty:,} found no items" * bool(self.empty)


def with_findings(run: Run, findings: list[Finding]) -> Run:
    return replace(run, warnings=as_warnings(findings), findings=list(map(vars, findings)))


def recorded_findings(run: Run) -> list[Finding]:
    names = [each.name for each in fields(Finding)]
    return [Finding(*(stored[name] for name in names)) for stored in run.findings]


def shown_findings(run: Run) -> list[Finding]:
    """Its record may have only sentences, as one from an earlier fleet does."""
    subject = f"spider {run.spider}"
    alone = [Finding("warning", "one-worker", subject, run.why_alone)] if run.why_alone else []
    uncoded = [Finding("warning", "uncoded", subject, warning) for warning in run.warnings]
    recorded = [f for f in recorded_findings(run) or uncoded if f.severity != "note"]
    return alone + recorded + _unkept_pages(run) + _lies(run)


def _unkept_pages(run: Run) -> list[Finding]:
    cause = (
        f"{run.unkept_pages:,} of its pages could not be kept, as storage was full, slow or down, "
        "or a worker died."
    )
    fix = (
        "A replay needs --fetch-missing. `fleet doctor` tries storage, and max_size under "
        "[storage] gives it more room."
    )
    finding = Finding("warning", "pages-not-kept", f"spider {run.spider}", cause, fix)
    return [finding] if run.unkept_pages else []


def _lies(run: Run) -> list[Finding]:
    if not (run.trust and (urls := run.trust.misleading)):
        return []
    others = f", as had pages of {len(urls) - 1:,} more site(s)" * (len(urls) > 1)
    scope = "every site" if run.trust.is_spent else "those sites" if others else "that site"
    cause = (
        f"{urls[0]} had changed, though its site said that it had not{others}. So the run began "
        f"again, fetching {scope} in full."
    )
    fix = "If a field differs that does not matter, add it to ignore_changes."
    return [Finding("warning", "site-not-trusted", f"spider {run.spider}", cause, fix)]


def rejection(name: str, run_id: str, checks: list[Check], of_output: str = "") -> FleetError:
    return FleetError(
        f"{name} missed its expectations. {describe_misses(checks)}",
        f"{of_output} If it is right after all, run `fleet runs --accept {run_id}`.".lstrip(),
    )


def rounded(shares: dict[str, float]) -> dict[str, float]:
    """A field that any item lacks stays below 1."""
    return {
        name: min(round(share, 4), 0.9999) if share < 1 else 1.0 for name, share in shares.items()
    }


def is_empty(run: Run | RunStatus) -> bool:
    """It came to its end, and gave no item."""
    return run.items == 0 and run.outcome in ("done", "page limit")


def label(run: Run | RunStatus) -> str:
    return " ".join([run.spider, *(f"{name}={value}" for name, value in _masked(run.args).items())])


def some_labels(runs: Sequence[RunStatus], length: int) -> str:
    """As many as fit in one line of this length, and at least a part of the first."""
    labels, room = [" ".join(run.label.split()) for run in runs], length - len(" and 1,000 more")
    fitting = sum(end <= room + 2 for end in accumulate(len(each) + 2 for each in labels))
    more = len(labels) - max(1, fitting)
    named = ", ".join(labels[:fitting]) or f"{labels[0][: room - 1]}…"
    return f"{named} and {more:,} more" if more else named


def shown_args(fleet: Context, args: dict[str, str]) -> dict[str, str]:
    return {name: fleet.inventory.redact(value) for name, value in _masked(args).items()}


def _masked(args: dict[str, str]) -> dict[str, str]:
    return {name: MASK if is_secret(name, value) else value for name, value in args.items()}


def report(fleet: Context, runs: Sequence[Run], *, with_stats: bool = False) -> list[RunStatus]:
    now = fleet.store.now()
    return [_status(fleet, run, now, with_stats=with_stats) for run in runs]


def _status(fleet: Context, run: Run, now: float, *, with_stats: bool) -> RunStatus:
    redact, output, previous = fleet.inventory.redact, run.output, run.previous
    is_written = output is not None and output.step == "closed"
    end = now if run.is_going else run.ended_at or now
    is_in_redis = output is None or (is_written and not output.written)
    change, findings, reason = None, shown_findings(run), why_broken(run, now)
    is_comparable = run.has_fetched and not run.is_going
    if previous and previous.items is not None and run.items is not None and is_comparable:
        change = run.items - previous.items
    return RunStatus(
        id=run.id,
        spider=run.spider,
        args=shown_args(fleet, run.args),
        release=run.release,
        outcome=run.outcome,
        attempts=run.counted_attempts,
        **values_of(Totals, run),
        started_at=run.started_at and round(run.started_at, 3),
        seconds=run.started_at and round(max(0, end - run.started_at), 1),
        output=(output.written if is_written else output.to) if output else None,
        command=run.kind,
        detail=run.detail,
        hosts=sorted(run.placement),
        items_change=change,
        previous=previous.id if previous else None,
        is_written=is_written,
        kept_items=bool(run.has_item_list and run.items and is_in_redis and not run.is_exported),
        key=output.key if output else None,
        refused=output.refused if output else 0,
        feeds=run.feeds,
        files_in=run.files_in,
        files_left=run.files_left,
        warnings=as_warnings(findings),
        findings=findings,
        may_lack_rows=run.may_lack_rows,
        fields=rounded(run.fields),
        previous_fields=rounded(previous.fields) if previous else {},
        repeated=run.repeated,
        checks=run.checks,
        rejected=run.is_rejected,
        broken=reason is not None,
        reason=reason,
        replay_of=run.replay.run if run.replay else None,
        repaired_by=run.repaired_by,
        changes=ChangesStatus.of(run),
        builds_on=run.trust.run if run.trust else None,
        unchanged_pages=run.unchanged_pages,
        saved_bytes=run.saved_bytes,
        distrusted=run.trust.distrusted if run.trust else [],
        may_have_stale_rows=run.may_have_stale_rows,
        kept_pages=run.kept_pages,
        unkept_pages=run.unkept_pages,
        stats={
            name: redact(value) if isinstance(value, str) else value
            for name, value in run.stats.items()
        }
        if with_stats
        else None,
    )


def grouped_by_reason(runs: Iterable[RunStatus]) -> list[list[RunStatus]]:
    """The broken ones, grouped where only names and figures differ. The largest group is first."""
    groups: dict[str, list[RunStatus]] = defaultdict(list)
    for run in runs:
        if run.reason:
            own = (run.id, run.spider, *run.hosts)
            words = [word for word in _WORD.findall(run.reason) if word not in own]
            kind = " ".join(words[:_TELLING_WORDS])
            groups[_FIGURE_OR_URL.sub("", kind)].append(run)
    return sorted(groups.values(), key=lambda group: -len(group))


def outcomes_of(runs: Iterable[Run | RunStatus]) -> dict[str, int]:
    counts = Counter(run.verdict for run in runs)
    return {verdict: counts[verdict] for verdict in VERDICTS if verdict in counts}


def summed(runs: Sequence[Run], crawls: Mapping[str, SpiderStatus], now: float) -> LatestRuns:
    """`crawls` has the figures of those that are running, by id."""
    outcomes = outcomes_of(runs)
    begun = [run for run in runs if run.started_at]
    ends = (run.ended_at or run.created_at for run in runs)
    return LatestRuns(
        state=next(iter(outcomes)),
        outcomes=outcomes,
        broken=sum(why_broken(run, now) is not None for run in runs),
        empty=sum(map(is_empty, runs)),
        ended_at=None if any(run.is_going for run in runs) else round(max(ends), 3),
        **{each.name: _total(begun, each.name) for each in fields(Totals)},
        **{name: _total(crawls.values(), name) for name in _OF_RUNNING},
        **{name: _total(crawls.values(), name, 0.0) for name in _RATES},
        workers_by_run={run: crawl.by_worker for run, crawl in crawls.items()},
    )


def _total(parts: Collection[object], figure: str, zero: float = 0) -> Any:
    """A run whose worker never reported, as it could not start, does not hide what others did."""
    known = [value for part in parts if (value := getattr(part, figure)) is not None]
    return round(sum(known, zero), 2) if known or not parts else None


def _where_to_finish(output: str | None) -> str:
    return "On any machine that can write there" if is_s3(output or "") else "Where it was begun"
