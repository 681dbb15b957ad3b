"""Finding a URL in a dupefilter, to take it out."""

import hashlib
import json
from collections.abc import Iterator
from importlib import metadata

from w3lib.url import canonicalize_url, safe_url_string

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.errors import FleetError, UsageError
from fleet.seeds.urls import url_problem
from fleet.store.crawl.peek import size_keys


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


def other_fingerprints(crawl: Crawl, *, all_found: bool) -> Iterator[str]:
    """w3lib decides a URL's canonical form, and its releases differ on some URLs."""
    jobs, own = crawl.fleet.store.jobs.history().values(), metadata.version("w3lib")
    beats = (job.heartbeat for job in jobs if job.heartbeat and job.spider == crawl.name)
    used = {beat.versions["w3lib"] for beat in beats if "w3lib" in beat.versions}
    # With several in use, a URL that was found may be there under a second fingerprint too.
    if (others := sorted(used - {own})) and (len(used) > 1 or not all_found):
        yield (
            f"{crawl.name} has run with w3lib {', '.join(others)}, and this machine has {own}. "
            "They may give a URL different fingerprints, so one may be left in the dupefilter. "
            f"To be sure, run pip install w3lib=={others[0]} here, and forget it again."
        )


def refuse_other_dupefilters(crawl: Crawl) -> None:
    spider, keys, shape = crawl.name, crawl.keys, crawl.counts.dupefilter_shape
    instead = (
        "Request those URLs with dont_filter=True, as seeds usually are (`fleet seed`), "
        f"or forget everything with `fleet reset {spider} --dupefilter`."
    )
    if keys.dupefilter is None:
        raise FleetError(
            f"{spider} has no dupefilter in Redis that fleet knows of.",
            f"If it keeps one there, set dupefilter_key under [spiders.{spider}].",
        )
    [found] = size_keys(crawl.fleet.store.client, [keys.dupefilter])
    if found.type not in ("none", "zset" if shape.kind == "expiring" else "set"):
        looks = "a Bloom filter or other bitmap" if found.type == "string" else f"a {found.type}"
        raise FleetError(
            f"The dupefilter {found.key} is {looks}, so one URL cannot be taken out of it.", instead
        )
    if crawl.info and crawl.info.own_fingerprint:
        raise FleetError(
            f"{spider}'s dupefilter computes its own fingerprints, so fleet cannot tell which one "
            "is a URL's.",
            instead,
        )
