"""`sites` and `throttle`: each site's figures, and its rate limit."""

from dataclasses import dataclass, replace
from typing import Literal

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.sites import Site, top_sites
from fleet.crawls.view import CrawlView, Mode
from fleet.errors import UsageError
from fleet.findings.table import Shown, warn_of_crawl
from fleet.inventory.spiders import rate_and_site
from fleet.results import Result
from fleet.runs.lookup import chosen_crawl, latest_runs, shown_crawl
from fleet.runs.rules import (
    crawl_to_steer,
    limits_of,
    pass_on_rules,
    who_must_follow,
    would_ignore_rules,
)
from fleet.specs import configured_limits
from fleet.store.crawl.lines import Sort
from fleet.store.crawl.politeness import EVERY_SITE
from fleet.store.project.runs import Run

MAX_SITES = 1_000_000


@dataclass(frozen=True)
class Sites(Result):
    """`unsorted` seeds and requests are in no site's count, as no worker has looked at them."""

    spider: str
    sites: list[Site]
    has_more: bool
    unsorted: int
    run: str | None = None


def list_sites(
    fleet: Context, spider: str | None, limit: int, sort: Sort, run: str | None = None
) -> Sites:
    return sites_of(shown_crawl(fleet, spider, run), limit, sort)


def sites_of(view: CrawlView, limit: int, sort: Sort) -> Sites:
    spider = view.name
    if view.mode is Mode.PLAIN:
        raise UsageError(
            f"{spider} runs without the worker runtime, which is what counts each site's pages.",
            f"`fleet queue {spider}` shows the top domains in its queue.",
        )
    sites, unsorted = top_sites(view, sort, limit + 1)
    return Sites(spider, sites[:limit], len(sites) > limit, unsorted, view.crawl.run_id)


@dataclass(frozen=True)
class Limit:
    """`domain` is None for every other site, and `rate` is None for no limit.

    With a `run`, it was set for that one alone.
    """

    domain: str | None
    rate: float | None
    set_by: Literal["inventory", "throttle"]
    run: str | None = None


@dataclass(frozen=True)
class Pause:
    site: str
    seconds_left: float


@dataclass(frozen=True)
class Throttled(Result):
    spider: str
    limits: list[Limit]
    pauses: list[Pause]
    parked: int
    run: str | None = None


def throttle(
    fleet: Context,
    spider: str | None,
    rate: str | None,
    domain: str | None,
    *,
    reset: bool,
    run: str | None = None,
) -> Throttled:
    new_rate, site = rate_and_site(rate, domain, reset=reset)
    if new_rate is None and not reset:
        view = chosen_crawl(fleet, spider, run)
        # The limits of a run that has ended could be taken for those that the next one gets.
        is_going = run is None and any(each.is_going for each in latest_runs(view))
        return _limits([shown_crawl(fleet, spider, run) if is_going else view])
    view = crawl_to_steer(fleet, spider, run)
    if view.snapshot.release and run is None:
        fleet.release_with(view.name)
    followers = [] if reset else who_must_follow(view)
    if new_rate and any(map(would_ignore_rules, followers)):
        raise UsageError(
            f"{view.name} runs without the worker runtime, so no fleet-wide limit can hold.",
            f"`fleet status {view.name}` says why. DOWNLOAD_DELAY slows each worker.",
        )
    _change_limit(view.crawl, site, new_rate)
    views = pass_on_rules(view)
    for own in (each.crawl.run for each in views[1:]):
        if own and own.own_limits:
            fleet.listener.warn(
                f"Run {own.id} keeps its own limits. `fleet throttle --run {own.id}` shows them."
            )
    return _limits(views)


def _change_limit(crawl: Crawl, site: str | None, rate: float | None) -> None:
    """No `rate` removes the site's limit, or with no `site`, all of them."""

    def changed(run: Run) -> Run:
        if rate is not None:
            return replace(run, own_limits=run.own_limits | {site or EVERY_SITE: rate})
        kept = {name: each for name, each in run.own_limits.items() if site not in (None, name)}
        return replace(run, own_limits=kept)

    if crawl.run:
        crawl.fleet.store.runs.update(crawl.run.id, changed)
    elif rate is None:
        crawl.records.rate_limits.unthrottle(site)
    else:
        crawl.records.rate_limits.throttle(site or EVERY_SITE, rate)


def _limits(views: list[CrawlView]) -> Throttled:
    """Those of the first crawl, with the pauses and the parked work of them all."""
    view, run = views[0], views[0].crawl.run
    if not run:
        warn_of_crawl(view, Shown.THROTTLE)
    throttled = limits_of(view.crawl)
    rates = {EVERY_SITE: 0.0} | configured_limits(view.config) | throttled
    limits = [
        Limit(
            None if name == EVERY_SITE else name,
            rates[name] or None,
            "throttle" if name in throttled else "inventory",
            run.id if run and name in run.own_limits else None,
        )
        for name in sorted(rates)
    ]
    now = view.snapshot.now
    left = dict(sorted(p for v in views for p in v.crawl.records.rate_limits.pauses(now).items()))
    pauses = [Pause(name, round(seconds, 1)) for name, seconds in left.items()]
    parked = sum(each.counts.parked for each in views)
    return Throttled(view.name, limits, pauses, parked, view.crawl.run_id)
