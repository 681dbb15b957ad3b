"""`sites` and `throttle`: each site's figures, and its rate limit."""

from dataclasses import dataclass
from typing import Literal

from fleet.context import Context
from fleet.crawls.sites import Site, top_sites
from fleet.crawls.view import Mode, view_of
from fleet.crawls.warnings import outdated_limits, warn_of
from fleet.errors import UsageError
from fleet.inventory.spiders import rate_and_site
from fleet.jobs.snapshot import take_snapshot
from fleet.results import Result
from fleet.runs.record import chosen_crawl
from fleet.specs import configured_limits
from fleet.store.crawl.lines import Sort
from fleet.store.crawl.politeness import EVERY_SITE

MAX_SITES = 1_000_000


@dataclass(frozen=True)
class Sites(Result):
    """`unsorted` seeds and requests are in no site's count, as no worker has looked at them."""

    spider: str
    sites: list[Site]
    has_more: bool
    unsorted: int


def list_sites(
    fleet: Context, spider: str | None, limit: int, sort: Sort, run: str | None = None
) -> Sites:
    view = chosen_crawl(fleet, spider, run)
    spider = view.name
    if view.mode is Mode.PLAIN:
        raise UsageError(
            f"{spider} runs without the worker runtime, which is what counts each site's pages.",
            f"`fleet queue {spider}` shows the top domains in its queue.",
        )
    sites, unsorted = top_sites(view, sort, limit + 1)
    return Sites(spider, sites[:limit], len(sites) > limit, unsorted)


@dataclass(frozen=True)
class Limit:
    """`domain` is None for every other site, and `rate` is None for no limit."""

    domain: str | None
    rate: float | None
    set_by: Literal["inventory", "throttle"]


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


def throttle(
    fleet: Context, spider: str, rate: str | None, domain: str | None, *, reset: bool
) -> Throttled:
    new_rate, site = rate_and_site(rate, domain, reset=reset)
    if reset or new_rate is not None:
        fleet.require_own_project()
    view = view_of(take_snapshot(fleet, ()), spider)
    if view.snapshot.release:
        fleet.release_with(spider)
    if view.is_only_for_runs and not reset:
        raise UsageError(
            f"{spider} is an ordinary spider, and `throttle` does not reach its runs.",
            f"Set rate_limit under [spiders.{spider}], or give `fleet run` -s DOWNLOAD_DELAY=N.",
        )
    some_lack_it = view.mode.has_runtime and view.plain_workers
    if (view.mode is Mode.PLAIN and not reset) or (some_lack_it and new_rate):
        raise UsageError(
            f"{spider} runs without the worker runtime, so no fleet-wide limit can hold.",
            f"`fleet status {spider}` says why. DOWNLOAD_DELAY slows each worker.",
        )
    stored = view.crawl.records.rate_limits
    if reset:
        stored.unthrottle(site)
    elif new_rate is not None:
        stored.throttle(site or EVERY_SITE, new_rate)

    warn_of(fleet, outdated_limits(view, view.workers))
    throttled = stored.throttled()
    rates = {EVERY_SITE: 0.0} | configured_limits(view.config) | throttled
    limits = [
        Limit(
            None if name == EVERY_SITE else name,
            rates[name] or None,
            "throttle" if name in throttled else "inventory",
        )
        for name in sorted(rates)
    ]
    left = stored.pauses(view.snapshot.now)
    pauses = [Pause(name, round(seconds, 1)) for name, seconds in sorted(left.items())]
    return Throttled(spider, limits, pauses, view.counts.parked)
