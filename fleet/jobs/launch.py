"""Scheduling jobs on one host, and finding out what became of them."""

import re
import time
from collections.abc import Collection
from contextlib import suppress

from fleet.context import Context
from fleet.names import new_job_id, release_of
from fleet.redis_access import WIDEN_THE_ACL
from fleet.scrapyd import HostError, ListedJob, NoAnswerError, Scrapyd, explain_traceback
from fleet.store.project.jobs import Heartbeat, JobRecord, JobSpec

# Scrapyd starts pending jobs at its next poll, 5 s later at most by default.
PENDING_SECONDS = 8
STARTING_SECONDS = 90
_POLL_SECONDS = 0.15
# A spider that fails in its first start request has closed by then.
_STEADY_SECONDS = 0.6
# Scrapy closes a spider that it failed to open before it raises the error.
_CLOSING_SECONDS = 3


class WorkerDiedError(HostError):
    """`reported` says that the project's code failed, so another host would fare no better."""

    def __init__(self, job: str, cause: str, next_step: str, *, reported: bool) -> None:
        super().__init__("died", f"Job {job} died at start-up: {cause}", next_step)
        self.reported = reported


def record_job(fleet: Context, spec: JobSpec) -> str:
    """A new job, in its slot. Returns its id."""
    job = new_job_id(spec.version, probe=spec.probe, run=spec.run_id)
    if not spec.probe:
        fleet.store.slots.take(spec.crawl, spec.host, job, fleet.store.now())
    fleet.store.jobs.create(job, spec)
    return job


def schedule(fleet: Context, api: Scrapyd, spec: JobSpec) -> str:
    job = record_job(fleet, spec)
    try:
        api.schedule(spec.spider, spec.version, job)
    except HostError as error:
        with suppress(HostError):
            if isinstance(error, NoAnswerError) and any(j.id == job for j in api.jobs()):
                return job
        # It may start after all, when a later `start` has already replaced it.
        fleet.store.jobs.mark_stop(job, "withdrawn")
        raise
    return job


def await_start(
    fleet: Context, api: Scrapyd, spider: str, jobs: Collection[str]
) -> dict[str, HostError | None]:
    """Wait until each job is alive, or has done its work. Gives the reason for any that isn't."""
    moved_at, pending = time.monotonic(), None
    running_since: dict[str, float] = {}
    closing_since: dict[str, float] = {}
    errors: dict[str, HostError | None] = {}
    while waiting := [job for job in jobs if job not in errors]:
        time.sleep(_POLL_SECONDS)
        # Scrapyd first: a job that it lists as finished has then sent its last heartbeat.
        listed = api.jobs()
        states = {job.id: job.state for job in listed}
        records = fleet.store.jobs.get(waiting)
        now = time.monotonic()
        # Scrapyd 1.4 starts only one job at each poll.
        if pending != (pending := sum(job.state == "pending" for job in listed)):
            moved_at = now
        for job in waiting:
            state, record = states.get(job), records.get(job)
            heartbeat = record.heartbeat if record else None
            if heartbeat and (heartbeat.error or heartbeat.close_reason):
                is_overdue = now - closing_since.setdefault(job, now) > _CLOSING_SECONDS
                if ended_well(heartbeat):
                    errors[job] = None
                elif heartbeat.error or heartbeat.phase == "ended" or is_overdue:
                    errors[job] = _death(fleet, api, spider, job, record)
            elif state == "finished":
                errors[job] = _death(fleet, api, spider, job, record)
            elif heartbeat and heartbeat.phase == "running":
                if now - running_since.setdefault(job, now) > _STEADY_SECONDS:
                    errors[job] = None
            elif not heartbeat and state == "running" and not release_of(job):
                errors[job] = None  # fleet did not deploy it, so it will never report.
            elif problem := _overdue(job, state, listed, now - moved_at):
                errors[job] = problem
    return errors


def ended_well(heartbeat: Heartbeat) -> bool:
    """A small crawl can be over before its workers are seen running."""
    if heartbeat.error or heartbeat.close_reason == "shutdown":
        return False
    is_at_limit = heartbeat.leases and (heartbeat.close_reason or "").startswith("closespider_")
    if heartbeat.close_reason == "probed" or heartbeat.pages > 0 or is_at_limit:
        return True
    return heartbeat.close_reason in ("finished", "page_limit") and not heartbeat.errors


def _overdue(
    job: str, state: str | None, listed: list[ListedJob], waited: float
) -> HostError | None:
    running = [other.id for other in listed if other.state == "running"]
    if state == "pending" and running and waited > PENDING_SECONDS:
        return HostError(
            "slots full",
            f"Job {job} is stuck pending: the host's slots are full, with {len(running)} running.",
            "It starts when one ends. To make room, stop a job or raise Scrapyd's max_proc.",
        )
    if state is None and waited > PENDING_SECONDS:
        return HostError("vanished", f"Scrapyd no longer lists job {job}.", "Start it again.")
    if waited > STARTING_SECONDS:
        return HostError(
            "not started",
            f"Job {job} is {state}, but has not opened its spider after {STARTING_SECONDS} s.",
            "Check its log, and Scrapyd's poll_interval.",
        )
    return None


def _death(
    fleet: Context, api: Scrapyd, spider: str, job: str, record: JobRecord | None
) -> WorkerDiedError:
    heartbeat = record.heartbeat if record else None
    if heartbeat and heartbeat.error:
        cause, next_step = explain_traceback(heartbeat.error)
        if "NoPermissionError" in cause:
            cause, next_step = f"This host cannot use Redis: {cause}", WIDEN_THE_ACL
        next_step = next_step or "Correct the spider, its arguments or its settings."
        return WorkerDiedError(job, fleet.inventory.redact(cause), next_step, reported=True)
    if record and record.stop:
        return WorkerDiedError(job, "it was stopped.", "Start it again.", reported=False)
    log = fleet.inventory.redact(api.log_tail(spider, job) or "")
    if logged := re.findall(r"\] (?:CRITICAL|ERROR): (.*(?:\n(?!\d{4}-).*)*)", log):
        cause, next_step = explain_traceback(logged[-1])
        if "cannot use Redis" in cause:
            next_step = "Check Redis's bind address and firewall, or set [redis] worker_url."
        return WorkerDiedError(job, cause, next_step, reported=False)
    if heartbeat and heartbeat.close_reason:
        cause = f"the spider closed at once ({fleet.inventory.redact(heartbeat.close_reason)})."
        return WorkerDiedError(job, cause, "See its log.", reported=True)
    return WorkerDiedError(
        job, "it left no reason.", "Scrapyd's own output has any traceback.", reported=False
    )
