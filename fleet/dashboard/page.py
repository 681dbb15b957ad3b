"""What the page is sent, for the spider, run, time span and order that its reader chose."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import get_args

from fleet.commands.sites import Sites, list_sites, sites_of
from fleet.crawls.crawl import Crawl
from fleet.crawls.status import SpiderStatus
from fleet.crawls.view import find_crawl
from fleet.dashboard.activity import activity
from fleet.dashboard.feed import Reading
from fleet.dashboard.runs import last_runs, runs_view, shown_run
from fleet.store.crawl.lines import Sort
from fleet.store.project.runs import Run

SPANS = {"15m": 15 * 60, "1h": 3600, "6h": 6 * 3600, "24h": 24 * 3600}
SORTS: dict[str, Sort] = {sort: sort for sort in get_args(Sort)}
SITES = 10


def page_view(reading: Reading, asked: Mapping[str, str]) -> dict[str, object]:
    spider = _choose(reading, asked.get("spider"))
    warned = [run for run in reading.status.runs if run.warnings]  # A thousand can be queued.
    last = reading.runs and reading.once("last runs", partial(last_runs, reading.runs))
    return {
        "status": replace(reading.status, runs=warned),
        "machines": machines(reading.status.spiders),
        "last_runs": last or {},
        "spider": spider.name if spider else None,
        **(_of_spider(reading, spider, asked) if spider else {}),
        "age": reading.age,
    }


def machines(spiders: Iterable[SpiderStatus]) -> dict[str, dict[str, float | None]]:
    """Scrapyd tells nothing of its machine, so only hosts with a live worker are here."""
    return {
        worker.host: worker.heartbeat.machine
        for spider in spiders
        for worker in spider.all_workers
        if worker.host and worker.heartbeat and worker.state != "silent"
    }


def crawl_sites(reading: Reading, spider: SpiderStatus, limit: int, sort: Sort) -> Sites | None:
    """Only the worker runtime counts by site, and only it knows how many requests `failed`."""
    if spider.failed is None:
        return None

    def read() -> Sites:
        return sites_of(find_crawl(reading.fleet, spider.name), limit, sort)

    return reading.once(("sites", spider.name, limit, sort), read)


def _choose(reading: Reading, asked: str | None) -> SpiderStatus | None:
    """The one that was asked for. If none was, one with something to show."""
    spiders = reading.status.spiders
    if asked:
        return next((spider for spider in spiders if spider.name == asked), None)

    def dullness(spider: SpiderStatus) -> tuple[bool, bool, float]:
        runs = spider.latest_runs
        has_workers = spider.workers or (runs and runs.workers)
        ended_at = (runs.ended_at or reading.status.time) if runs else 0
        return not has_workers, not spider.has_lasting_crawl, -ended_at

    return min(spiders, key=dullness, default=None)


def _of_spider(
    reading: Reading, spider: SpiderStatus, asked: Mapping[str, str]
) -> dict[str, object]:
    span, sort = SPANS.get(asked.get("span", "")), SORTS.get(asked.get("sort", ""), "queued")
    name, run_id, runs = spider.name, asked.get("run"), None
    if history := reading.runs:
        run = reading.once(("run", name, run_id), partial(shown_run, history, name, run_id))
        runs = reading.once(("runs", name, run and run.id), partial(runs_view, history, name, run))
        # Unless a run is asked for, it must not hide a crawl that has workers.
        if run and run.kind == "run" and (run_id or not spider.workers):
            crawl = reading.once(("crawl", run.id), partial(Crawl.of_run, reading.fleet, run))
            return {"runs": runs, **(_of_run(reading, run, crawl, span, sort) if crawl else {})}
    read = spider.keys and partial(activity, reading.fleet, name, spider.keys, span)
    return {
        "runs": runs,
        "activity": read and reading.once(("activity", name, span), read),
        "sites": crawl_sites(reading, spider, SITES, sort),
    }


def _of_run(
    reading: Reading, run: Run, crawl: Crawl, span: int | None, sort: Sort
) -> dict[str, object]:
    fleet = reading.fleet
    span = span if run.is_going else None
    read_activity = partial(activity, fleet, crawl.id, crawl.keys, span, has_ended=not run.is_going)
    read_sites = partial(list_sites, fleet, run.spider, SITES, sort, run.id)
    return {
        "of_run": run.id,
        "activity": reading.once(("activity", crawl.id, span), read_activity),
        "sites": reading.once(("sites", crawl.id, SITES, sort), read_sites),
    }
