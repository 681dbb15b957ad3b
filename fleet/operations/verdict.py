"""What state a crawl is in."""

from collections.abc import Sequence
from typing import Literal

from fleet.operations.survey import Worker
from fleet.store.crawl.records import Counts
from fleet.store.project.spiders import SpiderInfo

State = Literal["crawling", "stalled", "paused", "done", "idle", "unknown"]


def has_work(counts: Counts, profile: SpiderInfo | None) -> bool:
    must_begin = profile is not None and profile.starts_once and not counts.has_begun
    return bool(counts.seeds or counts.queue or counts.in_flight or must_begin)


def verdict(
    counts: Counts, profile: SpiderInfo | None, workers: Sequence[Worker], stall_after: float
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


def holds_leases(worker: Worker, profile: SpiderInfo | None) -> bool:
    """A worker that is still starting will do as the spider's profile says."""
    heartbeat = worker.heartbeat
    if heartbeat and heartbeat.phase != "starting":
        return heartbeat.leases
    return not worker.foreign and profile is not None and profile.leases


def _is_stuck(worker: Worker, stall_after: float) -> bool:
    heartbeat, record = worker.heartbeat, worker.record
    if not (record and heartbeat):
        return False
    return (
        not record.beating or bool(heartbeat.waiting_for) or heartbeat.quiet_seconds > stall_after
    )
