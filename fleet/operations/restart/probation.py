"""Watching new workers for long enough to tell whether they work."""

import time
from collections.abc import Collection

from fleet.operations.context import Fleet
from fleet.operations.job_ids import short_id
from fleet.operations.keys import reported_crawl
from fleet.operations.launch import ended_well
from fleet.operations.verdict import has_work
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.project.jobs import Heartbeat

# Two heartbeats, and enough pages that a few dead links in a row are not taken for bad code.
MIN_SECONDS = 2
TELLING_PAGES = 10
_POLL_SECONDS = 0.25


def watch_new_workers(
    fleet: Fleet, api: Scrapyd, spider: str, jobs: Collection[str], seconds: float
) -> HostError | None:
    """Why they are no good, or None. It ends before `seconds` once that is clear."""
    began = time.monotonic()
    crawl = reported_crawl(fleet, spider)
    while True:
        time.sleep(_POLL_SECONDS)
        finished = {job.id for job in api.jobs() if job.state == "finished"}
        heartbeats = {
            job: r.heartbeat for job, r in fleet.store.jobs.get(jobs).items() if r.heartbeat
        }
        for job in finished & set(jobs):
            heartbeat = heartbeats.get(job)
            if not (heartbeat and heartbeat.close_reason and ended_well(heartbeat)):
                next_step = f"See `fleet logs --job {short_id(job)}`."
                return HostError("died", f"The new worker {job} died.", next_step)

        succeeded = sum(map(_succeeded, heartbeats.values()))
        failed = sum(
            heartbeat.failed if heartbeat.leases else heartbeat.errors
            for heartbeat in heartbeats.values()
        )
        watched = time.monotonic() - began
        is_over = watched >= seconds or (
            watched >= MIN_SECONDS
            and (succeeded >= TELLING_PAGES or not has_work(crawl.measure(), None))
        )
        raised = failed and any(heartbeat.errors for heartbeat in heartbeats.values())
        if not succeeded and (failed >= TELLING_PAGES or (is_over and raised)):
            cause = f"The new workers only fail: {failed} failure(s), and no page succeeded."
            worst = max(heartbeats, key=lambda job: heartbeats[job].errors)
            next_step = f"See `fleet logs --errors --job {short_id(worst)}`."
            return HostError("only fails", cause, next_step)
        if is_over:
            return None


def is_proven(heartbeat: Heartbeat | None) -> bool:
    return heartbeat is not None and _succeeded(heartbeat) > 0


def _succeeded(heartbeat: Heartbeat) -> int:
    if heartbeat.leases:
        return heartbeat.succeeded
    good = sum(count for status, count in heartbeat.statuses.items() if status.startswith("2"))
    return 0 if heartbeat.errors and not heartbeat.items else max(0, good - heartbeat.errors)
