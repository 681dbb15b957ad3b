"""Bringing a host's workers to the desired state. `start`, `restart` and the supervisor all do so.

`plan_change` decides and `apply_change` acts. `reconcile` does both on every chosen host.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from fleet.crawls.crawl import Crawl
from fleet.crawls.workers import Worker
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.jobs.launch import await_start, schedule
from fleet.jobs.stopping import STOP_SECONDS, JobEnd, Stopper
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.project.jobs import JobSpec


@dataclass(frozen=True)
class Change:
    """What one host needs. `vacated` are the jobs, alive or not, that give up their slots."""

    host: Host
    keep: Sequence[Worker] = ()
    stop: Sequence[Worker] = ()
    start: Sequence[JobSpec] = ()
    vacated: Collection[str] = ()


@dataclass(frozen=True)
class HostStart:
    name: str
    wanted: int
    workers: int | None
    started: int = 0
    stopped: int = 0
    error: HostError | None = None


def plan_change(
    crawl: Crawl,
    host: Host,
    *,
    wanted: int | None = None,
    release: str | None = None,
    replacing: Collection[str] = (),
    occupied: Collection[str] = (),
) -> Change:
    """Jobs in `replacing` make way for new ones. Those in `occupied` fill a slot even if ended."""
    wanted = crawl.wanted_on(host) if wanted is None else wanted
    release, here = release or crawl.release, crawl.workers_on(host)
    staying = [worker for worker in here if not worker.stopping and worker.job not in replacing]
    staying.sort(key=lambda w: (not w.foreign, w.state != "running", w.release != release))
    keep = staying[:wanted]
    # A job that fleet did not deploy may wipe the queue as it closes, so only `stop` ends one.
    surplus = [worker for worker in staying[wanted:] if not worker.foreign]
    filled = {*(worker.job for worker in keep), *occupied} - set(replacing)
    return Change(
        host,
        keep,
        stop=[worker for worker in here if worker.job in replacing] + surplus,
        start=[crawl.spec_for(host, release)] * (wanted - len(filled)),
        vacated=[*replacing, *(worker.job for worker in surplus)],
    )


def apply_change(crawl: Crawl, change: Change, stopper: Stopper) -> tuple[list[JobEnd], list[str]]:
    """Returns how the stopped jobs ended, and the ids of the new ones, which may not run yet."""
    fleet, host = crawl.fleet, change.host.name
    # First, so that dying halfway leaves a vacancy, and never a job that looks stopped on purpose.
    fleet.store.slots.leave(crawl.id, host, change.vacated)
    ends = stopper.on_host(fleet.apis[host], change.stop)
    # Only these: on other hosts, workers that the snapshot doesn't know may be starting.
    crawl.hand_back([end.job for end in ends if end.gone])
    was_wanted = host in crawl.desired.started_hosts
    if change.start and was_wanted and host not in crawl.latest_desired().started_hosts:
        raise HostError("stopped", "`fleet stop` was run meanwhile.", "`fleet start` resumes.")
    is_alone = len(change.start) == 1 and crawl.begins_with_one_worker
    specs = [replace(spec, keeps_feed_names=is_alone) for spec in change.start]
    return ends, [schedule(fleet, fleet.apis[host], spec) for spec in specs]


def reset_slots(crawl: Crawl, change: Change) -> None:
    """Forget how the host's earlier workers ended, and a supervisor's attempts to replace them."""
    store = crawl.fleet.store
    store.slots.reset(crawl.name, change.host.name, [w.job for w in change.keep], store.now())


def reconcile(crawl: Crawl) -> tuple[list[HostStart], list[Worker]]:
    """Returns once the workers are alive, with each host's result and the workers that stayed."""
    fleet = crawl.fleet
    changes = {host.name: plan_change(crawl, host) for host in fleet.hosts}
    if fit := crawl.fit_hosts:
        fleet.store.slots.accept_release(crawl.name)
        for change in changes.values():  # Also for hosts that are down, as they may come back.
            reset_slots(crawl, change)

    def on_host(api: Scrapyd) -> HostStart:
        if error := crawl.snapshot.why_unfit(api.host, crawl.release):
            raise error
        return _apply_and_await(crawl, api, changes[api.host.name])

    results = fan_out(fleet, fleet.hosts, on_host, f"Starting {crawl.name}")
    rows = [
        HostStart(host.name, crawl.wanted_on(host), None, error=result)
        if isinstance(result, HostError)
        else result
        for host, result in zip(fleet.hosts, results.values(), strict=True)
    ]
    return rows, [worker for host in fit for worker in changes[host.name].keep]


def _apply_and_await(crawl: Crawl, api: Scrapyd, change: Change) -> HostStart:
    fleet, host = crawl.fleet, change.host
    ends, new = apply_change(crawl, change, Stopper(fleet, STOP_SECONDS))
    stopped = sum(end.gone for end in ends)
    left = sum(not worker.stopping for worker in crawl.workers_on(host)) - stopped
    errors = await_start(fleet, api, crawl.name, new + [w.job for w in change.keep if w.listed])
    error = next(filter(None, errors.values()), None)
    if extra := left - len(change.keep):
        cause = f"{extra} worker(s) too many are still running."
        error = HostError("too many", cause, "`fleet stop` can end them.")
    failed = {job for job in errors if errors[job]}
    records = fleet.store.jobs.get(errors)
    closed = {job for job, r in records.items() if r.heartbeat and r.heartbeat.close_reason}
    alive, started = left + len(new) - len(failed | closed), len(set(new) - failed)
    return HostStart(host.name, crawl.wanted_on(host), alive, started, stopped, error)
