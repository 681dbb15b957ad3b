"""Telling this environment's jobs and uploads from another's, on hosts that both use.

Its own are those that its Redis has a record of. An upload's name also hashes the Redis connection
and the secrets, which still tells when Redis is down or has lost its records.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from fleet.context import Context
from fleet.crawls.workers import HostView
from fleet.fanout import fan_out
from fleet.inventory import Host, Inventory
from fleet.naming import release_of
from fleet.scrapyd import HostError, Scrapyd
from fleet.specs import version_for


def own_releases(
    inventory: Inventory, host: Host, versions: Collection[str], recorded: Collection[str]
) -> set[str]:
    """Those that Redis has `recorded`, and any that were uploaded to the host with its name."""
    if not inventory.knows_secrets:
        return set(recorded)
    unrecorded = set(filter(None, map(release_of, versions))).difference(recorded)
    return {*recorded, *(r for r in unrecorded if version_for(inventory, host, r) in versions)}


def is_shared(versions: Collection[str], own: Collection[str]) -> bool:
    return any(release not in own for release in filter(None, map(release_of, versions)))


def with_neighbours(
    fleet: Context,
    views: Mapping[str, HostView],
    known: Collection[str] | None,
    *,
    ended: bool = False,
) -> dict[str, HostView]:
    """With the live jobs that are another environment's, and if asked, also the `ended` ones.

    `known` are jobs that Redis has a record of, or None if it is down.
    """
    inventory = fleet.inventory
    doubted = {
        job.id
        for view in views.values()
        for job in view.jobs_of(inventory.project.name)
        if (ended or job.state != "finished") and job.id not in (known or ())
    }
    recorded: Collection[str] = ()
    if doubted and known is not None:
        recorded = fleet.store.releases.all()
        doubted = {job for job in doubted if release_of(job) not in recorded}
        doubted.difference_update(fleet.store.jobs.get(doubted))

    def others_on(api: Scrapyd) -> frozenset[str]:
        view = views[api.host.name]
        versions = view.versions or api.versions()
        own = own_releases(inventory, api.host, versions, recorded)
        if known is None and not (own or inventory.lineage.shares_hosts):
            return frozenset()  # Nothing tells them apart, and `stop` must work without Redis.
        # A job that fleet did not start has no release in its id, and could be anyone's.
        allowed = own if is_shared(versions, own) else {*own, None}
        listed = doubted.intersection(job.id for job in view.jobs)
        return frozenset(job for job in listed if release_of(job) not in allowed)

    unsure = [name for name, view in views.items() if any(j.id in doubted for j in view.jobs)]
    found = fan_out(fleet, [fleet.apis[name].host for name in unsure], others_on)
    return dict(views) | {
        name: HostView(error=ids)
        if isinstance(ids, HostError)
        else replace(views[name], of_others=ids)
        for name, ids in found.items()
    }
