"""Deciding which hosts lack a release or workers, and whether to try now or to back off."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import Snapshot
from fleet.inventory import Host
from fleet.jobs.reconciler import Change, plan_change
from fleet.jobs.slots import Slot, status_of
from fleet.store.project.slots import Backoff
from fleet.supervisor.health import workers_to_replace
from fleet.supervisor.state import UPLOADS, SupervisorState

MAX_BACKOFF_SECONDS = 300
# A crash that comes after this much good work is a new one, and not part of a loop.
STEADY_SECONDS = 300


@dataclass(frozen=True)
class Repair:
    """Upload the release if `uploads`, and otherwise apply the change. `tried` counts attempts."""

    spider: str
    change: Change
    release: str
    reason: str
    when: Literal["now", "later", "never"]
    tried: Backoff
    uploads: bool

    @property
    def host(self) -> Host:
        return self.change.host


def repairs_for(snapshot: Snapshot, state: SupervisorState) -> list[Repair]:
    repairs = [r for crawl in snapshot.crawls.values() for r in _for_crawl(crawl, state)]
    uploading = {repair.host.name for repair in repairs if repair.uploads}
    returned = _for_returned_hosts(snapshot, state)
    return repairs + [repair for repair in returned if repair.host.name not in uploading]


def _for_crawl(crawl: Crawl, state: SupervisorState) -> Iterator[Repair]:
    snapshot, release = crawl.snapshot, _release_for(crawl, state)
    is_over = crawl.counts.closes_when_done and crawl.state_in_redis() == "done"
    if release is None or is_over or crawl.counts.at_limit:
        return
    watched = state.memory.watched
    statuses = {slot.job: status_of(slot, snapshot, watched) for slot in state.slots[crawl.name]}
    has_wound_down = not crawl.workers and any(s.state == "finished" for s in statuses.values())
    if has_wound_down and not crawl.has_work:
        return
    stuck = {worker.job for worker in workers_to_replace(crawl, state)}

    for name, host in snapshot.answering.items():
        slots = [slot for slot in state.slots[crawl.name] if slot.host == name]
        crashed = [slot for slot in slots if statuses[slot.job].state in ("crashed", "lost")]
        if name not in crawl.desired.started_hosts or (has_wound_down and not crashed):
            continue
        failed = crashed + [slot for slot in slots if slot.job in stuck]
        change = plan_change(
            crawl,
            host,
            release=release,
            replacing=[slot.job for slot in failed],
            occupied=[slot.job for slot in slots],
        )
        if not change.start:
            continue
        reason = "It has fewer workers than were asked for."
        if failed:
            last = failed[-1].job
            reason = f"Job {last}: {'It has stalled.' if last in stuck else statuses[last].reason}"
        tried = _tried(state.backoffs[crawl.name].get(name), release, failed)
        uploads = not snapshot.has_release(host, release)
        yield Repair(crawl.name, change, release, reason, _when(snapshot, tried), tried, uploads)


def _for_returned_hosts(snapshot: Snapshot, state: SupervisorState) -> Iterator[Repair]:
    """Any other host that lacks the release was left out on purpose, with --host or undeploy."""
    if snapshot.release is None:
        return
    release, reason = snapshot.release.name, "It lacks the current release."
    for name, host in snapshot.answering.items():
        if name in state.memory.away and not snapshot.has_release(host, release):
            tried = _tried(state.backoffs[UPLOADS].get(name), release, [])
            when = _when(snapshot, tried)
            yield Repair(UPLOADS, Change(host), release, reason, when, tried, uploads=True)


def _release_for(crawl: Crawl, state: SupervisorState) -> str | None:
    current, rejection = crawl.snapshot.release, state.rejections.get(crawl.name)
    if current and rejection and rejection.release == current.name:
        return rejection.before
    return crawl.release if crawl.is_deployed else None


def _tried(backoff: Backoff | None, release: str, failed: list[Slot]) -> Backoff:
    if backoff and backoff.release == release:
        worked_until = max((_worked_until(slot) for slot in failed), default=0)
        if worked_until - backoff.last_at < STEADY_SECONDS:
            return backoff
    return Backoff(release, 0, 0)


def _worked_until(slot: Slot) -> float:
    record = slot.record
    if not (record and record.heartbeat and record.seen_at) or record.heartbeat.phase == "starting":
        return 0
    return record.seen_at - record.heartbeat.quiet_seconds


def _when(snapshot: Snapshot, tried: Backoff) -> Literal["now", "later", "never"]:
    limits = snapshot.fleet.inventory.supervisor
    if tried.attempts >= limits.max_restarts:
        return "never"
    longest = max(MAX_BACKOFF_SECONDS, limits.backoff)
    pause = min(limits.backoff * 2 ** (tried.attempts - 1), longest)
    return "later" if tried.attempts and snapshot.now < tried.last_at + pause else "now"
