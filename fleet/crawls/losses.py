"""Signs that a crawl's results are not whole. `status` and `wait` both show them."""

from collections.abc import Iterator

from fleet.crawls.crawl import Crawl
from fleet.crawls.warnings import missing_guarantees


def signs_of_loss(crawl: Crawl) -> Iterator[str]:
    yield from missing_guarantees(crawl, crawl.started_workers)
