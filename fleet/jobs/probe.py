"""Finding a spider's Redis keys with a probe: a job that builds the spider, reports and exits."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import take_snapshot
from fleet.errors import FleetError, UsageError
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.jobs.launch import WorkerDiedError, await_start, schedule
from fleet.scrapyd import HostError
from fleet.store.crawl.clearing import Part

_HOSTS_TO_TRY = 3
_INVENTORY_KEYS: dict[Part, str] = {
    "seeds": "start_key",
    "queue": "queue_key",
    "dupefilter": "dupefilter_key",
    "items": "items_key",
}


def with_current_info(crawl: Crawl) -> Crawl:
    """With spider info for today's release, arguments and settings, from a probe if need be."""
    if crawl.has_current_info:
        return crawl
    fleet, views, errors = crawl.fleet, crawl.snapshot.hosts, {}
    least_busy = sorted(
        crawl.fit_hosts, key=lambda host: sum(j.state != "finished" for j in views[host.name].jobs)
    )
    for host in least_busy[:_HOSTS_TO_TRY]:
        fleet.operator.progress(
            f"Loading spider {crawl.name} on host {host.name} to find its Redis keys"
        )
        try:
            _, error = probe(crawl, host)
        except HostError as unreachable:
            error = unreachable
        if error is None:
            return crawl.refreshed()
        errors[host.name] = error
        if isinstance(error, WorkerDiedError) and error.reported and not host.settings:
            break
    if not errors:
        raise FleetError(f"No host can run release {crawl.release}.", "See `fleet status`.")
    causes = "".join(f"\n{host}: {error.cause}" for host, error in errors.items())
    next_step = [*errors.values()][-1].next_step
    raise FleetError(fleet.inventory.redact(f"Cannot start {crawl.name}.{causes}"), next_step)


def with_capacities(crawl: Crawl) -> Crawl:
    """With the cores and slots of each host whose workers are "auto", from probes if need be."""
    fleet, snapshot = crawl.fleet, replace(crawl.snapshot)  # A copy reads the capacities anew.
    hosts = [host for host in crawl.fit_hosts if crawl.asked_of(host) == "auto"]
    # A host with no worker may have been resized since its last job.
    in_use = {worker.host for worker in snapshot.workers} & fleet.store.slots.capacities().keys()
    unsure = [host for host in hosts if host.name not in in_use]
    # Whatever keeps a probe from running is reported when the host's first worker meets it too.
    probes = fan_out(fleet, unsure, lambda api: probe(crawl, api.host)[1], "Counting cores")
    if silent := [n for n, error in probes.items() if not error and n not in snapshot.capacities]:
        fleet.operator.warn(
            f"Release {crawl.release} is from a fleet that does not count cores, so auto means "
            f"one worker on {', '.join(silent)}. Run `fleet deploy`."
        )
    counts = {
        h.name: snapshot.room_for(crawl.name, h)
        for h in fleet.hosts
        if h.name in crawl.desired.auto_hosts
    }
    desired = replace(crawl.desired, workers=crawl.desired.workers | counts)
    return replace(crawl, snapshot=snapshot, desired=desired)


def with_certain_keys(crawl: Crawl, parts: Collection[Part]) -> Crawl:
    """For commands that delete, which must never go by default key names."""
    fleet, name = crawl.fleet, crawl.name
    keys = [key for part, key in _INVENTORY_KEYS.items() if part in parts]
    unnamed = [key for key in keys if not getattr(crawl.config, key)]
    if crawl.info or not unnamed:
        return crawl
    if crawl.snapshot.release is None:
        raise UsageError(
            f"{name} has never reported its Redis keys, and fleet deletes nothing on a guess.",
            f"Run `fleet deploy`, or set {', '.join(unnamed)} under [spiders.{name}].",
        )
    fleet.release_with(name)
    return with_current_info(take_snapshot(fleet).crawl(name))


def crawl_to_seed(fleet: Context, spider: str, args: Mapping[str, str]) -> Crawl:
    """Its start key can depend on its arguments, and is never guessed."""
    crawl = take_snapshot(fleet, ()).crawl(spider)
    if crawl.config.start_key and not crawl.is_deployed:
        if args:
            raise UsageError(f"-a has no effect: fleet did not deploy {spider}.", "Leave it out.")
        return replace(crawl, info=None)
    if crawl.snapshot.release is None:
        raise FleetError(
            f"{spider}'s start key is not known, as there is no release yet.",
            f"Run `fleet deploy`, or set start_key and start_key_type under [spiders.{spider}].",
        )
    fleet.release_with(spider)
    desired = replace(crawl.desired, args=dict(args) or crawl.desired.args)
    if (asked := replace(crawl, desired=desired)).has_current_info:
        return asked

    with fleet.locked(f"seed {spider}", LOCK_WAIT_SECONDS):
        crawl = take_snapshot(fleet, confirm=True).crawl(spider)
        is_running = any(not worker.foreign for worker in crawl.workers)
        if is_running and desired.args != crawl.desired.args:
            raise UsageError(
                "Workers are already running with other arguments. All workers of a crawl share "
                "the same arguments.",
                f"Leave out -a, or run `fleet stop {spider}` first.",
            )
        if is_running and crawl.info:  # Seeds go where the running workers look.
            return crawl
        return with_current_info(replace(crawl, desired=desired))


def probe(crawl: Crawl, host: Host) -> tuple[str, HostError | None]:
    """Run one probe. Returns its job id, and why it failed if it did."""
    fleet, api = crawl.fleet, crawl.fleet.apis[host.name]
    job = schedule(fleet, api, replace(crawl.spec_for(host), probe=True))
    if error := await_start(fleet, api, crawl.name, [job])[job]:
        with suppress(HostError):
            api.cancel(job)
        fleet.store.jobs.close(job)
    return job, error
