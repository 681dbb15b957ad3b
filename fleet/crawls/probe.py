"""Finding a spider's Redis keys with a probe: a job that builds the spider, reports and exits."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.view import CrawlView, look, look_again, view_of
from fleet.errors import FleetError, UsageError
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.jobs.launch import WorkerDiedError, await_start, schedule
from fleet.jobs.snapshot import take_snapshot
from fleet.placeholders import Times
from fleet.releases.uploads import ensure_uploaded
from fleet.scrapyd import HostError
from fleet.store.crawl.clearing import Part

_HOSTS_TO_TRY = 3
_INVENTORY_KEYS: dict[Part, str] = {
    "seeds": "start_key",
    "queue": "queue_key",
    "dupefilter": "dupefilter_key",
    "items": "items_key",
}


def with_current_info(view: CrawlView) -> CrawlView:
    """With spider info for today's release, arguments and settings, from a probe if need be."""
    if view.has_current_info:
        return view
    fleet, views, errors = view.crawl.fleet, view.snapshot.hosts, {}
    least_busy = sorted(
        view.fit_hosts, key=lambda host: sum(j.state != "finished" for j in views[host.name].jobs)
    )
    for host in least_busy[:_HOSTS_TO_TRY]:
        fleet.listener.progress(
            f"Loading spider {view.name} on host {host.name} to find its Redis keys"
        )
        try:
            _, error = probe(view, host)
        except HostError as unreachable:
            error = unreachable
        if error is None:
            return look_again(view)
        errors[host.name] = error
        if isinstance(error, WorkerDiedError) and error.reported and not host.settings:
            break
    if not errors:
        raise FleetError(f"No host can run release {view.release}.", "See `fleet status`.")
    causes = "".join(f"\n{host}: {error.cause}" for host, error in errors.items())
    next_step = [*errors.values()][-1].next_step
    raise FleetError(fleet.inventory.redact(f"Cannot start {view.name}.{causes}"), next_step)


def with_capacities(view: CrawlView) -> CrawlView:
    """With the cores and slots of each host whose workers are "auto", from probes if need be."""
    fleet, snapshot = view.crawl.fleet, view.snapshot
    hosts = [host for host in view.fit_hosts if view.asked_of(host) == "auto"]
    # A host with no worker may have been resized since its last job.
    in_use = {worker.host for worker in snapshot.workers} & snapshot.capacities.keys()
    unsure = [host for host in hosts if host.name not in in_use]
    # Whatever keeps a probe from running is reported when the host's first worker meets it too.
    fan_out(fleet, unsure, lambda api: probe(view, api.host), "Counting cores")
    snapshot = replace(snapshot, capacities=fleet.store.slots.capacities())
    view = replace(view, snapshot=snapshot)
    counts = {h.name: view.wanted_on(h) for h in fleet.hosts if h.name in view.desired.auto_hosts}
    desired = replace(view.desired, workers=view.desired.workers | counts)
    return replace(view, desired=desired)


def with_certain_keys(view: CrawlView, parts: Collection[Part]) -> CrawlView:
    """For commands that delete, which must never go by default key names."""
    fleet, name = view.crawl.fleet, view.name
    keys = [key for part, key in _INVENTORY_KEYS.items() if part in parts]
    unnamed = [key for key in keys if not getattr(view.config, key)]
    if view.info or not unnamed:
        return view
    if view.snapshot.release is None:
        raise UsageError(
            f"{name} has never reported its Redis keys, and fleet deletes nothing on a guess.",
            f"Run `fleet deploy`, or set {', '.join(unnamed)} under [spiders.{name}].",
        )
    fleet.release_with(name)
    return with_current_info(view_of(take_snapshot(fleet), name))


def crawl_to_seed(fleet: Context, spider: str, args: Mapping[str, str]) -> CrawlView:
    """Its start key can depend on its arguments, and is never guessed."""
    view = view_of(take_snapshot(fleet, ()), spider)
    if view.config.start_key and not view.is_deployed:
        if args:
            raise UsageError(f"-a has no effect: fleet did not deploy {spider}.", "Leave it out.")
        return look(Crawl(fleet, spider), view.snapshot)
    if view.snapshot.release is None:
        raise FleetError(
            f"{spider}'s start key is not known, as there is no release yet.",
            f"Run `fleet deploy`, or set start_key and start_key_type under [spiders.{spider}].",
        )
    fleet.release_with(spider)
    anew = None if view.workers else Times(view.snapshot.now)
    desired = view.desired_with(args, anew) if args else view.desired
    if (asked := replace(view, desired=desired)).has_current_info:
        return asked

    with fleet.locked(f"seed {spider}", LOCK_WAIT_SECONDS):
        view = view_of(take_snapshot(fleet, confirm=True), spider)
        is_running = any(not worker.foreign for worker in view.workers)
        if is_running and desired.args != view.desired.args:
            raise UsageError(
                "Workers are already running with other arguments. All workers of a crawl share "
                "the same arguments.",
                f"Leave out -a, or run `fleet stop {spider}` first.",
            )
        if is_running and view.info:  # Seeds go where the running workers look.
            return view
        return with_current_info(replace(view, desired=desired))


def probe(
    view: CrawlView, host: Host, *, tries_browser: bool = False, tries_storage: str | None = None
) -> tuple[str, HostError | None]:
    """Run one probe. Returns its job id, and why it failed if it did."""
    fleet, api = view.crawl.fleet, view.crawl.fleet.apis[host.name]
    spec = replace(
        view.spec_for(host), probe=True, tries_browser=tries_browser, tries_storage=tries_storage
    )
    ensure_uploaded(view.snapshot, host, spec.version)
    job = schedule(fleet, api, spec)
    if error := await_start(fleet, api, view.name, [job])[job]:
        with suppress(HostError):
            api.cancel(job)
        fleet.store.jobs.close(job)
    return job, error
