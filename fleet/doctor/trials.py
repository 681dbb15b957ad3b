"""Finding out whether hosts can run the project: from heartbeats, or else with a probe job."""

import time
from itertools import cycle

from fleet.crawls.probe import probe
from fleet.crawls.view import (
    CrawlView,
    view_of,
)
from fleet.doctor.evidence import Evidence, Trial
from fleet.fanout import fan_out
from fleet.jobs import launch
from fleet.scrapyd import HostError, ListedJob, Scrapyd

_POLL_SECONDS = 0.3


def find_stuck_jobs(evidence: Evidence) -> dict[str, list[ListedJob]]:
    """Every job is pending until Scrapyd's next poll, so only one that stays so is stuck."""
    fleet, views = evidence.fleet, evidence.snapshot.hosts

    def watch(api: Scrapyd) -> list[ListedJob]:
        pending = [job for job in views[api.host.name].jobs if job.state == "pending"]
        deadline = time.monotonic() + launch.PENDING_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            if not set(pending) <= set(api.jobs()):
                return []
        return pending

    waiting = [h for h in fleet.hosts if any(j.state == "pending" for j in views[h.name].jobs)]
    results = fan_out(fleet, waiting, watch, "Watching pending jobs")
    return {name: jobs for name, jobs in results.items() if isinstance(jobs, list) and jobs}


def heard_trials(evidence: Evidence) -> dict[str, Trial]:
    heard = {
        worker.host: Trial(versions=worker.heartbeat.versions)
        for worker in evidence.snapshot.workers
        if worker.host and worker.heartbeat and worker.beating
    }
    return {host.name: heard[host.name] for host in evidence.fleet.hosts if host.name in heard}


def probe_trials(evidence: Evidence) -> dict[str, Trial]:
    fleet, snapshot = evidence.fleet, evidence.snapshot
    if snapshot.release is None:
        return _import_trials(evidence)
    views = _crawls_to_probe(evidence)
    if not views:
        return {}
    fit = [host for host in views[0].fit_hosts if host.name not in evidence.stuck_jobs]
    hosts = [host for host in fit if host.name not in evidence.trials]
    if not hosts and evidence.spider and not views[0].has_current_info:
        hosts = fit[:1]
    assigned = dict(zip((host.name for host in hosts), cycle(views), strict=False))

    def probe_host(api: Scrapyd) -> Trial:
        view = assigned[api.host.name]
        job, error = probe(view, api.host)
        record = fleet.store.jobs.get([job]).get(job)
        versions = record.heartbeat.versions if record and record.heartbeat else {}
        return Trial(view.name, versions, error)

    return _as_trials(fan_out(fleet, hosts, probe_host, "Probing hosts"))


def _crawls_to_probe(evidence: Evidence) -> list[CrawlView]:
    """First those whose keys are not known, and those that are in use."""
    snapshot = evidence.snapshot
    in_use = {*snapshot.desired, *evidence.fleet.inventory.spiders}
    views = [
        view
        for view in (view_of(snapshot, name) for name in evidence.examined)
        # A probe saves the keys that it finds, which must not replace those of running workers.
        if view.is_deployed and all(w.spec and w.spec.inputs == view.inputs for w in view.workers)
    ]
    return sorted(views, key=lambda view: (view.has_current_info, view.name not in in_use))


def _import_trials(evidence: Evidence) -> dict[str, Trial]:
    """An egg that fleet did not build can't be probed, but Scrapyd imports it to list spiders."""
    fleet, views = evidence.fleet, evidence.snapshot.hosts

    def list_spiders(api: Scrapyd) -> Trial:
        api.spiders(views[api.host.name].versions[-1], api.host.timeout * 4)
        return Trial()

    hosts = [h for h in fleet.hosts if views[h.name].versions and h.name not in evidence.trials]
    return _as_trials(fan_out(fleet, hosts, list_spiders, "Importing the project on hosts"))


def _as_trials(results: dict[str, Trial | HostError]) -> dict[str, Trial]:
    return {
        host: Trial(error=result) if isinstance(result, HostError) else result
        for host, result in results.items()
    }
