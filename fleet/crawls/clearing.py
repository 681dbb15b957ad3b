"""What must hold before parts of a crawl are cleared, and how much each part has."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from fleet.context import Context, whoami
from fleet.crawls.crawl import Crawl, refuse_wrong_types
from fleet.crawls.snapshot import take_snapshot
from fleet.errors import FleetError, UsageError
from fleet.results import Result
from fleet.store.crawl.clearing import FRONTIER, Part, every_key, keys_by_part
from fleet.store.crawl.peek import size_keys
from fleet.store.lock import EXPIRY_SECONDS
from fleet.store.project.spiders import Keys

DEFAULT_PARTS: tuple[Part, ...] = (*FRONTIER, "failed")
ALL_PARTS: tuple[Part, ...] = (*DEFAULT_PARTS, "items")


@dataclass(frozen=True)
class PartSize:
    """`count` is None for a key with no number of entries, such as a project's own bitmap."""

    part: Part
    key: str | None
    count: int | None


@dataclass(frozen=True)
class Reset(Result):
    spider: str
    cleared: list[PartSize]
    kept: list[PartSize]


def stopped_crawl(fleet: Context, spider: str, *, ignore_unreachable: bool) -> Crawl:
    fleet.operator.progress("Looking at the hosts")
    crawl = take_snapshot(fleet, fleet.inventory.hosts, confirm=True).crawl(spider)
    if workers := crawl.workers:
        hosts = ", ".join(sorted({worker.host or "an unknown host" for worker in workers}))
        raise UsageError(
            f"{spider} has {len(workers)} running or pending worker(s), on {hosts}. "
            "Nothing was cleared.",
            f"Run `fleet stop {spider}` first.",
        )
    errors = crawl.snapshot.host_errors
    if errors and not ignore_unreachable:
        causes = "".join(f"\n{name}: {error.cause}" for name, error in errors.items())
        raise FleetError(
            f"Cannot be sure that {spider} has stopped everywhere. Nothing was cleared.{causes}",
            "No worker there sends heartbeats, but one that fleet did not start never does. "
            "If you know that none runs, add --ignore-unreachable.",
        )
    return crawl


@contextmanager
def no_drain(crawl: Crawl, parts: Collection[Part]) -> Iterator[None]:
    """Keep drains away while the items are cleared."""
    spider, key = crawl.name, crawl.keys.items
    if key is None or "items" not in parts:
        yield
        return
    lock = crawl.records.item_list(key).lock(f"{whoami()} (`fleet reset {spider}`)")
    if holder := lock.acquire():
        raise UsageError(
            f"{spider}'s items are being drained by {holder}. Nothing was cleared.",
            f"End that drain first. If it has died, its lock expires in {EXPIRY_SECONDS} s.",
        )
    try:
        yield
    finally:
        lock.release()


def refuse_shared_keys(crawl: Crawl, parts: Collection[Part]) -> None:
    spider, keys = crawl.name, crawl.keys
    users = {key: user for user, theirs in _others(crawl) for _, key in every_key(theirs)}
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


def shares_frontier(crawl: Crawl) -> bool:
    own = {crawl.keys.queue, crawl.keys.dupefilter}
    return any(key in own for _, theirs in _others(crawl) for _, key in every_key(theirs))


def _others(crawl: Crawl) -> Iterator[tuple[str, Keys]]:
    """The project's other spiders. One without spider info is taken to use default keys."""
    snapshot, inventory = crawl.snapshot, crawl.fleet.inventory
    deployed = snapshot.release.spiders if snapshot.release else ()
    for name in sorted({*snapshot.infos, *deployed, *inventory.spiders} - {crawl.name}):
        yield name, snapshot.crawl(name).keys


def size_up(crawl: Crawl, parts: Collection[Part]) -> Reset:
    """Work that dead workers held, or that `stop` had backed up, is put back and counted too."""
    records, keys = crawl.records, keys_by_part(crawl.keys)
    if (before := records.measure()).in_flight:
        refuse_wrong_types(before)
    records.restore_frontier()
    records.hand_back(records.lease_deadlines())

    crawl = replace(crawl)  # Its counts have changed.
    found = size_keys(crawl.fleet.store.client, list(keys.values()))
    counts = {part: crawl.entries_in(size) for part, size in zip(keys, found, strict=True)}
    if crawl.keys.more_starts:
        counts["seeds"] = crawl.counts.seeds
    counts["failed"] = crawl.counts.failed
    if (listed := counts.get("items")) is not None:
        staged = records.item_list(keys["items"]).count_staged()
        counts["items"] = listed + staged + records.refused_items().count()
    sizes = [PartSize(part, keys.get(part), counts[part]) for part in ALL_PARTS if part in counts]
    cleared = [size for size in sizes if size.part in parts]
    return Reset(crawl.name, cleared, kept=[size for size in sizes if size not in cleared])


def question_for(planned: Reset) -> str:
    lines = [f"This clears for good, from {planned.spider}:"]
    for size in planned.cleared:
        count = "?" if size.count is None else f"{size.count:,}"
        lines.append(f"  {size.part:<10} {count:>11}  {size.key or ''}".rstrip())
    if kept := [size.part for size in planned.kept if size.count != 0]:
        lines.append(f"It keeps: {', '.join(kept)}.")
    if "dupefilter" in kept and any(s.part == "queue" and s.count for s in planned.cleared):
        lines.append("The dupefilter will keep the cleared requests from being queued again.")
    return "\n".join(lines)
