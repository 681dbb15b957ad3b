"""Keeping two spiders on one Redis out of each other's queue, dupefilter and items.

Scrapy-Redis names keys after the spider alone, so two projects with a spider of one name collide.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from redis import ResponseError

from fleet.crawls.crawl import Crawl
from fleet.crawls.view import CrawlView
from fleet.errors import UsageError
from fleet.store import Store
from fleet.store.crawl.clearing import Part, every_key
from fleet.store.project.runs import Run
from fleet.store.project.spiders import Keys, Owner

OWNED: tuple[Part, ...] = ("queue", "dupefilter", "items")
# A job that has not reported by then is not going to.
_STARTING_SECONDS = 90


def claim_keys(view: CrawlView) -> None:
    """Record the crawl as an owner of its keys, in place of any that has left them empty."""
    store, project = view.crawl.fleet.store, view.inventory.project.name
    keys = _keys(view, OWNED)
    recorded = store.owners.all()
    others = _other_owners(view, keys, recorded)
    active = {owner: use for owner in others if (use := _use_of(store, owner))}
    _refuse(view, active, spare_start_keys=True)
    with suppress(ResponseError):  # A full Redis must not keep workers from restarting.
        ours = {Owner(key, project, view.name) for key in keys}
        store.owners.change(add=(ours | set(active)) - recorded, remove=others - set(active))


def refuse_others_data(view: CrawlView, parts: Collection[Part]) -> None:
    """Before anything is taken out of these parts."""
    _refuse(view, _other_users(view, parts))


def other_projects(view: CrawlView) -> list[str]:
    """Those that have workers or data in its keys. A look is not worth scanning a large Redis."""
    may_scan = view.crawl.fleet.store.owners.is_quick_to_scan()
    return sorted({owner.project for owner in _other_users(view, OWNED, may_scan=may_scan)})


def _other_users(
    view: CrawlView, parts: Collection[Part], *, may_scan: bool = True
) -> dict[Owner, str]:
    store = view.crawl.fleet.store
    others = _other_owners(view, _keys(view, parts), store.owners.all(), may_scan=may_scan)
    return {owner: use for owner in others if (use := _use_of(store, owner))}


def _keys(view: CrawlView, parts: Collection[Part]) -> set[str]:
    return {key for part, key in every_key(view.keys) if part in parts}


def _other_owners(
    view: CrawlView, keys: set[str], recorded: set[Owner], *, may_scan: bool = True
) -> set[Owner]:
    project = view.inventory.project.name
    owners = {owner for owner in recorded if owner.key in keys}
    if may_scan and (unrecorded := keys - {owner.key for owner in owners}):
        owners |= set(_likely_owners(view, unrecorded))
    return {owner for owner in owners if owner.project != project}


def _likely_owners(view: CrawlView, keys: set[str]) -> Iterator[Owner]:
    """Start keys have no recorded owner, and nor has what an earlier fleet began."""
    store, was_started = view.crawl.fleet.store, view.name in view.snapshot.desired
    for project in store.owners.deployed_projects():
        spiders = store.of_project(project).spiders
        started = spiders.desired_states()
        for spider, info in spiders.infos().items():
            # One that was only probed has no claim against one that has run.
            if spider in started or not was_started:
                shared = keys.intersection(key for _, key in every_key(info.keys))
                yield from (Owner(key, project, spider) for key in shared)


def _use_of(store: Store, owner: Owner) -> str | None:
    """What the owner has in its key now."""
    theirs = store.of_project(owner.project)
    new = theirs.jobs.changed_since(store.now() - _STARTING_SECONDS)
    for job, record in theirs.jobs.open().items():
        is_starting = job in new and not (record.heartbeat or record.stop)
        is_probe = record.spec is not None and record.spec.probe
        if record.spider == owner.spider and not is_probe and (record.beating or is_starting):
            return "workers"
    records = theirs.crawl(owner.spider, Keys())
    counts = records.measure()
    set_aside = counts.in_flight or counts.parked or records.item_list(owner.key).count_staged()
    return "data" if set_aside or store.client.exists(owner.key) else None


def _refuse(view: CrawlView, active: dict[Owner, str], *, spare_start_keys: bool = False) -> None:
    inventory = view.inventory
    if not active or inventory.project.shared_keys or view.config.shared_keys:
        return
    spared = _start_keys(view.crawl.fleet.store) if spare_start_keys else set()
    if clashes := sorted(owner for owner in active if owner.key not in spared):
        first = clashes[0]
        keys = ", ".join(dict.fromkeys(o.key for o in clashes if o.project == first.project))
        way_out = "a Redis of its own" if inventory.redis.cluster else "another database number"
        raise UsageError(
            f"Spider {first.spider} of project {first.project} has {active[first]} in {keys}, "
            f"which {view.name} of this project would use too. Nothing was changed.",
            f"Give one of the projects {way_out} in [redis] url. If they are meant to share "
            f"these keys, set shared_keys = true under [spiders.{view.name}].",
        )


def _start_keys(store: Store) -> set[str]:
    """A spider may send its items to another's start key, whichever project that is in."""
    projects = map(store.of_project, store.owners.deployed_projects())
    infos = (info for project in projects for info in project.spiders.infos().values())
    return {key for info in infos for key in info.keys.starts}


def refuse_shared_keys(view: CrawlView, parts: Collection[Part]) -> None:
    spider, keys = view.name, view.keys
    users = {key: user for user, theirs in _other_spiders(view) for _, key in every_key(theirs)}
    shared = {p: key for p, key in every_key(keys) if p in parts and key in users}
    if not shared:
        return
    causes = "; ".join(f"{key} with {users[key]}" for key in shared.values())
    flags = " ".join(f"--{part}" for part in parts if part not in shared)
    rest = f"`fleet reset {spider} {flags}` clears the rest. " if flags else ""
    raise UsageError(
        f"{spider} shares {causes}. Nothing was cleared.",
        f"{rest}To clear a shared key, stop every spider that uses it and UNLINK it in redis-cli.",
    )


def shares_frontier(view: CrawlView) -> bool:
    own = {view.keys.queue, view.keys.dupefilter}
    return any(key in own for _, theirs in _other_spiders(view) for _, key in every_key(theirs))


def _other_spiders(view: CrawlView) -> Iterator[tuple[str, Keys]]:
    """The project's other spiders. One without spider info is taken to use default keys."""
    snapshot, inventory = view.snapshot, view.inventory
    deployed = snapshot.release.spiders if snapshot.release else ()
    for name in sorted({*snapshot.infos, *deployed, *inventory.spiders} - {view.name}):
        yield name, Crawl.of(snapshot, name).keys


def begins_anew(view: CrawlView, earlier: Run | None, *, has_seeds: bool) -> bool:
    """Whether this start follows a crawl that is over, of a project that keeps none.

    Scrapy-Redis would have cleared it as it closed. fleet leaves that until there is something new
    to crawl, so that the failures can still be listed and retried.
    """
    info, counts = view.info, view.counts
    if info is None or info.persists or view.workers or view.config.recrawl_after:
        return False
    if not (counts.finished or counts.all_pages):  # Its dupefilter is then someone else's work.
        return False
    if view.crawl.records.failures.are_being_retried() or shares_frontier(view):
        return False
    if counts.close_limit or view.state() == "done":
        return has_seeds or info.starts_once
    # Start URLs may have been added since it was done.
    was_done = earlier is not None and earlier.outcome == "done"
    return was_done and 0 < counts.remaining == counts.seeds
