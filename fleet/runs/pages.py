"""A run's kept pages, as the operator's side sees them: finding, counting and pruning them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.inventory.spiders import RUNS_WITH_PAGES
from fleet.storage import StorageError
from fleet.storage.pages import KeptPages
from fleet.store import Store
from fleet.store.crawl.kept import KEEP_PAGES
from fleet.store.project.runs import Run


def pages_of(fleet: Context, run: Run) -> KeptPages:
    return KeptPages(fleet.store, fleet.storage, run.crawl, run.id)


def has_every_page(fleet: Context, run: Run) -> bool:
    """Whether it was keeping them all, and they were not pruned. Storage may have lost some."""
    pages = pages_of(fleet, run)
    if pages.has_more_than_samples:
        return True
    return bool(runs_to_keep(fleet, run)) and sum(pages.count()) >= (run.pages or 1)  # All failed.


def in_use(store: Store) -> set[str]:
    """The ids of the runs whose pages are being replayed, or built on."""
    sources = (run.replay or run.trust for run in (*store.runs.going(), *store.runs.trials()))
    return {source.run for source in sources if source}


def last_good(fleet: Context, alike: Iterable[Run]) -> Run | None:
    """Of like runs, the latest first: the one to build on. One that was cut short has less."""
    good = [run for run in alike if (run.is_good or run.repaired_by) and run.kind == "run"]
    good.sort(key=lambda run: run.outcome != "done")
    return next((run for run in good if pages_of(fleet, run).has_more_than_samples), None)


def run_of_crawl(crawl: Crawl) -> Run | None:
    """The run that the crawl's pages now belong to."""
    return crawl.run or crawl.fleet.store.runs.of_crawl(crawl.name)


def runs_to_keep(fleet: Context, run: Run) -> int:
    """What `keep_pages` comes to for this run. With 0 it keeps only samples."""
    desired = fleet.store.spiders.desired_states().get(run.spider) if run.kind == "start" else None
    asked = (desired or run).settings.get(KEEP_PAGES, "")
    usual = fleet.inventory.spider(run.spider).runs_with_pages
    return int(asked) if asked.isdecimal() else usual or RUNS_WITH_PAGES * bool(asked)


def sampled_urls(pages: KeptPages, field: str) -> list[str]:
    """Of the pages that were kept for an item without this field."""
    with suppress(StorageError):
        return [entry.url for entry in pages.entries(only_samples=True) if entry.lacks(field)]
    return []


def prune_pages(fleet: Context, alike: Sequence[Run], keep: int) -> None:
    """Of like runs, the latest first, leave only samples to all but the latest that kept more."""
    every = (pages_of(fleet, run) for run in alike if not run.is_going and run.has_fetched)
    with suppress(StorageError):
        old = [pages for pages in every if pages.has_more_than_samples][keep:]
        is_incremental = old and fleet.inventory.spider(alike[0].spider).incremental
        source = last_good(fleet, alike) if is_incremental else None
        for pages in old:
            if pages.run not in (source and source.id, *in_use(fleet.store)):
                pages.delete(but_samples=True)
