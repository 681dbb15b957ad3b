"""Where workers found that a guarantee did not hold, though the spider info may claim it."""

import shlex
from collections.abc import Iterator

from fleet.crawls.view import (
    CrawlView,
)
from fleet.store.advice import failed_self_test
from fleet.store.crawl.exclusions import Rule


def failed_self_tests(view: CrawlView) -> Iterator[str]:
    """The spider info is from one host, and the others may have another Scrapy."""
    said = view.info.untrusted_scrapy if view.info else None
    for scrapy, workers in _counters_of(view, "failed_self_test").items():
        if scrapy != said:
            yield failed_self_test(scrapy, f"{workers} worker(s) of this crawl ran")


def unclaimed_results(view: CrawlView) -> Iterator[str]:
    if count := view.counts.counters.get("unclaimed"):
        yield (
            f"{count:,} item(s) or request(s) arrived with no claim, as fleet could not tell which "
            "page they came from. A crash may lose them or store them twice."
        )
    handed_on = _counters_of(view, "handed_on")
    for pipeline in sorted(_counters_of(view, "not_handed_on").keys() - handed_on.keys()):
        yield (
            f"{pipeline} has passed no item to RedisPipeline.process_item. If it writes to Redis "
            "directly, a crash may store an item twice."
        )


def abandoned_rules(view: CrawlView) -> Iterator[str]:
    for pattern in _counters_of(view, "slow_rule"):
        if Rule("match", pattern) in view.crawl.records.exclusions.rules():
            yield (
                f"Workers gave up the rule --match {shlex.quote(pattern)}, as it takes too long on "
                f"some URLs. Replace it with a simpler one, using `fleet exclude {view.name}`."
            )


def _counters_of(view: CrawlView, kind: str) -> dict[str, int]:
    named = ((*name.partition(":"), count) for name, count in view.counts.counters.items())
    return {subject: count for found, _, subject, count in named if found == kind}
