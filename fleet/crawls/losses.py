"""Signs that a crawl's results are not whole. `status` and `wait` both show them."""

from collections.abc import Iterator

from fleet.crawls.cookies import lost_cookies
from fleet.crawls.crawl import Crawl
from fleet.crawls.drops import close_reasons, common_redirects, drops_of_tiny_crawl
from fleet.crawls.lapses import abandoned_rules, failed_self_tests, unclaimed_results
from fleet.crawls.outputs import deaths_with_open_pipelines, items_not_kept
from fleet.crawls.refusals import refused_items
from fleet.crawls.rests import rest_warnings
from fleet.crawls.warnings import missing_guarantees, pages_that_raised


def signs_of_loss(crawl: Crawl) -> Iterator[str]:
    yield from missing_guarantees(crawl, crawl.started_workers)
    yield from pages_that_raised(crawl)
    yield from lost_cookies(crawl)
    for sign in (close_reasons, common_redirects, drops_of_tiny_crawl):
        yield from map(crawl.fleet.inventory.redact, sign(crawl.counts))
    yield from deaths_with_open_pipelines(crawl)
    yield from items_not_kept(crawl)
    yield from rest_warnings(crawl)
    yield from failed_self_tests(crawl)
    yield from unclaimed_results(crawl)
    yield from refused_items(crawl)
    yield from abandoned_rules(crawl)
