"""The jobs in a crawl's worker slots, and what became of each."""

from collections.abc import Collection
from dataclasses import dataclass

from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import Snapshot
from fleet.jobs.launch import PENDING_SECONDS
from fleet.jobs.status import JobStatus, status_of_listed, status_of_unlisted
from fleet.store.project.jobs import JobRecord

# At the default stall_after, this outlasts Scrapy's own DOWNLOAD_TIMEOUT of 180 s.
STALLS_BEFORE_REPLACING = 4


@dataclass(frozen=True)
class Slot:
    job: str
    host: str
    since: float
    record: JobRecord | None


def slots_of(crawl: Crawl, hosts: Collection[str]) -> list[Slot]:
    store = crawl.fleet.store
    by_host = store.slots.of(crawl.id, hosts)
    records = store.jobs.get(job for jobs in by_host.values() for job in jobs)
    return [
        Slot(job, host, since, records.get(job))
        for host, jobs in by_host.items()
        for job, since in jobs.items()
    ]


def status_of(slot: Slot, snapshot: Snapshot, watched: Collection[str]) -> JobStatus:
    """Only `crashed` and `lost` leave a vacancy. `watched` jobs were alive when last seen."""
    record, view = slot.record, snapshot.hosts.get(slot.host)
    if any(worker.job == slot.job for worker in snapshot.workers):
        return JobStatus("running")
    if record is None:
        return JobStatus("unknown")
    if record.stop == "withdrawn":
        return JobStatus("lost", "Scrapyd did not take the job.")
    if record.stop:
        return JobStatus("stopped")
    if listed := next((job for job in (view.jobs if view else ()) if job.id == slot.job), None):
        return status_of_listed(listed, record)
    status = status_of_unlisted(
        record,
        host_answered=view is not None and view.error is None,
        just_scheduled=snapshot.now - slot.since < PENDING_SECONDS,
    )
    # A cancel and a reboot send the same signal, but Scrapyd goes on listing what it cancelled.
    if status.state == "stopped" and slot.job in watched:
        return JobStatus("lost", "It was shut down with its host.")
    # Its last heartbeat is recent, but the snapshot waited in vain for another.
    return JobStatus("lost", "It died with its host.") if status.state == "running" else status
