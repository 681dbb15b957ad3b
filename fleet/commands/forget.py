"""Let some URLs be crawled again."""

from collections.abc import Iterable
from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.forgetting import (
    checked_fingerprint,
    other_fingerprints,
    refuse_other_dupefilters,
)
from fleet.crawls.ownership import refuse_others_data
from fleet.crawls.snapshot import find_crawl
from fleet.crawls.warnings import warn_of
from fleet.jobs.probe import with_certain_keys
from fleet.results import Result


@dataclass(frozen=True)
class Forgotten(Result):
    spider: str
    forgotten: list[str]
    not_found: list[str]


def forget(fleet: Context, spider: str, urls: Iterable[str]) -> Forgotten:
    fingerprints = {url: checked_fingerprint(fleet, url) for url in map(str.strip, urls)}
    fleet.require_own_project()
    crawl = with_certain_keys(find_crawl(fleet, spider), ["dupefilter"])
    refuse_others_data(crawl, ["dupefilter"])
    refuse_other_dupefilters(crawl)
    found = crawl.records.clearing.forget(fingerprints)

    # Two spellings of one URL share a fingerprint, which only the first of them finds.
    removed = {fingerprints[url] for url in found if found[url].in_dupefilter}
    result = Forgotten(spider, [], [])
    for url, places in found.items():
        was_known = places.was_start_url or fingerprints[url] in removed
        (result.forgotten if was_known else result.not_found).append(fleet.inventory.redact(url))
    if result.not_found and not crawl.keys.dupefilter_type:
        fleet.operator.warn(
            f"{spider}'s dupefilter is not known to be Scrapy-Redis's own, so it may hold a URL "
            "in a form that fleet cannot find."
        )
    warn_of(fleet, other_fingerprints(crawl, all_found=not result.not_found))
    return result
