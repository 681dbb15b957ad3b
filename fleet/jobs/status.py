"""What became of a job, going by Scrapyd, its record and the end of its log."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from fleet.jobs.launch import PENDING_SECONDS
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.workers import HostView
from fleet.scrapyd import ListedJob, explain_traceback
from fleet.store.crawl.failures import FATAL_CLOSE_REASONS
from fleet.store.project.jobs import Heartbeat, JobRecord

JobState = Literal[
    "pending", "running", "finished", "stopped", "crashed", "lost", "ended", "unknown"
]

# A job stays listed for as long as a process that it started, such as a browser.
_EXIT_SECONDS = 3
_KILLED = "Its process died without notice, as after kill -9 or when memory runs out."
_CLOSED = re.compile(r"\] INFO: Spider closed \((.*)\)")
_RECORD = re.compile(r"^\d{4}-.*?\] ([A-Z]+): (.*(?:\n(?!\d{4}-).*)*)", re.MULTILINE)


@dataclass(frozen=True)
class JobStatus:
    """`ask_log` says that the job left no last heartbeat, so that its log may tell more."""

    state: JobState
    reason: str | None = None
    ask_log: bool = False


@dataclass(frozen=True)
class Slot:
    """A job in one of a crawl's worker slots, which it keeps until another replaces it.

    It `is_forgotten` if it was told to stop, though not by fleet, and Scrapyd no longer lists it.
    """

    job: str
    host: str
    since: float
    record: JobRecord | None
    status: JobStatus
    is_forgotten: bool = False

    @classmethod
    def of(
        cls, snapshot: Snapshot, job: str, host: str, since: float, record: JobRecord | None
    ) -> "Slot":
        listed = _listed(snapshot, host, job)
        has_exited = record and record.ended and (record.silent_seconds or 0) > _EXIT_SECONDS
        if since >= snapshot.began:
            status = JobStatus("pending")
        elif not has_exited and job in snapshot.workers_by_job:
            status = JobStatus("running")
        elif record is None:
            status = JobStatus("unknown")
        elif record.stop == "withdrawn":
            status = JobStatus("lost", "Scrapyd did not take the job.")
        elif record.stop:
            status = JobStatus("stopped")
        elif listed and not has_exited:
            status = status_of_listed(listed, record)
        else:
            is_new, answered = snapshot.now - since < PENDING_SECONDS, host in snapshot.answering
            status = status_of_unlisted(record, host_answered=answered, just_scheduled=is_new)
            if status.state == "running":  # The snapshot waited in vain for its next heartbeat.
                status = JobStatus("lost", "It died with its host.")
            return cls(job, host, since, record, status, status.state == "stopped" and not listed)
        return cls(job, host, since, record, status)

    @property
    def is_live(self) -> bool:
        return self.status.state in ("pending", "running", "unknown")

    @property
    def has_died(self) -> bool:
        """Only then does it leave a vacancy."""
        return self.status.state in ("crashed", "lost")

    @property
    def never_began(self) -> bool:
        """Its host refused it or went down first, or whoever was scheduling it died."""
        if (record := self.record) is None:
            return False
        return record.stop == "withdrawn" or (self.status.state == "lost" and not record.heartbeat)

    @property
    def heartbeat(self) -> Heartbeat | None:
        return self.record.heartbeat if self.record else None

    @property
    def pages(self) -> int:
        return self.heartbeat.pages if self.heartbeat else 0

    def last_alive(self, snapshot: Snapshot) -> float | None:
        """Only Scrapyd knows how long a job hung without heartbeats before it died."""
        if (record := self.record) is None:  # It has expired.
            return self.since
        job, beat = _listed(snapshot, self.host, self.job), record.heartbeat
        if job and job.start_time and job.end_time and beat and not record.ended:
            died_at = beat.started_at + (job.end_time - job.start_time).total_seconds()
            return max(record.seen_at or 0, min(died_at, snapshot.now))
        return record.seen_at


def _listed(snapshot: Snapshot, host: str, job: str) -> ListedJob | None:
    return next((j for j in snapshot.hosts.get(host, HostView()).jobs if j.id == job), None)


def slots_of(snapshot: Snapshot, crawl: str, hosts: Collection[str]) -> list[Slot]:
    store = snapshot.fleet.store
    by_host = store.slots.of(crawl, hosts) if hosts else {}
    taken = [(job, host, since) for host, jobs in by_host.items() for job, since in jobs.items()]
    workers = (snapshot.workers_by_job.get(job) for job, _, _ in taken)
    records = {worker.job: worker.record for worker in workers if worker and worker.record}
    # A job may have sent its last heartbeat after the snapshot read its record.
    if others := [job for job, _, _ in taken if job not in records]:
        records |= store.jobs.get(others)
    return [Slot.of(snapshot, job, host, since, records.get(job)) for job, host, since in taken]


def describe_deaths(slots: Sequence[Slot]) -> str:
    last, count = max(slots, key=lambda slot: slot.since), len(slots)
    if count == 1:
        fate = "was lost" if last.status.state == "lost" else "crashed"
        return f"Its worker on {last.host} {fate}. {last.status.reason or ''}".rstrip()
    who = "Both workers" if count == 2 else f"All {count:,} workers"
    fate = "were lost" if all(slot.status.state == "lost" for slot in slots) else "crashed"
    return f"{who} {fate}, one of them on {last.host}. {last.status.reason or ''}".rstrip()


def status_of_listed(job: ListedJob, record: JobRecord | None) -> JobStatus:
    heartbeat, stop = (record.heartbeat, record.stop) if record else (None, None)
    if job.state != "finished":
        return JobStatus(job.state, "It was asked to stop." if stop else None)
    if heartbeat and (told := _as_reported(heartbeat, stop)):
        return told
    # `stop` also withdraws jobs that had already died without a heartbeat.
    if stop and (heartbeat or stop != "withdrawn"):
        return JobStatus("stopped", "killed" if stop == "kill" else None, ask_log=heartbeat is None)
    if heartbeat:
        return JobStatus("crashed", _KILLED, ask_log=True)
    if record and record.spec:
        reason = "It died before it could report. Scrapyd's own output has any traceback."
        return JobStatus("crashed", reason, ask_log=True)
    return JobStatus("ended", ask_log=True)


def status_of_unlisted(
    record: JobRecord, *, host_answered: bool, just_scheduled: bool
) -> JobStatus:
    heartbeat, stop = record.heartbeat, record.stop
    if record.beating:
        orphaned = "It outlived a restart of Scrapyd, which no longer lists it."
        return JobStatus("running", orphaned if host_answered else None)
    if heartbeat and (told := _as_reported(heartbeat, stop)):
        return told
    if stop and not heartbeat:
        return JobStatus("stopped", "never started")
    if stop:
        return JobStatus("stopped", "killed" if stop == "kill" else None)
    if heartbeat:
        host = "Scrapyd has forgotten it" if host_answered else "its host can't be asked"
        return JobStatus("lost", f"Its heartbeat stopped, and {host}.")
    if not host_answered:
        return JobStatus("unknown", "It has not reported, and its host can't be asked.")
    if just_scheduled:
        return JobStatus("pending")
    return JobStatus("lost", "It never reported, and Scrapyd does not list it.")


def status_in_log(tail: str, so_far: JobStatus) -> JobStatus:
    if so_far.state == "stopped":
        return so_far
    if closed := _CLOSED.findall(tail):
        return _closed_for(closed[-1])
    records = _RECORD.findall(tail)
    if any("forcing unclean shutdown" in message for _, message in records):
        return JobStatus("stopped", "killed")
    if records and records[-1][0] == "CRITICAL":
        return JobStatus("crashed", " ".join(explain_traceback(records[-1][1])).strip())
    # A log that has INFO lines would have one for a clean close.
    if so_far.state == "ended" and any(level == "INFO" for level, _ in records):
        return JobStatus("crashed", _KILLED)
    return so_far


def figures_in_log(tail: str) -> tuple[int, int] | None:
    """Pages and items, from the statistics that Scrapy logs as it closes. It omits zeros."""
    _, found, stats = tail.rpartition("Dumping Scrapy stats:")
    if not found:
        return None
    counts = dict(re.findall(r"'(\w+_count)': (\d+)", stats))
    return int(counts.get("response_received_count", 0)), int(counts.get("item_scraped_count", 0))


def _as_reported(heartbeat: Heartbeat, stop: str | None) -> JobStatus | None:
    if heartbeat.error:
        return JobStatus("crashed", " ".join(explain_traceback(heartbeat.error)).strip())
    if heartbeat.phase != "ended":
        return None
    if heartbeat.close_reason == "finished" and not heartbeat.leases and _all_raised(heartbeat):
        return JobStatus("finished", "No page succeeded.")
    if heartbeat.close_reason:
        return _closed_for(heartbeat.close_reason)
    if stop:
        return JobStatus("stopped")
    return JobStatus("crashed", "It exited without closing its spider.", ask_log=True)


def _all_raised(heartbeat: Heartbeat) -> bool:
    return 0 < heartbeat.failed >= heartbeat.pages_ok


def _closed_for(reason: str) -> JobStatus:
    if reason == "shutdown":
        return JobStatus("stopped")
    if reason in FATAL_CLOSE_REASONS:
        return JobStatus("crashed", f"Scrapy closed the spider: {reason}.")
    return JobStatus("finished", None if reason == "finished" else reason)
