"""Which workers are alive, and which of those are stuck."""

from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import Snapshot
from fleet.crawls.workers import Worker
from fleet.jobs.slots import STALLS_BEFORE_REPLACING
from fleet.supervisor.state import SupervisorState


def still_watched(snapshot: Snapshot, state: SupervisorState) -> list[str]:
    in_slots = {slot.job for slots in state.slots.values() for slot in slots}
    listed = {job.id for view in snapshot.hosts.values() for job in view.jobs}
    alive = {worker.job for worker in snapshot.workers}
    return sorted(in_slots & (alive | (set(state.memory.watched) - listed)))


def stuck_workers(crawl: Crawl, state: SupervisorState, stalls: int = 1) -> list[Worker]:
    """Those that have done nothing for `stalls` times stall_after, though they could have."""
    workers = [worker for worker in crawl.workers if worker.job not in state.cut_off]
    return [w for w in workers if _stuck_seconds(crawl, w) > crawl.config.stall_after * stalls]


def workers_to_replace(crawl: Crawl, state: SupervisorState) -> list[Worker]:
    """Each was seen stuck before: just after an outage of Redis, every worker looks stuck."""
    now, since = crawl.snapshot.now, state.memory.since
    return [
        worker
        for worker in stuck_workers(crawl, state, STALLS_BEFORE_REPLACING)
        if now - since.get(f"stuck:{worker.job}", now) >= crawl.config.stall_after
    ]


def _stuck_seconds(crawl: Crawl, worker: Worker) -> float:
    record, beat, counts = worker.record, worker.heartbeat, crawl.counts
    if not (record and beat and worker.spec) or worker.stopping or beat.waiting_for:
        return 0
    if not record.beating:
        return record.silent_seconds or 0
    if beat.phase == "starting":
        return crawl.snapshot.now - beat.started_at
    # Near a page limit, what is queued may be out of its reach.
    could_claim = (counts.queue or counts.seeds) and (
        counts.page_limit is None or counts.pages + counts.in_flight < counts.page_limit
    )
    return beat.quiet_seconds if beat.in_flight or could_claim else 0
