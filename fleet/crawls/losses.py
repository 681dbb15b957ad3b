"""Signs that a crawl's results are not whole. `status` and `wait` both show them."""

from collections.abc import Iterator

from fleet.crawls.cookies import lost_cookies
from fleet.crawls.drops import close_reasons, common_redirects, drops_of_tiny_crawl
from fleet.crawls.lapses import abandoned_rules, failed_self_tests, unclaimed_results
from fleet.crawls.outputs import deaths_with_open_pipelines, items_not_kept, refused_items
from fleet.crawls.rests import rest_warnings
from fleet.crawls.view import CrawlView
from fleet.crawls.warnings import missing_guarantees, pages_that_raised


def signs_of_loss(view: CrawlView) -> Iterator[str]:
    yield from missing_guarantees(view, view.started_workers)
    yield from pages_that_raised(view)
    yield from lost_cookies(view)
    for sign in (close_reasons, common_redirects, drops_of_tiny_crawl):
        yield from map(view.inventory.redact, sign(view.counts))
    yield from deaths_with_open_pipelines(view)
    yield from items_not_kept(view)
    yield from rest_warnings(view)
    yield from failed_self_tests(view)
    yield from unclaimed_results(view)
    yield from refused_items(view)
    yield from abandoned_rules(view)
