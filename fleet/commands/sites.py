"""Show how much each site has queued, fetched and failed. Looking changes nothing."""

from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.sites import Site, top_sites
from fleet.crawls.view import Mode
from fleet.errors import UsageError
from fleet.results import Result
from fleet.runs.record import chosen_crawl
from fleet.store.crawl.lines import Sort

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
