"""Let some URLs be crawled again."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass

from w3lib.url import canonicalize_url, safe_url_string

from fleet.errors import FleetError, UsageError
from fleet.operations.certain_keys import certain_crawl
from fleet.operations.context import Fleet
from fleet.seeds.urls import url_problem
from fleet.store.crawl.clearing import Clearing
from fleet.store.crawl.dupefilters import Dupefilter
from fleet.store.crawl.peek import size_keys
from fleet.store.project.spiders import Keys, SpiderInfo


@dataclass(frozen=True)
class Forgotten:
    spider: str
    forgotten: list[str]
    not_found: list[str]


def forget(fleet: Fleet, spider: str, urls: Iterable[str]) -> Forgotten:
    fingerprints = {url: _checked_fingerprint(fleet, url) for url in map(str.strip, urls)}
    crawl = certain_crawl(fleet, spider, ["dupefilter"])
    keys, shape = crawl.keys, crawl.measure().dupefilter_shape
    profile = fleet.store.spiders.infos().get(spider)
    _refuse_other_dupefilters(fleet, spider, keys, profile, shape)
    clearing = Clearing(fleet.store.client, fleet.store.names.crawl(spider), keys)
    found = clearing.forget(fingerprints)

    # Two spellings of one URL share a fingerprint, which only the first of them finds.
    removed = {fingerprints[url] for url in found if found[url].in_dupefilter}
    result = Forgotten(spider, [], [])
    for url, places in found.items():
        was_known = places.was_start_url or fingerprints[url] in removed
        (result.forgotten if was_known else result.not_found).append(fleet.inventory.redact(url))
    if result.not_found and not keys.dupefilter_type:
        fleet.operator.warn(
            f"{spider}'s dupefilter is not known to be Scrapy-Redis's own, so it may hold a URL "
            "in a form that fleet cannot find."
        )
    return result


def fingerprint(url: str) -> str:
    """What Scrapy-Redis keeps in the dupefilter for `Request(url)`."""
    request = {"method": "GET", "url": canonicalize_url(safe_url_string(url)), "body": ""}
    data = json.dumps(request, sort_keys=True).encode()
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _checked_fingerprint(fleet: Fleet, url: str) -> str:
    if not (problem := url_problem(url)):
        try:
            return fingerprint(url)
        except ValueError:
            problem = "it is malformed"
    raise UsageError(
        f"Cannot forget {fleet.inventory.redact(url)!r}: {problem}. Nothing was changed.",
        "Give a whole URL, such as https://example.com/.",
    )


def _refuse_other_dupefilters(
    fleet: Fleet, spider: str, keys: Keys, profile: SpiderInfo | None, shape: Dupefilter
) -> None:
    instead = (
        "Request those URLs with dont_filter=True, as seeds usually are (`fleet seed`), "
        f"or forget everything with `fleet reset {spider} --dupefilter`."
    )
    if keys.dupefilter is None:
        raise FleetError(
            f"{spider} has no dupefilter in Redis that fleet knows of.",
            f"If it keeps one there, set dupefilter_key under [spiders.{spider}].",
        )
    [found] = size_keys(fleet.store.client, [keys.dupefilter])
    if found.type not in ("none", "zset" if shape.kind == "expiring" else "set"):
        looks = "a Bloom filter or other bitmap" if found.type == "string" else f"a {found.type}"
        raise FleetError(
            f"The dupefilter {found.key} is {looks}, so one URL cannot be taken out of it.", instead
        )
    if profile and profile.own_fingerprint:
        raise FleetError(
            f"{spider}'s dupefilter computes its own fingerprints, so fleet cannot tell which one "
            "is a URL's.",
            instead,
        )
