"""The supervisor's care of lasting crawls: their pools' hosts, their releases and their workers.

The next round tells how new workers fared.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from fleet.control.controller import count_attempt, step
from fleet.control.lasting import Repair
from fleet.crawls.view import CrawlView, given_count
from fleet.fanout import fan_out
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.stopping import Stopper
from fleet.releases.uploads import upload_stored
from fleet.results import Finding
from fleet.scrapyd import HostError
from fleet.store.project.spiders import DesiredState
from fleet.supervisor.state import UPLOADS, SupervisorState, confirmed, read_state


def repair_crawls(state: SupervisorState, patience: float) -> Iterator[Finding]:
    """Waits up to `patience` seconds for the project's lock, if there is anything to do."""
    if any(_joined(view) or _left(view) for view in state.views.values()):
        with confirmed(state, patience) as (latest, _):
            done = [item for view in latest.views.values() for item in _update_pools(view)]
        yield from done
        state = read_state(state.snapshot.fleet, state.snapshot.answering.values())
    if state.due:
        yield from _replace_workers(state, patience)
    if any(not repair.change for repair in state.due):
        with confirmed(state, patience) as (latest, _):
            done = upload(latest.snapshot, [repair for repair in latest.due if not repair.change])
        yield from done
        yield from _replace_workers(state, patience)


def _replace_workers(earlier: SupervisorState, patience: float) -> Iterator[Finding]:
    fleet = earlier.snapshot.fleet
    with confirmed(earlier, patience) as (state, lock):
        by_host = step(fleet, state.crawls.values(), Stopper(fleet, 0, force=True), lock)
    reasons = {(repair.spider, repair.host.name): repair.reason for repair in state.due}
    for host, result in by_host.items():
        if isinstance(result, HostError):
            cause = f"Could not start workers on {host}. {result.cause}"
            yield Finding("problem", "repair_failed", host, cause)
            continue
        for applied in result:
            spider = applied.change.view.name
            started = f"Started {len(applied.new)} worker(s) of {spider} on {host}."
            yield Finding("note", "replaced", spider, f"{started} {reasons[spider, host]}")


def upload(snapshot: Snapshot, repairs: list[Repair]) -> list[Finding]:
    """From the egg in Redis."""
    fleet, done = snapshot.fleet, []
    for release in sorted({repair.release for repair in repairs}):
        due = [repair for repair in repairs if repair.release == release]
        hosts = {repair.host.name: repair.host for repair in due}
        errors = fan_out(fleet, hosts.values(), partial(upload_stored, fleet, release=release))
        for name, error in errors.items():
            if error:
                for repair in (repair for repair in due if repair.host.name == name):
                    count_attempt(fleet, repair.spider, name, repair.tried)
                message = f"Could not upload {release} to {name}. {error.cause} {error.next_step}"
                done.append(Finding("problem", "repair_failed", name, message.rstrip()))
            else:
                fleet.store.slots.clear_backoff(UPLOADS, name)
                done.append(Finding("note", "uploaded", name, f"Uploaded {release} to {name}."))
    return done


def _joined(view: CrawlView) -> dict[str, str]:
    """The new hosts, each with its pool. A name that has no address is not a host yet."""
    pools = view.desired.pools
    return {
        host.name: host.pool
        for host in view.inventory.hosts
        if host.pool in pools and host.name != host.pool and host.name not in pools[host.pool]
        if not view.is_ordinary or given_count(view.desired, host) is not None
    }


def _left(view: CrawlView) -> set[str]:
    """Those that are gone. A host that has only dropped out of DNS still sends heartbeats."""
    present = {host.name for host in view.inventory.hosts}
    known = {name for members in view.desired.pools.values() for name in members}
    return known - present - {worker.host for worker in view.workers}


def _update_pools(view: CrawlView) -> Iterator[Finding]:
    gone, latest = _handed_back(view, _left(view)), view.crawl.latest_desired()
    new = _joined(replace(view, desired=latest))
    if new or gone:
        view.crawl.save_desired(_changed(latest, new, gone))
    for name in new:
        yield Finding("note", "host_joined", name, f"Host {name} has joined {view.name}.")
    for name in gone:
        _forget(view, name)
        cause = f"Host {name} has left {view.name}, and holds no work."
        yield Finding("note", "host_left", name, cause)


def _handed_back(view: CrawlView, hosts: set[str]) -> list[str]:
    """Those of the hosts whose leases have ended, with their work back in the queue."""
    if not hosts:
        return []
    view.crawl.recover_work(view.snapshot)
    holders = view.crawl.jobs_holding_work()
    return sorted(hosts - {slot.host for slot in view.slots if slot.job in holders})


def _changed(desired: DesiredState, new: dict[str, str], gone: Collection[str]) -> DesiredState:
    return replace(
        desired,
        workers={host: count for host, count in desired.workers.items() if host not in gone},
        started_hosts=sorted({*desired.started_hosts, *new}.difference(gone)),
        auto_hosts=[host for host in desired.auto_hosts if host not in gone],
        pools={
            pool: sorted({*known, *(host for host in new if new[host] == pool)}.difference(gone))
            for pool, known in desired.pools.items()
        },
    )


def _forget(view: CrawlView, host: str) -> None:
    store = view.crawl.fleet.store
    for slot in view.slots:
        if slot.host == host and slot.record and not slot.record.heartbeat:
            store.jobs.mark_stop(slot.job, "withdrawn")  # It is pending, if the host ever returns.
            store.jobs.close(slot.job)
    store.slots.forget_host(view.name, host)
