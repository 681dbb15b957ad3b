"""A survey for commands that act on it: a worker counts only if it is certainly alive."""

import time
from collections.abc import Iterable
from dataclasses import replace

from fleet.inventory import Host
from fleet.operations.context import Fleet
from fleet.operations.survey import Survey, take_survey
from fleet.store.project.jobs import SILENT_AFTER_SECONDS, JobRecord


def roll_call(fleet: Fleet, hosts: Iterable[Host] | None = None) -> Survey:
    """A worker that died with its host looks like an orphan, until it misses its next beats."""
    survey = take_survey(fleet, hosts)
    if survey.redis_error:
        return survey
    unlisted = {w.job: w.record for w in survey.workers if not w.listed and w.record}
    silent = _fail_to_beat(fleet, unlisted)
    survey = replace(survey, workers=[w for w in survey.workers if w.job not in silent])
    for record in gone_jobs(survey):
        fleet.store.jobs.close(record.id)
    return survey


def gone_jobs(survey: Survey) -> list[JobRecord]:
    """Open jobs that have ended without saying so."""
    alive = {worker.job for worker in survey.workers}
    finished = {
        job.id for view in survey.hosts.values() for job in view.jobs if job.state == "finished"
    }
    return [
        record
        for record in survey.records.values()
        if record.id not in alive and (record.id in finished or record.heartbeat)
    ]


def _fail_to_beat(fleet: Fleet, records: dict[str, JobRecord]) -> set[str]:
    waiting, silent = dict(records), set()
    deadline = time.monotonic() + SILENT_AFTER_SECONDS
    while waiting and time.monotonic() < deadline:
        time.sleep(0.1)
        for job, latest in fleet.store.jobs.get(waiting).items():
            if not latest.beating:
                silent.add(job)
            if not latest.beating or latest.seen_at != waiting[job].seen_at:
                del waiting[job]
    return silent | set(waiting)
