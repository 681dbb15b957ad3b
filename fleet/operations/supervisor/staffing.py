"""Deciding which hosts are owed a release or workers, and whether to try now."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fleet.inventory import Host
from fleet.operations.supervisor.health import fate_of, hopeless_workers
from fleet.operations.supervisor.scene import UPLOADS, CrawlScene, Scene, Seat
from fleet.operations.survey import Worker
from fleet.store.project.slots import Backoff

MAX_BACKOFF_SECONDS = 300
# Trouble that comes after this much good work is a new trouble, not part of a loop.
STEADY_SECONDS = 300


@dataclass(frozen=True)
class Repair:
    """Upload the release if `uploads`, and otherwise end `stalled` and start `count` workers.

    `tried` is the attempts so far in this run of trouble.
    """

    spider: str
    host: Host
    release: str
    reason: str
    when: Literal["now", "later", "never"]
    tried: Backoff
    uploads: bool
    count: int = 0
    crashed: tuple[str, ...] = ()
    stalled: tuple[Worker, ...] = ()


def repairs_for(scene: Scene) -> list[Repair]:
    repairs = [repair for crawl in scene.crawls.values() for repair in _for_crawl(scene, crawl)]
    uploading = {repair.host.name for repair in repairs if repair.uploads}
    return repairs + [r for r in _for_returned_hosts(scene) if r.host.name not in uploading]


def _for_crawl(scene: Scene, crawl: CrawlScene) -> Iterator[Repair]:
    release = _release_for(scene, crawl)
    if release is None or crawl.counts.at_page_limit:
        return
    fates = {
        seat.job: fate_of(scene, host, seat)
        for host, seats in crawl.seats.items()
        for seat in seats
    }
    some_finished = any(fate.state == "finished" for fate in fates.values())
    if scene.state_of(crawl) == "done" and crawl.closes_when_done:
        return
    workers, hopeless = scene.survey.workers_of(crawl.spider), hopeless_workers(scene, crawl)
    has_wound_down = some_finished and not workers
    if has_wound_down and not crawl.has_work:
        return

    for host in scene.answering:
        if host.name not in crawl.plan.started_hosts:
            continue
        seats = crawl.seats.get(host.name, [])
        crashed = [seat for seat in seats if fates[seat.job].state in ("crashed", "lost")]
        stalled = [seat for seat in seats if any(w.job == seat.job for w in hopeless)]
        taken = {w.job for w in workers if w.host == host.name and not w.stopping}
        taken |= {seat.job for seat in seats}
        taken -= {seat.job for seat in crashed + stalled}
        count = crawl.plan.workers.get(host.name, host.workers) - len(taken)
        if count <= 0 or (has_wound_down and not crashed):
            continue
        reason = "It has fewer workers than were asked for."
        if crashed or stalled:
            last = (crashed + stalled)[-1].job
            reason = f"Job {last}: {fates[last].reason if crashed else 'It has stalled.'}"
        tried = _tried(crawl.backoffs.get(host.name), release, crashed + stalled)
        yield Repair(
            spider=crawl.spider,
            host=host,
            release=release,
            reason=reason,
            when=_when(scene, tried),
            tried=tried,
            uploads=not scene.has_release(host, release),
            count=count,
            crashed=tuple(seat.job for seat in crashed),
            stalled=tuple(w for w in hopeless if any(w.job == seat.job for seat in stalled)),
        )


def _for_returned_hosts(scene: Scene) -> Iterator[Repair]:
    """Any other host that lacks the release was left out on purpose, with --host or undeploy."""
    if scene.release is None:
        return
    release = scene.release.name
    for host in scene.answering:
        if host.name in scene.memory.away and not scene.has_release(host, release):
            tried = _tried(scene.upload_backoffs.get(host.name), release, [])
            reason = "It lacks the current release."
            yield Repair(UPLOADS, host, release, reason, _when(scene, tried), tried, uploads=True)


def _release_for(scene: Scene, crawl: CrawlScene) -> str | None:
    current = scene.release
    if current and crawl.rejection and crawl.rejection.release == current.name:
        return crawl.rejection.before
    return current.name if current and crawl.spider in current.spiders else None


def _tried(backoff: Backoff | None, release: str, failed: list[Seat]) -> Backoff:
    if backoff and backoff.release == release:
        worked_until = max((_worked_until(seat) for seat in failed), default=0)
        if worked_until - backoff.last_at < STEADY_SECONDS:
            return backoff
    return Backoff(release, 0, 0)


def _worked_until(seat: Seat) -> float:
    record = seat.record
    if not (record and record.heartbeat and record.seen_at) or record.heartbeat.phase == "starting":
        return 0
    return record.seen_at - record.heartbeat.quiet_seconds


def _when(scene: Scene, tried: Backoff) -> Literal["now", "later", "never"]:
    limits = scene.inventory.supervisor
    if tried.attempts >= limits.max_restarts:
        return "never"
    longest = max(MAX_BACKOFF_SECONDS, limits.backoff)
    pause = min(limits.backoff * 2 ** (tried.attempts - 1), longest)
    return "later" if tried.attempts and scene.now < tried.last_at + pause else "now"
