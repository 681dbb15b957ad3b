"""The one alert for a batch, which is the runs of one command or of one due schedule."""

from collections.abc import Iterable, Mapping, Sequence
from textwrap import shorten

from fleet.context import Context
from fleet.results import Finding
from fleet.runs.broken import is_output_overdue
from fleet.runs.output import is_within_reach
from fleet.runs.record import schedule_of
from fleet.runs.report import (
    RunStatus,
    Tally,
    counted_changes,
    grouped_by_reason,
    report,
    some_labels,
)
from fleet.store.project.runs import Run
from fleet.supervisor.events import RunsEnded, stamp

# So that the message stays under the 2,000 characters that chat services take.
_REASONS, _REASON_LENGTH, _NAMES_LENGTH = 5, 180, 100
_FIELDS = ("id", "spider", "args", "outcome", "broken", "reason", "items", "output", "is_written")

# For each batch that is yet to be alerted on, the ids of its runs that have ended.
Awaited = dict[str, list[str]]


def is_in_a_batch(run: Run) -> bool:
    """A lasting crawl is only if a schedule started it."""
    return run.kind == "run" or schedule_of(run) is not None


def ended_batches(
    fleet: Context, earlier: Mapping[str, list[str]], were_open: Iterable[Run], ended: Iterable[Run]
) -> tuple[Awaited, list[list[Run]]]:
    """Those still awaited, and the runs of each that is over.

    `were_open` must have been read before `ended`, or a run's end could come after its alert.
    """
    awaited, now = dict(earlier), fleet.store.now()
    for run in ended:
        if is_in_a_batch(run):
            awaited[_key(run)] = list(dict.fromkeys([*awaited.get(_key(run), ()), run.id]))
    unfinished: set[str] = set()
    for run in were_open:
        if _key(run) in awaited and _key(run) not in unfinished and _is_awaited(fleet, run, now):
            unfinished.add(_key(run))
    over = []
    for key in [key for key in awaited if key not in unfinished]:
        runs = _runs_of(fleet, awaited[key])
        if not any(_is_awaited(fleet, run, now) for run in runs):
            del awaited[key]
            over += [runs] if runs else []
    return awaited, over


def runs_ended(fleet: Context, batch: Sequence[Run], now: float) -> RunsEnded:
    runs, schedule = report(fleet, batch), schedule_of(batch[0])
    tally, spiders = Tally.of(runs), {run.spider for run in runs}
    subject = schedule or (runs[0].spider if len(spiders) == 1 else f"{len(spiders):,} spiders")
    whose = f"schedule {schedule}" if schedule else subject
    lines = [f"{len(runs):,} run(s) of {whose} ended: {tally}.", *_reasons(runs)]
    if published := [run.changes for run in runs if run.changes and run.changes.is_published]:
        lines.insert(1, f"Changes: {counted_changes(published)}.")
    state = fleet.store.supervision.schedules().get(schedule) if schedule else None
    if state and state.due == batch[0].batch and state.left_out:
        lines.append(f"{state.left_out:,} more were left out, as their last runs were still going.")
    if tally.broken and batch[0].kind == "run":
        lines.append("`fleet runs --broken` lists them, and `fleet run --broken` repeats them.")
    finding = Finding("note", "runs_ended", subject, "\n".join(lines))
    return RunsEnded(
        **vars(stamp(fleet.inventory, finding, now)),
        schedule=schedule,
        counts=vars(tally),
        runs=[
            {name: getattr(run, name) for name in _FIELDS}
            | {"changes": run.changes and vars(run.changes)}
            for run in runs
        ],
    )


def _key(run: Run) -> str:
    return f"{run.batch!r} {run.command}"


def _is_awaited(fleet: Context, run: Run, now: float) -> bool:
    """An output that is overdue is waited for only while somebody may yet be writing it."""
    if not is_output_overdue(run, now):
        return run.is_open
    if run.write_error:
        return False
    is_being_written = fleet.store.runs.lock_of(run.id, "").holder() is not None
    return is_being_written or is_within_reach(run, with_password=False)


def _runs_of(fleet: Context, ended: list[str]) -> list[Run]:
    """With those that ended before any supervisor looked. A later `retry` is its own command."""
    runs = fleet.store.runs.get(ended)
    if first := next((run for run in runs.values() if not run.was_reopened), None):
        runs |= {run.id: run for run in fleet.store.runs.of_batch(first.command, first.batch)}
    return sorted(runs.values(), key=lambda run: run.created_at)


def _reasons(runs: Sequence[RunStatus]) -> list[str]:
    groups = grouped_by_reason(runs)
    lines = [
        f"- {some_labels(group, _NAMES_LENGTH)}: "
        + shorten(group[0].reason or "", _REASON_LENGTH, placeholder=" …")
        for group in groups[:_REASONS]
    ]
    if others := sum(map(len, groups[_REASONS:])):
        lines.append(f"- {others:,} more, for other reasons.")
    return lines
