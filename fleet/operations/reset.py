"""Clear a stopped crawl, or parts of it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fleet.errors import FleetError, UsageError
from fleet.operations.certain_keys import certain_crawl
from fleet.operations.context import Fleet, whoami
from fleet.operations.keys import keys_for, refuse_wrong_types, reported_crawl
from fleet.operations.roll_call import roll_call
from fleet.store.crawl.clearing import (
    FRONTIER,
    Clearing,
    Part,
    keys_by_part,
    keys_in_other_projects,
)
from fleet.store.crawl.items import ItemList
from fleet.store.crawl.peek import size_keys
from fleet.store.crawl.records import CrawlRecords
from fleet.store.lock import EXPIRY_SECONDS
from fleet.store.project.spiders import Keys

DEFAULT_PARTS: tuple[Part, ...] = (*FRONTIER, "failed")
ALL_PARTS: tuple[Part, ...] = (*DEFAULT_PARTS, "items")
# Long enough for a `stop` that is just ending.
LOCK_PATIENCE_SECONDS = 12


@dataclass(frozen=True)
class PartSize:
    """`count` is None for a key with no number of entries, such as a project's own bitmap."""

    part: Part
    key: str | None
    count: int | None


@dataclass(frozen=True)
class Reset:
    spider: str
    cleared: list[PartSize]
    kept: list[PartSize]


def reset(
    fleet: Fleet, spider: str, parts: Collection[Part], *, ignore_unreachable: bool = False
) -> Reset:
    reported_crawl(fleet, spider)  # A misspelled name need not wait for the lock or the hosts.
    names = fleet.store.names.crawl(spider)
    with fleet.locked(f"reset {spider}", LOCK_PATIENCE_SECONDS) as lock:
        unreachable = _require_stopped(fleet, spider, ignore_unreachable)
        crawl = certain_crawl(fleet, spider, parts)
        _refuse_shared_keys(fleet, spider, crawl.keys, parts)
        if unreachable:
            fleet.operator.warn(f"No answer from {', '.join(unreachable)}. Going on, as asked.")
        with _no_drain(fleet, spider, crawl.keys.items if "items" in parts else None):
            _gather_work(crawl)
            fleet.operator.confirm(_question(_size_up(fleet, spider, crawl, parts)))

            # The answer may have taken long, and Scrapyd starts jobs for others too.
            _require_stopped(fleet, spider, ignore_unreachable)
            if not lock.renew():
                raise FleetError("The lock lapsed. Nothing was cleared.", "Run this again.")
            _gather_work(crawl)
            result = _size_up(fleet, spider, crawl, parts)
            Clearing(fleet.store.client, names, crawl.keys).clear(parts)
            return result


@contextmanager
def _no_drain(fleet: Fleet, spider: str, items_key: str | None) -> Iterator[None]:
    if items_key is None:
        yield
        return
    items = ItemList(fleet.store.client, fleet.store.names.crawl(spider), items_key)
    lock = items.lock(f"{whoami()} (`fleet reset {spider}`)")
    if holder := lock.acquire():
        raise UsageError(
            f"{spider}'s items are being drained by {holder}. Nothing was cleared.",
            f"End that drain first. If it has died, its lock expires in {EXPIRY_SECONDS} s.",
        )
    try:
        yield
    finally:
        lock.release()


def _require_stopped(fleet: Fleet, spider: str, ignore_unreachable: bool) -> list[str]:
    """Returns the hosts that did not answer."""
    fleet.operator.progress("Looking at the hosts")
    survey = roll_call(fleet, fleet.inventory.hosts)
    if survey.redis_error:
        raise survey.redis_error
    if workers := survey.workers_of(spider):
        hosts = ", ".join(sorted({worker.host or "an unknown host" for worker in workers}))
        raise UsageError(
            f"{spider} has {len(workers)} running or pending worker(s), on {hosts}. "
            "Nothing was cleared.",
            f"Run `fleet stop {spider}` first.",
        )
    errors = {name: view.error for name, view in survey.hosts.items() if view.error}
    if errors and not ignore_unreachable:
        causes = "".join(f"\n{name}: {error.cause}" for name, error in errors.items())
        raise FleetError(
            f"Cannot be sure that {spider} has stopped everywhere. Nothing was cleared.{causes}",
            "No worker there sends heartbeats, but one that fleet did not start never does. "
            "If you know that none runs, add --ignore-unreachable.",
        )
    return list(errors)


def _refuse_shared_keys(fleet: Fleet, spider: str, keys: Keys, parts: Collection[Part]) -> None:
    users = {
        key: user
        for user, theirs in _others(fleet, spider)
        for key in keys_by_part(theirs).values()
    }
    shared = {p: key for p, key in keys_by_part(keys).items() if p in parts and key in users}
    if not shared:
        return
    causes = "; ".join(f"{key} with {users[key]}" for key in shared.values())
    flags = " ".join(f"--{part}" for part in parts if part not in shared)
    rest = f"`fleet reset {spider} {flags}` clears the rest. " if flags else ""
    raise UsageError(
        f"{spider} shares {causes}. Nothing was cleared.",
        f"{rest}To clear a shared key, stop every spider that uses it and UNLINK it in redis-cli.",
    )


def _others(fleet: Fleet, spider: str) -> Iterator[tuple[str, Keys]]:
    """One that has never reported is taken to use the default names."""
    store, inventory = fleet.store, fleet.inventory
    own, cluster = inventory.project.name, inventory.redis.cluster
    for project, name, keys in keys_in_other_projects(store.client, own, cluster=cluster):
        yield f"{name} of project {project}", keys
    profiles, release = store.spiders.infos(), store.releases.current()
    for name in sorted({*profiles, *inventory.spiders, *(release.spiders if release else ())}):
        if name != spider:
            yield name, keys_for(inventory.spider(name), profiles.get(name))


def _gather_work(crawl: CrawlRecords) -> None:
    """What dead workers held, or an interrupted `stop` saved, would otherwise return later."""
    counts = crawl.measure()
    if counts.in_flight:
        refuse_wrong_types(counts)
    crawl.restore_frontier()
    crawl.hand_back(crawl.lease_deadlines())


def _size_up(fleet: Fleet, spider: str, crawl: CrawlRecords, parts: Collection[Part]) -> Reset:
    keys = keys_by_part(crawl.keys)
    found = size_keys(fleet.store.client, list(keys.values()))
    counts = {part: size.entries for part, size in zip(keys, found, strict=True)}
    measured = crawl.measure()
    counts["failed"] = measured.failed
    if measured.dupefilter_shape.kind == "bloom":
        counts["dupefilter"] = measured.dupefilter
    if (listed := counts.get("items")) is not None:
        items = ItemList(fleet.store.client, fleet.store.names.crawl(spider), keys["items"])
        counts["items"] = listed + items.count_staged()
    sizes = [PartSize(part, keys.get(part), counts[part]) for part in ALL_PARTS if part in counts]
    return Reset(
        spider,
        cleared=[size for size in sizes if size.part in parts],
        kept=[size for size in sizes if size.part not in parts],
    )


def _question(planned: Reset) -> str:
    lines = [f"This clears for good, from {planned.spider}:"]
    for size in planned.cleared:
        count = "?" if size.count is None else f"{size.count:,}"
        lines.append(f"  {size.part:<10} {count:>11}  {size.key or ''}".rstrip())
    if kept := [size.part for size in planned.kept if size.count != 0]:
        lines.append(f"It keeps: {', '.join(kept)}.")
    if "dupefilter" in kept and any(s.part == "queue" and s.count for s in planned.cleared):
        lines.append("The dupefilter will keep the cleared requests from being queued again.")
    return "\n".join(lines)
