"""What state a crawl is in."""

from collections.abc import Sequence
from typing import Literal

from fleet.operations.survey import Worker
from fleet.store.crawl import Counts
from fleet.store.spiders import Profile

State = Literal["crawling", "stalled", "paused", "done", "idle", "unknown"]


def has_work(counts: Counts, profile: Profile | None) -> bool:
    must_begin = profile is not None and profile.starts_once and not counts.has_begun
    return bool(counts.seeds or counts.queue or counts.in_flight or must_begin)


def verdict(
    counts: Counts, profile: Profile | None, workers: Sequence[Worker], stall_after: float
) -> State:
    if has_work(counts, profile):
        if not workers:
            return "paused"
        return "stalled" if all(_is_stuck(w, stall_after) for w in workers) else "crawling"
    if (
        counts.wrong_types
        or counts.has_saved_frontier
        or not all(holds_leases(worker, profile) for worker in workers)
    ):
        return "unknown"
    # Items outlive a reset, so they count only where nothing else tells of a crawl.
    only_sign = None if profile and profile.leases else counts.items
    if not (counts.finished or counts.dupefilter or counts.failed or only_sign):
        return "idle"
    return "crawling" if workers and counts.is_anyone_busy else "done"


def holds_leases(worker: Worker, profile: Profile | None) -> bool:
    """A worker that is still starting will do as the spider's profile says."""
    report = worker.report
    if report and report.phase != "starting":
        return report.leases
    return not worker.foreign and profile is not None and profile.leases


def _is_stuck(worker: Worker, stall_after: float) -> bool:
    report, record = worker.report, worker.record
    if not (record and report):
        return False
    return not record.beating or bool(report.waiting_for) or report.quiet_seconds > stall_after
