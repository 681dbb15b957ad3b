"""Keeping each crawl's desired state in step with the hosts that join and leave its pools."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import Snapshot
from fleet.store.project.spiders import DesiredState
from fleet.supervisor.events import News
from fleet.supervisor.state import SupervisorState


def has_changed(snapshot: Snapshot) -> bool:
    return any(joined(crawl) or left(crawl) for crawl in snapshot.crawls.values())


def joined(crawl: Crawl) -> dict[str, str]:
    """The new hosts, each with its pool. A name that has no address is not a host yet."""
    pools = crawl.desired.pools
    return {
        host.name: host.pool
        for host in crawl.fleet.inventory.hosts
        if host.pool in pools and host.name != host.pool and host.name not in pools[host.pool]
        if not crawl.is_ordinary or crawl.given_count(host) is not None
    }


def left(crawl: Crawl) -> set[str]:
    """Those that are gone. A host that has only dropped out of DNS still sends heartbeats."""
    present = {host.name for host in crawl.fleet.inventory.hosts}
    known = {name for members in crawl.desired.pools.values() for name in members}
    return known - present - {worker.host for worker in crawl.workers}


def update(snapshot: Snapshot, state: SupervisorState) -> Iterator[News]:
    """The caller holds the project's lock."""
    for crawl in snapshot.crawls.values():
        gone = _handed_back(crawl, state, left(crawl))
        latest = replace(crawl, desired=crawl.latest_desired())
        new = joined(latest)
        if new or gone:
            replace(crawl, desired=_changed(latest.desired, new, gone)).save_desired()
        for name in new:
            yield News("host_joined", name, f"Host {name} has joined {crawl.name}.")
        for name in gone:
            _forget(crawl, state, name)
            yield News("host_left", name, f"Host {name} has left {crawl.name}, and holds no work.")


def _handed_back(crawl: Crawl, state: SupervisorState, hosts: set[str]) -> list[str]:
    """Those of the hosts whose leases have ended, with their work back in the queue."""
    if not hosts:
        return []
    crawl.recover_work()
    holders = crawl.jobs_holding_work()
    return sorted(hosts - {slot.host for slot in state.slots[crawl.name] if slot.job in holders})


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


def _forget(crawl: Crawl, state: SupervisorState, host: str) -> None:
    store = crawl.fleet.store
    for slot in state.slots[crawl.name]:
        if slot.host == host and slot.record and not slot.record.heartbeat:
            store.jobs.mark_stop(slot.job, "withdrawn")  # It is pending, if the host ever returns.
            store.jobs.close(slot.job)
    store.slots.forget_host(crawl.name, host)
