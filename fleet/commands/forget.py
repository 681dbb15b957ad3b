"""Let some URLs be crawled again."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata

from w3lib.url import canonicalize_url, safe_url_string

from fleet.context import Context
from fleet.crawls.ownership import refuse_others_data
from fleet.crawls.probe import with_certain_keys
from fleet.crawls.view import CrawlView, find_crawl
from fleet.crawls.warnings import warn_of
from fleet.errors import FleetError, UsageError
from fleet.results import Result
from fleet.seeds.urls import url_problem
from fleet.store.crawl.frontier import size_keys


@dataclass(frozen=True)
class Forgotten(Result):
    spider: str
    forgotten: list[str]
    not_found: list[str]


def forget(fleet: Context, spider: str, urls: Iterable[str]) -> Forgotten:
    fingerprints = {url: checked_fingerprint(fleet, url) for url in map(str.strip, urls)}
    fleet.require_own_project()
    view = with_certain_keys(find_crawl(fleet, spider), ["dupefilter"])
    refuse_others_data(view, ["dupefilter"])
    refuse_other_dupefilters(view)
    found = view.crawl.records.clearing.forget(fingerprints)

    # Two spellings of one URL share a fingerprint, which only the first of them finds.
    removed = {fingerprints[url] for url in found if found[url].in_dupefilter}
    result = Forgotten(spider, [], [])
    for url, places in found.items():
        was_known = places.was_start_url or fingerprints[url] in removed
        (result.forgotten if was_known else result.not_found).append(fleet.inventory.redact(url))
    if result.not_found and not view.keys.dupefilter_type:
        fleet.operator.warn(
            f"{spider}'s dupefilter is not known to be Scrapy-Redis's own, so it may hold a URL "
            "in a form that fleet cannot find."
        )
    warn_of(fleet, other_fingerprints(view, all_found=not result.not_found))
    return result


def fingerprint(url: str) -> str:
    """What Scrapy-Redis keeps in the dupefilter for `Request(url)`."""
    request = {"method": "GET", "url": canonicalize_url(safe_url_string(url)), "body": ""}
    data = json.dumps(request, sort_keys=True).encode()
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def checked_fingerprint(fleet: Context, url: str) -> str:
    if not (problem := url_problem(url)):
        try:
            return fingerprint(url)
        except ValueError:
            problem = "it is malformed"
    raise UsageError(
        f"Cannot forget {fleet.inventory.redact(url)!r}: {problem}. Nothing was changed.",
        "Give a whole URL, such as https://example.com/.",
    )


def other_fingerprints(view: CrawlView, *, all_found: bool) -> Iterator[str]:
    """w3lib decides a URL's canonical form, and its releases differ on some URLs."""
    jobs, own = view.crawl.fleet.store.jobs.history().values(), metadata.version("w3lib")
    beats = (job.heartbeat for job in jobs if job.heartbeat and job.spider == view.name)
    used = {beat.versions["w3lib"] for beat in beats if "w3lib" in beat.versions}
    # With several in use, a URL that was found may be there under a second fingerprint too.
    if (others := sorted(used - {own})) and (len(used) > 1 or not all_found):
        yield (
            f"{view.name} has run with w3lib {', '.join(others)}, and this machine has {own}. "
            "They may give a URL different fingerprints, so one may be left in the dupefilter. "
            f"To be sure, run pip install w3lib=={others[0]} here, and forget it again."
        )


def refuse_other_dupefilters(view: CrawlView) -> None:
    spider, keys, shape = view.name, view.keys, view.counts.dupefilter_shape
    instead = (
        "Request those URLs with dont_filter=True, as seeds usually are (`fleet seed`), "
        f"or forget everything with `fleet reset {spider} --dupefilter`."
    )
    if keys.dupefilter is None:
        raise FleetError(
            f"{spider} has no dupefilter in Redis that fleet knows of.",
            f"If it keeps one there, set dupefilter_key under [spiders.{spider}].",
        )
    [found] = size_keys(view.crawl.fleet.store.client, [keys.dupefilter])
    if found.type not in ("none", "zset" if shape.kind == "expiring" else "set"):
        looks = "a Bloom filter or other bitmap" if found.type == "string" else f"a {found.type}"
        raise FleetError(
            f"The dupefilter {found.key} is {looks}, so one URL cannot be taken out of it.", instead
        )
    if view.info and view.info.own_fingerprint:
        raise FleetError(
            f"{spider}'s dupefilter computes its own fingerprints, so fleet cannot tell which one "
            "is a URL's.",
            instead,
        )
