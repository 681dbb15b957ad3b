"""Checks of the hosts, and of the workers on them."""

from fleet.crawls.warnings import way_to_move
from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings, problem_if

_MAKE_ROOM = "Stop a job (see `fleet jobs`), or raise max_proc in scrapyd.conf."


def unreachable_hosts(evidence: Evidence) -> Findings:
    for name, view in evidence.snapshot.hosts.items():
        if error := view.error:
            fix = error.next_step or "See Scrapyd's own output."
            yield Finding("problem", "host-unreachable", f"host {name}", error.cause, fix)


def release_drift(evidence: Evidence) -> Findings:
    fleet, release = evidence.fleet, evidence.snapshot.release
    views = {name: view for name, view in evidence.snapshot.hosts.items() if not view.error}
    newest = max((view.versions[-1] for view in views.values() if view.versions), default=None)
    for name, view in views.items():
        fix = "Run `fleet deploy`."
        if release:
            error = evidence.snapshot.why_unfit(fleet.apis[name].host, release.name)
            cause, fix = (error.cause, error.next_step) if error else (None, fix)
        elif not view.versions:
            cause = f"It does not have the project {fleet.inventory.project.name}."
        elif view.versions[-1] != newest and not evidence.snapshot.redis_error:
            cause = f"Its latest version is {view.versions[-1]}, and another host's is {newest}."
        else:
            cause = None
        if cause:
            yield Finding("problem", "release-drift", f"host {name}", cause, fix)


def deployed_without_fleet(evidence: Evidence) -> Findings:
    snapshot = evidence.snapshot
    deployed = any(view.versions for view in snapshot.hosts.values())
    if deployed and evidence.snapshot.release is None and not snapshot.redis_error:
        yield Finding(
            "warning",
            "no-release",
            "project",
            "Hosts have the project, but this Redis has no record that fleet deployed it.",
            "Run `fleet deploy`. Running jobs go on as they are.",
        )


def full_slots(evidence: Evidence) -> Findings:
    project = evidence.fleet.inventory.project.name
    for name, stuck in evidence.stuck_jobs.items():
        running = sum(job.state == "running" for job in evidence.snapshot.hosts[name].jobs)
        severity = problem_if(any(job.project == project for job in stuck))
        if running:
            cause = f"Its slots are full: {running} job(s) run, and {len(stuck)} wait for one."
            yield Finding(severity, "slots-full", f"host {name}", cause, _MAKE_ROOM)
        else:
            cause = f"{len(stuck)} job(s) stay pending, though none runs."
            fix = "Check poll_interval in scrapyd.conf, and Scrapyd's own output."
            yield Finding(severity, "slots-full", f"host {name}", cause, fix)
    for name, trial in evidence.trials.items():
        if trial.error and trial.error.summary == "slots full":
            cause = "Its slots are full, so a new worker would stay pending."
            yield Finding("warning", "slots-full", f"host {name}", cause, _MAKE_ROOM)


def silent_workers(evidence: Evidence) -> Findings:
    for worker in evidence.snapshot.workers_of(evidence.spider):
        record = worker.record
        is_silent = record and record.heartbeat and not (record.beating or record.ended)
        if worker.state == "running" and is_silent:
            yield Finding(
                "problem",
                "worker-redis",
                f"host {worker.host}",
                f"A worker of {worker.spider} runs, but its heartbeats have stopped. "
                "It has lost Redis, or is frozen.",
                f"See `fleet logs {worker.spider}`, and check the way from there to Redis.",
            )


def orphaned_workers(evidence: Evidence) -> Findings:
    for worker in evidence.snapshot.workers_of(evidence.spider):
        if worker.state == "orphaned":
            yield Finding(
                "warning",
                "orphan",
                f"host {worker.host}",
                f"A worker of {worker.spider} outlived its Scrapyd, which no longer lists it.",
                f"`fleet stop {worker.spider} --host {worker.host}` still ends it.",
            )


def older_workers(evidence: Evidence) -> Findings:
    release, snapshot = evidence.snapshot.release, evidence.snapshot
    if release is None:
        return
    for spider in evidence.examined:
        workers = [
            worker for worker in snapshot.lasting_workers(spider) if worker.host in snapshot.hosts
        ]
        if behind := [w for w in workers if w.release != release.name]:
            yield Finding(
                "warning",
                "older-code",
                f"spider {spider}",
                f"{len(behind)} worker(s) run other code than the current release.",
                f"Run {way_to_move(spider, workers, snapshot)}.",
            )
