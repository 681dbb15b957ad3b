"""What became of a job, going by Scrapyd, its record and the end of its log."""

import re
from dataclasses import dataclass
from typing import Literal

from fleet.scrapyd import ListedJob, explain_traceback
from fleet.store.crawl.drops import FATAL_CLOSE_REASONS
from fleet.store.project.jobs import Heartbeat, JobRecord

JobState = Literal[
    "pending", "running", "finished", "stopped", "crashed", "lost", "ended", "unknown"
]

_KILLED = "Its process died without notice, as after kill -9 or when memory runs out."
_CLOSED = re.compile(r"\] INFO: Spider closed \((.*)\)")
_RECORD = re.compile(r"^\d{4}-.*?\] ([A-Z]+): (.*(?:\n(?!\d{4}-).*)*)", re.MULTILINE)


@dataclass(frozen=True)
class JobStatus:
    """`ask_log` says that the job left no last heartbeat, so that its log may tell more."""

    state: JobState
    reason: str | None = None
    ask_log: bool = False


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
