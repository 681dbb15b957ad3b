"""Finding out whether hosts can run the project: from heartbeats, or else with a probe job."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import cycle

from fleet.operations import launch
from fleet.operations.doctor.evidence import Evidence, Trial
from fleet.operations.fanout import fan_out
from fleet.operations.orders import inputs_of, order_for
from fleet.scrapyd import HostError, ListedJob, Scrapyd
from fleet.store.project.releases import Release
from fleet.store.project.spiders import DesiredState

_POLL_SECONDS = 0.3


def find_stuck_jobs(evidence: Evidence) -> dict[str, list[ListedJob]]:
    """Every job is pending until Scrapyd's next poll, so only one that stays so is stuck."""
    fleet, views = evidence.fleet, evidence.survey.hosts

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
        for worker in evidence.survey.workers
        if worker.host and worker.heartbeat and worker.record and worker.record.beating
    }
    return {host.name: heard[host.name] for host in evidence.fleet.hosts if host.name in heard}


def probe_trials(evidence: Evidence) -> dict[str, Trial]:
    fleet, views, release = evidence.fleet, evidence.survey.hosts, evidence.release
    if release is None:
        return _import_trials(evidence)
    fit = [
        host
        for host in fleet.hosts
        if host.name not in evidence.stuck_jobs
        and not launch.why_unfit(fleet, fleet.apis[host.name], views[host.name], release.name)
    ]
    plans = fleet.store.spiders.desired_states()
    spiders, outdated = _spiders_to_probe(evidence, release, plans)
    hosts = [host for host in fit if host.name not in evidence.trials]
    if not hosts and evidence.spider in outdated:
        hosts = fit[:1]
    assigned = dict(zip((host.name for host in hosts), cycle(spiders), strict=False))

    def probe(api: Scrapyd) -> Trial:
        spider = assigned[api.host.name]
        plan = plans.get(spider, DesiredState())
        order = order_for(fleet.inventory, api.host, spider, release.name, plan)
        job = launch.schedule(fleet, api, replace(order, probe=True))
        if error := launch.await_start(fleet, api, spider, [job])[job]:
            with suppress(HostError):
                api.cancel(job)
            fleet.store.jobs.close(job)
        record = fleet.store.jobs.get([job]).get(job)
        return Trial(
            spider, record.heartbeat.versions if record and record.heartbeat else {}, error
        )

    return _as_trials(fan_out(fleet, hosts if spiders else [], probe, "Probing hosts"))


def _spiders_to_probe(
    evidence: Evidence, release: Release, plans: dict[str, DesiredState]
) -> tuple[list[str], list[str]]:
    """Those that may be probed, the most telling first, and those with no current profile."""
    inventory, workers = evidence.fleet.inventory, evidence.survey.workers
    profiles = evidence.fleet.store.spiders.infos()
    inputs = {
        name: inputs_of(inventory, name, release.name, plans.get(name, DesiredState()))
        for name in evidence.examined
        if name in release.spiders
    }
    # A probe saves the keys that it finds, which must not replace those of running workers.
    behind = {w.spider for w in workers if not w.spec or w.spec.inputs != inputs.get(w.spider)}
    spiders = [name for name in inputs if name not in behind]
    outdated = [s for s in spiders if s not in profiles or profiles[s].inputs != inputs[s]]
    in_use = {*plans, *inventory.spiders}
    spiders.sort(key=lambda name: (name not in outdated, name not in in_use))
    return spiders, outdated


def _import_trials(evidence: Evidence) -> dict[str, Trial]:
    """An egg that fleet did not build can't be probed, but Scrapyd imports it to list spiders."""
    fleet, views = evidence.fleet, evidence.survey.hosts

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
