"""Clear a stopped crawl or parts of it, or discard a run."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context, whoami
from fleet.control.lasting import settle_locked
from fleet.crawls.crawl import Crawl, refuse_wrong_types
from fleet.crawls.ownership import refuse_others_data, refuse_shared_keys
from fleet.crawls.probe import with_certain_keys
from fleet.crawls.view import CrawlView, find_crawl, look_again, view_of, view_of_run
from fleet.errors import FleetError, UsageError
from fleet.jobs.snapshot import take_snapshot
from fleet.results import Result
from fleet.runs.files import RunFile
from fleet.runs.record import find_run, forget_run
from fleet.store.crawl.clearing import FRONTIER, Part, keys_by_part
from fleet.store.crawl.frontier import size_keys
from fleet.store.lock import EXPIRY_SECONDS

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


def reset(
    fleet: Context, spider: str, parts: Collection[Part], *, ignore_unreachable: bool = False
) -> Reset:
    find_crawl(fleet, spider)  # A misspelled name need not wait for the lock or the hosts.
    with fleet.locked(f"reset {spider}", SHORT_LOCK_WAIT_SECONDS) as lock:
        stopped = stopped_crawl(fleet, spider, ignore_unreachable=ignore_unreachable)
        view = with_certain_keys(stopped, parts)
        refuse_shared_keys(view, parts)
        refuse_others_data(view, parts)
        if unreachable := stopped.snapshot.host_errors:
            fleet.operator.warn(f"No answer from {', '.join(unreachable)}. Going on, as asked.")
        with no_drain(view.crawl, parts):
            fleet.confirm(question_for(size_up(view, parts)))
            # The answer may have taken long, and anyone can have Scrapyd start a job.
            stopped_crawl(fleet, spider, ignore_unreachable=ignore_unreachable)
            if not lock.renew():
                raise FleetError("The lock expired. Nothing was cleared.", "Run this again.")
            settle_locked(view)
            result = size_up(view, parts)
            view.crawl.records.clearing.clear(parts)
            return result


def reset_run(fleet: Context, spider: str | None, typed: str) -> Reset:
    fleet.require_own_project()
    run = find_run(fleet, spider, typed)
    if run.kind == "start":
        raise UsageError(
            f"Run {run.id} was begun by `fleet start`.", f"Use `fleet reset {run.spider}`."
        )
    if run.is_going:
        raise UsageError(
            f"Run {run.id} is {run.outcome}. Nothing was cleared.",
            f"Run `fleet stop --run {run.id}` first.",
        )
    view = view_of_run(take_snapshot(fleet, ()), run)
    result = size_up(view, ALL_PARTS)
    unwritten = "\nIts output will never be written." * run.owes_output
    fleet.confirm(f"{question_for(result)}\nRun {run.id} is forgotten.{unwritten}")
    forget_run(fleet, run)
    if file := RunFile.of(run):
        file.remove()
    return result


def stopped_crawl(fleet: Context, spider: str, *, ignore_unreachable: bool) -> CrawlView:
    fleet.operator.progress("Looking at the hosts")
    view = view_of(take_snapshot(fleet, fleet.inventory.hosts, confirm=True), spider)
    if workers := view.workers:
        hosts = ", ".join(sorted({worker.host or "an unknown host" for worker in workers}))
        raise UsageError(
            f"{spider} has {len(workers)} running or pending worker(s), on {hosts}. "
            "Nothing was cleared.",
            f"Run `fleet stop {spider}` first.",
        )
    errors = view.snapshot.host_errors
    if errors and not ignore_unreachable:
        causes = "".join(f"\n{name}: {error.cause}" for name, error in errors.items())
        raise FleetError(
            f"Cannot be sure that {spider} has stopped everywhere. Nothing was cleared.{causes}",
            "No worker there sends heartbeats, but one that fleet did not start never does. "
            "If you know that none runs, add --ignore-unreachable.",
        )
    return view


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


def size_up(view: CrawlView, parts: Collection[Part]) -> Reset:
    """Work that dead workers held, or that `stop` had backed up, is put back and counted too."""
    records, keys = view.crawl.records, keys_by_part(view.keys)
    if (before := records.measure()).in_flight:
        refuse_wrong_types(before)
    records.restore_frontier()
    records.hand_back(records.lease_deadlines())

    view = look_again(view)
    found = size_keys(view.crawl.fleet.store.client, list(keys.values()))
    counts = {part: view.entries_in(size) for part, size in zip(keys, found, strict=True)}
    if view.keys.more_starts:
        counts["seeds"] = view.counts.seeds
    counts["failed"] = view.counts.failed
    if (listed := counts.get("items")) is not None:
        staged = records.item_list(keys["items"]).count_staged()
        counts["items"] = listed + staged + records.refused_items().count()
    sizes = [PartSize(part, keys.get(part), counts[part]) for part in ALL_PARTS if part in counts]
    cleared = [size for size in sizes if size.part in parts]
    return Reset(view.name, cleared, kept=[size for size in sizes if size not in cleared])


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
