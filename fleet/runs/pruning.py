"""Forgetting old runs, but never one whose items nobody has exported."""

from collections.abc import Iterable, Iterator

from fleet.context import Context
from fleet.crawls.snapshot import take_snapshot
from fleet.runs.crawl import RunCrawl
from fleet.store.project.runs import Run
from fleet.store.project.spiders import KEEP_ITEMS


def prune(fleet: Context, spiders: Iterable[str]) -> Iterator[str]:
    """Yields a warning for each spider that keeps more runs than it should."""
    runs = fleet.store.runs
    # Running the same command again reports on all of its runs.
    unfinished = {(run.command, run.batch) for run in runs.open()}
    for spider in dict.fromkeys(spiders):
        keep = fleet.inventory.spider(spider).keep_runs or fleet.inventory.project.keep_runs
        old = runs.get(runs.ids(spider)[keep:]).values()
        over = [run for run in old if (run.command, run.batch) not in unfinished]
        if kept := _forget(fleet, over) if over else []:
            yield (
                f"{len(kept):,} old run(s) of {spider} are kept beyond keep_runs, as nobody has "
                f"exported their items. Export the oldest with `fleet items --run {kept[-1].id} "
                f"-o FILE`, or discard them with `fleet reset --run {kept[-1].id}`."
            )


def unexported_items(crawl: RunCrawl) -> int:
    records = crawl.records
    listed = records.item_list(crawl.keys.items).count() if crawl.keys.items else 0
    was_asked_for = KEEP_ITEMS in crawl.run.settings or crawl.config.keep_items
    is_only_a_copy = crawl.info and crawl.info.delivers_items and not was_asked_for
    is_elsewhere = crawl.run.is_exported or is_only_a_copy
    return records.refused_items().count() + (0 if is_elsewhere else listed)


def forget(crawl: RunCrawl) -> None:
    """Its record goes last, so that an interruption leaves no key that nothing names."""
    for attempt in range(crawl.attempt + 1):
        RunCrawl.of(crawl.snapshot, crawl.run, attempt).delete()
    crawl.fleet.store.runs.forget(crawl.run)


def _forget(fleet: Context, runs: list[Run]) -> list[Run]:
    """Returns those that had to stay."""
    snapshot, kept = take_snapshot(fleet, ()), []
    for run in runs:
        if run.kind == "start":
            fleet.store.runs.forget(run)
        elif unexported_items(crawl := RunCrawl.of(snapshot, run)):
            kept.append(run)
        else:
            forget(crawl)
    return kept
