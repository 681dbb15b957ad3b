"""Each site's share of a crawl, and the rules and the budget that keep a crawl off a site."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from fleet.crawls.queue import URL_BYTES, read_url
from fleet.crawls.view import CrawlView, excluded_domains
from fleet.store.crawl.exclusions import host_of
from fleet.store.crawl.frontier import QueuePeek, size_keys
from fleet.store.crawl.lines import SiteCounts, Sort

SiteState = Literal["crawling", "resting", "paused", "idle", "done", "excluded", "budget spent"]
# Reading this many seeds and requests takes a fraction of a second.
MAX_UNSORTED_READ = 10_000


@dataclass(frozen=True)
class Site:
    site: str
    queued: int
    pages: int
    failed: int
    pages_per_second: float
    state: SiteState


def top_sites(view: CrawlView, sort: Sort, limit: int) -> tuple[list[Site], int]:
    """Also returns how many seeds and requests are in no site's count."""
    lines, excluded = view.crawl.records.lines, excluded_domains(view.crawl)
    unsorted = lines.count_unsorted()
    read = _sites_in_intake(view) if 0 < unsorted <= MAX_UNSORTED_READ else Counter()
    sites = [
        Site(
            *(row.site, row.queued, row.pages, row.failed),
            pages_per_second=round(row.pages_per_second, 1),
            state="excluded" if excluded.rule_for_site(row.site) else _state(view, row),
        )
        for row in lines.top(sort, limit, view.snapshot.now, read)
    ]
    return sites, max(unsorted - read.total(), 0) + view.counts.own_requests


def _sites_in_intake(view: CrawlView) -> Counter[str]:
    client, keys = view.crawl.fleet.store.client, view.keys
    sites: Counter[str] = Counter()
    for size in size_keys(client, list(filter(None, [*keys.starts, keys.queue]))):
        for entry in QueuePeek(client, size).sample(MAX_UNSORTED_READ, URL_BYTES):
            if site := host_of(read_url(entry.beginning, is_seed=size.key != keys.queue) or ""):
                sites[site] += 1
    return sites


def _state(view: CrawlView, row: SiteCounts) -> SiteState:
    budget, counts = view.config.max_pages_per_site, view.counts
    if budget and row.pages >= budget:
        return "budget spent"
    if not counts.remaining:
        return "done"
    is_crawl_resting = any(not (rest.site or rest.host) for rest in view.rests)
    if row.held_for is not None or (row.queued and is_crawl_resting):
        return "resting"
    if row.queued:
        return "crawling" if view.workers else "paused"
    # Requests in flight are not counted by site, and any page may yet link to this one.
    return "crawling" if view.workers and row.pages_per_second else "idle"
