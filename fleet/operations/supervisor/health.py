"""How each worker is doing, or how it ended."""

from fleet.operations.job_fate import Fate, fate_of_listed, fate_of_unlisted
from fleet.operations.launch import PENDING_SECONDS
from fleet.operations.supervisor.scene import CrawlScene, Scene, Seat
from fleet.operations.survey import Worker

# At the default stall_after, this outlasts Scrapy's own DOWNLOAD_TIMEOUT of 180 s.
STALLS_BEFORE_REPLACING = 4


def fate_of(scene: Scene, host: str, seat: Seat) -> Fate:
    """Only `crashed` and `lost` leave a vacancy."""
    record, view = seat.record, scene.survey.hosts.get(host)
    if any(worker.job == seat.job for worker in scene.survey.workers):
        return Fate("running")
    if record is None:
        return Fate("unknown")
    if record.stop == "withdrawn":
        return Fate("lost", "Scrapyd did not take the job.")
    if record.stop:
        return Fate("stopped")
    if listed := next((job for job in (view.jobs if view else ()) if job.id == seat.job), None):
        return fate_of_listed(listed, record)
    fate = fate_of_unlisted(
        record,
        host_answered=view is not None and view.error is None,
        just_placed=scene.now - seat.since < PENDING_SECONDS,
    )
    # A cancel and a reboot send the same signal, but Scrapyd goes on listing what it cancelled.
    if fate.state == "stopped" and seat.job in scene.memory.watched:
        return Fate("lost", "It was shut down with its host.")
    # The roll call found it silent, though its last beat is recent.
    return Fate("lost", "It died with its host.") if fate.state == "running" else fate


def still_watched(scene: Scene) -> list[str]:
    seated = {s.job for c in scene.crawls.values() for seats in c.seats.values() for s in seats}
    listed = {job.id for view in scene.survey.hosts.values() for job in view.jobs}
    alive = {worker.job for worker in scene.survey.workers}
    return sorted(seated & (alive | (set(scene.memory.watched) - listed)))


def stuck_seconds(scene: Scene, crawl: CrawlScene, worker: Worker) -> float:
    """For how long it has done nothing, though it could have."""
    record, heartbeat, counts = worker.record, worker.heartbeat, crawl.counts
    if not (record and heartbeat and worker.spec) or worker.stopping:
        return 0
    if heartbeat.waiting_for or worker.job in scene.cut_off:
        return 0
    if not record.beating:
        return record.silent_seconds or 0
    if heartbeat.phase == "starting":
        return scene.now - heartbeat.started_at
    # Near a page limit, what is queued may be out of its reach.
    could_claim = (counts.queue or counts.seeds) and (
        counts.page_limit is None or counts.pages + counts.in_flight < counts.page_limit
    )
    return heartbeat.quiet_seconds if heartbeat.in_flight or could_claim else 0


def stuck_workers(scene: Scene, crawl: CrawlScene) -> list[Worker]:
    stall_after = scene.inventory.spider(crawl.spider).stall_after
    workers = scene.survey.workers_of(crawl.spider)
    return [worker for worker in workers if stuck_seconds(scene, crawl, worker) > stall_after]


def hopeless_workers(scene: Scene, crawl: CrawlScene) -> list[Worker]:
    """Seen stuck more than once: just after an outage of Redis, every worker looks so."""
    stall_after = scene.inventory.spider(crawl.spider).stall_after
    return [
        worker
        for worker in stuck_workers(scene, crawl)
        if stuck_seconds(scene, crawl, worker) > stall_after * STALLS_BEFORE_REPLACING
        and scene.now - scene.memory.since.get(f"stuck:{worker.job}", scene.now) >= stall_after
    ]
