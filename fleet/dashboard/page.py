"""What the page is sent: the whole fleet in brief, and in detail what its reader chose."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import get_args

from fleet.commands.sites import Sites, sites_of
from fleet.commands.status import Status
from fleet.crawls.crawl import Crawl
from fleet.crawls.status import SpiderStatus
from fleet.crawls.view import look
from fleet.dashboard.activity import activity
from fleet.dashboard.failures import FailureLists, failure_page, kept_view
from fleet.dashboard.feed import Reading
from fleet.dashboard.overview import LatestOfEach, Night, SpiderRow, last_night, spider_rows
from fleet.dashboard.runs import RunHistory, default_run, runs_view
from fleet.store.crawl.lines import Sort
from fleet.store.project.runs import Run

SPANS = {"15m": 15 * 60, "1h": 3600, "6h": 6 * 3600, "24h": 24 * 3600}
SORTS: dict[str, Sort] = {sort: sort for sort in get_args(Sort)}
SITES = 10
_OF_STATUS = ("project", "time", "release", "redis", "hosts")

View = dict[str, object]


def page_view(reading: Reading, lists: FailureLists, asked: Mapping[str, str]) -> View:
    status = reading.status
    night, rows = reading.once("overview", partial(_overview, reading)) or (None, [])
    spider, run, missing = _choose(reading, rows, asked.get("spider"), asked.get("run"))
    view: View = {
        "status": {name: getattr(status, name) for name in _OF_STATUS},
        "night": night,
        "is_night_unknown": _latest(reading) is None,
        "spiders": rows,
        "warnings": _warnings(status, spider),
        "machines": machines(status.spiders),
        "workers": _workers(status),
        "spider": spider,
        "missing": missing,
    }
    if spider and (history := reading.runs):
        read = partial(runs_view, history, spider, run)
        view["runs"] = reading.once(("runs", spider, run and run.id), read)
    if spider and not missing:
        view |= _of_crawl(reading, lists, spider, run, asked)
    return view | {"age": reading.age}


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
    return _sites(reading, Crawl.of(reading.snapshot, spider.name), limit, sort)


def _sites(reading: Reading, crawl: Crawl, limit: int, sort: Sort) -> Sites | None:
    def read() -> Sites:
        return sites_of(look(crawl, reading.snapshot), limit, sort)

    return reading.once(("sites", crawl.id, limit, sort), read)


def _latest(reading: Reading) -> LatestOfEach | None:
    history = reading.runs
    return reading.once("latest", partial(LatestOfEach.of, history)) if history else None


def _overview(reading: Reading) -> tuple[Night | None, list[SpiderRow]]:
    latest = _latest(reading) or LatestOfEach()
    night = last_night(latest, reading.snapshot.now)
    return night, spider_rows(reading.status.spiders, latest, night)


def _warnings(status: Status, chosen: str | None) -> list[View]:
    """Those of the chosen spider come first."""
    found = [(spider.name, None, spider.warnings) for spider in status.spiders]
    return [
        {"spider": spider, "run": run, "text": text}
        for spider, run, texts in sorted(
            [*found, *((run.spider, run.id, run.warnings) for run in status.runs)],
            key=lambda each: each[0] != chosen,
        )
        for text in texts
    ]


def _workers(status: Status) -> list[View]:
    return [
        {"spider": spider.name, "run": run, "worker": worker}
        for spider in status.spiders
        for run, workers in [
            (None, spider.by_worker),
            *(spider.latest_runs.workers_by_run.items() if spider.latest_runs else ()),
        ]
        for worker in workers
    ]


def _choose(
    reading: Reading, rows: list[SpiderRow], spider: str | None, run_id: str | None
) -> tuple[str | None, Run | None, View | None]:
    """The spider and the run to show, and what was asked for but is missing."""
    history, names = reading.runs, [row.name for row in rows]
    run = None
    if history and run_id:
        run = reading.once(("run", run_id), partial(history.find, run_id))
    if run and spider in (None, run.spider):
        return run.spider, run, None
    if spider and spider not in names:
        return None, None, {"kind": "spider", "name": spider} if history else None
    if history and run_id:
        return spider, None, {"kind": "run", "name": run_id}
    spider = spider or next(iter(names), None)
    return spider, _default_run(reading, history, spider) if history and spider else None, None


def _default_run(reading: Reading, history: RunHistory, spider: str) -> Run | None:
    latest = _latest(reading) or LatestOfEach()
    broken = [run.id for run in latest.broken if run.spider == spider]
    return reading.once(("run of", spider), partial(default_run, history, spider, broken))


def _of_crawl(
    reading: Reading, lists: FailureLists, name: str, run: Run | None, asked: Mapping[str, str]
) -> View:
    """The charts, sites, failures and items: of the run, or else of the spider's lasting crawl."""
    span, sort = SPANS.get(asked.get("span", "")), SORTS.get(asked.get("sort", ""), "queued")
    spider = next((s for s in reading.status.spiders if s.name == name), SpiderStatus(name, 0))
    fleet, is_pinned = reading.fleet, bool(asked.get("run"))
    if spider.workers and not is_pinned:  # Only a run that is asked for may hide such a crawl.
        run = None
    if run and run.kind == "start":
        current = reading.once(("current", name), partial(fleet.store.runs.of_crawl, name))
        if current.id != run.id if current else is_pinned:
            return {"of_run": run.id, "is_gone": True}
    crawl = Crawl.of(reading.snapshot, name) if reading.status.redis.reachable else None
    if run and run.kind == "run":
        crawl = reading.once(("crawl", run.id), partial(Crawl.of_run, fleet, run))
        sites = crawl and _sites(reading, crawl, SITES, sort)
    else:
        sites = crawl_sites(reading, spider, SITES, sort)
    if crawl is None:
        return {"has_crawl": True}
    has_ended = bool(crawl.run and not crawl.run.is_going)
    span = None if has_ended else span
    reason, page = asked.get("reason") or None, _page_number(asked.get("page", ""))
    read_activity = partial(activity, fleet, crawl.id, crawl.keys, span, has_ended=has_ended)
    read_failures = partial(failure_page, crawl, lists, reason, page)
    is_open = bool(asked.get("kept"))
    read_kept = partial(kept_view, crawl, with_samples=is_open)
    return {
        "has_crawl": True,
        "of_run": crawl.run_id,
        "sites": sites,
        "activity": reading.once(("activity", crawl.id, span), read_activity),
        "failures": reading.once(("failures", crawl.id, reason, page), read_failures),
        "kept": reading.once(("kept", crawl.id, is_open), read_kept),
    }


def _page_number(typed: str) -> int:
    return max(1, int(typed[:9])) if typed.isdecimal() else 1
