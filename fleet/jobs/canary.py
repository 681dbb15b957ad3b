"""Watching new workers for long enough to tell whether they work."""

import time
from collections.abc import Collection

from fleet.crawls.crawl import Crawl
from fleet.crawls.fields import examples, regressions
from fleet.jobs.ids import short_id
from fleet.jobs.launch import ended_well
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.crawl.coverage import Coverage
from fleet.store.project.jobs import Heartbeat

# Two heartbeats, and enough pages that a few dead links in a row are not taken for bad code.
MIN_SECONDS = 2
ENOUGH_PAGES = 10
# The first items may all be of one kind, such as those of listing pages.
ENOUGH_ITEMS = 30
_POLL_SECONDS = 0.25


def watch_new_workers(
    crawl: Crawl, api: Scrapyd, jobs: Collection[str], seconds: float, old: Coverage
) -> HostError | None:
    """Returns what is wrong with them, if anything: within `seconds`, or as soon as it is clear.

    `old` is the coverage of the workers that they replace.
    """
    began, expected = time.monotonic(), crawl.config.expect.filled
    while True:
        time.sleep(_POLL_SECONDS)
        finished = {job.id for job in api.jobs() if job.state == "finished"}
        heartbeats = {
            job: r.heartbeat for job, r in crawl.fleet.store.jobs.get(jobs).items() if r.heartbeat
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
        new = crawl.records.coverage.of_workers(jobs if expected else ())
        has_sample = new.items >= ENOUGH_ITEMS
        has_seen_enough = succeeded >= ENOUGH_PAGES and (has_sample or not expected)
        is_over = watched >= seconds or (
            watched >= MIN_SECONDS and (has_seen_enough or not crawl.records.measure().remaining)
        )
        raised = failed and any(heartbeat.errors for heartbeat in heartbeats.values())
        if not succeeded and (failed >= ENOUGH_PAGES or (is_over and raised)):
            cause = f"The new workers only fail: {failed} failure(s), and no page succeeded."
            worst = max(heartbeats, key=lambda job: heartbeats[job].errors)
            next_step = f"See `fleet logs --errors --job {short_id(worst)}`."
            return HostError("only fails", cause, next_step)
        if (is_over or has_sample) and (found := regressions(old, new, expected)):
            cause = " ".join(shortfall.describe("the new workers' latest") for shortfall in found)
            next_step = f"Those items are stored. Correct the spider.{examples(crawl, found[0])}"
            return HostError("empty fields", cause, next_step)
        if is_over:
            return None


def has_succeeded(heartbeat: Heartbeat | None) -> bool:
    return heartbeat is not None and _succeeded(heartbeat) > 0


def _succeeded(heartbeat: Heartbeat) -> int:
    if heartbeat.leases:
        return heartbeat.succeeded
    return (
        0
        if heartbeat.errors and not heartbeat.items
        else max(0, heartbeat.pages_ok - heartbeat.errors)
    )
