"""What it means for a run to be broken: it failed, was rejected, or lost data."""

from dataclasses import replace
from textwrap import shorten

from fleet.runs.verdict import describe_misses
from fleet.store.project.runs import Run

# Whoever attends to a run writes the rest of its output within seconds of its end.
UNWRITTEN_SECONDS = 300
_LONGEST_REASON = 300


def why_broken(run: Run, now: float) -> str | None:
    """In one line. None for a run that needs nobody."""
    reason = _reason(run, now)
    return reason and shorten(reason, _LONGEST_REASON, placeholder=" …")


def _reason(run: Run, now: float) -> str | None:
    if run.is_going or run.is_dismissed or run.repaired_by or run.outcome == "stopped":
        return None
    mostly = f" The commonest failure is {run.commonest_failure}." * bool(run.commonest_failure)
    if run.outcome == "failed":
        return (run.detail or "It failed.") + mostly
    if is_output_overdue(run, now) and not run.owes_items and run.is_good:
        return f"Its changes were never written. {run.write_error or ''}"
    if is_output_overdue(run, now) and run.owes_items and not run.is_exported:
        how = f"`fleet items --run {run.id} -o FILE` gets the items that Redis has."
        return f"Its output was never written. {how} {run.write_error or ''}"
    if run.is_rejected:
        misses = describe_misses([replace(check, urls=[]) for check in run.checks])
        return misses + mostly * ("max_failed" in run.missed)
    if run.may_lack_rows:
        return rows_lost(run.may_lack_rows)
    if run.may_have_stale_rows:
        return rows_stale(run.may_have_stale_rows)
    if run.output and run.output.refused:
        return f"The database refused {run.output.refused:,} of its items."
    if run.lacks_files and run.files_left:
        return run.files_left.sentence
    return run.why_changes_lack


def is_output_overdue(run: Run, now: float) -> bool:
    """As when the machine that has its file has gone away."""
    waited = now - (run.ended_at or now)
    return run.owes_output and not run.is_going and waited > UNWRITTEN_SECONDS


def rows_lost(outputs: list[str]) -> str:
    cause = "a worker died with its pipelines open, or failed to write or close them"
    return f"{', '.join(outputs)} may lack rows, as {cause}."


def rows_stale(outputs: list[str]) -> str:
    cause = "a site called changed pages unchanged, and the run began again"
    return f"{' and '.join(outputs)} may have stale and repeated rows, as {cause}."
