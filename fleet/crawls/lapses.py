"""Where workers found that a guarantee did not hold, though the spider info may claim it."""

import shlex
from collections.abc import Iterator

from fleet.crawls.crawl import Crawl
from fleet.store.advice import failed_self_test
from fleet.store.crawl.exclusions import Rule


def failed_self_tests(crawl: Crawl) -> Iterator[str]:
    """The spider info is from one host, and the others may have another Scrapy."""
    said = crawl.info.untrusted_scrapy if crawl.info else None
    for scrapy, workers in _counters_of(crawl, "failed_self_test").items():
        if scrapy != said:
            yield failed_self_test(scrapy, f"{workers} worker(s) of this crawl ran")


def unclaimed_results(crawl: Crawl) -> Iterator[str]:
    if count := crawl.counts.counters.get("unclaimed"):
        yield (
            f"{count:,} item(s) or request(s) arrived with no claim, as fleet could not tell which "
            "page they came from. A crash may lose them or store them twice."
        )
    handed_on = _counters_of(crawl, "handed_on")
    for pipeline in sorted(_counters_of(crawl, "not_handed_on").keys() - handed_on.keys()):
        yield (
            f"{pipeline} has passed no item to RedisPipeline.process_item. If it writes to Redis "
            "directly, a crash may store an item twice."
        )


def abandoned_rules(crawl: Crawl) -> Iterator[str]:
    for pattern in _counters_of(crawl, "slow_rule"):
        if Rule("match", pattern) in crawl.records.exclusions.rules():
            yield (
                f"Workers gave up the rule --match {shlex.quote(pattern)}, as it takes too long on "
                f"some URLs. Replace it with a simpler one, using `fleet exclude {crawl.name}`."
            )


def _counters_of(crawl: Crawl, kind: str) -> dict[str, int]:
    named = ((*name.partition(":"), count) for name, count in crawl.counts.counters.items())
    return {subject: count for found, _, subject, count in named if found == kind}
