"""Crawl speed."""

from contextlib import closing
from functools import partial

from benchmarks.crawlers import Crawlers
from benchmarks.harness import Result, compare
from benchmarks.site import Shape
from tests.support.relay import Relay

PLAIN, IN_MEMORY = "Scrapy-Redis", "Scrapy in memory"
# With the relay's own work, a round trip takes about 2.5 ms.
RELAY_DELAY = 0.0023
WORKER_COUNTS = (1, 2, 4, 8)


def loopback(bench):
    crawlers, shape = Crawlers(bench), Shape(1500)
    rates = bench.alternate(
        fleet=partial(crawlers.with_fleet, shape), plain=partial(crawlers.with_scrapy_redis, shape)
    )
    yield compare("One worker, Redis on loopback", PLAIN, *rates.values(), "pages/s", 3)


def distant(bench):
    crawlers = Crawlers(bench)
    with closing(Relay(crawlers.redis_server.port, RELAY_DELAY)) as relay:
        crawlers.reach_redis_at(relay.port)
        work, small, large = "One worker, Redis 2.5 ms away", Shape(300), Shape(1500)
        rates = bench.alternate(
            fleet=partial(crawlers.with_fleet, small),
            plain=partial(crawlers.with_scrapy_redis, small),
        )
        yield compare(work, PLAIN, *rates.values(), "pages/s", 15)
        yield _against_memory(bench, crawlers, work, large, 1.5)


def shapes(bench):
    crawlers = Crawlers(bench)
    yield _against_memory(bench, crawlers, "No repeated links", Shape(3000, navigation=0), 0.9)
    scattered = Shape(1500, children=3, navigation=5, related=15)
    yield _against_memory(bench, crawlers, "Links scattered over the site", scattered, 0.9)


def seeds(bench):
    crawlers, shape = Crawlers(bench), Shape(2000, children=0, navigation=0, delay=0.1)
    rates = bench.alternate(
        fleet=partial(crawlers.with_fleet, shape, seeds=shape.pages),
        plain=partial(crawlers.with_scrapy_redis, shape, seeds=shape.pages),
    )
    yield compare("2,000 seeds without links", PLAIN, *rates.values(), "pages/s", 1.5)


def seed_delay(bench):
    crawlers = Crawlers(bench)
    seconds = bench.alternate(
        fleet=partial(crawlers.seed_delay, crawlers.fleet_crawl),
        plain=partial(crawlers.seed_delay, crawlers.scrapy_redis_crawl),
    )
    yield compare("From a new seed to its page, idle worker", PLAIN, *seconds.values(), "s", 5)


def scaling(bench):
    """Each worker has the same to do, so that the climb from one seed weighs alike on all."""
    crawlers, shares = Crawlers(bench), {}

    def crawl(workers):
        rate = crawlers.with_fleet(Shape(800 * workers, delay=1.5), workers)
        pages = [worker["pages"] for worker in crawlers.workers]
        shares[workers] = min(pages) / max(pages)
        return rate

    alone, *together = map(crawl, WORKER_COUNTS)  # Once each: the site sets the pace.
    for workers, rate in zip(WORKER_COUNTS[1:], together, strict=True):
        linear = rate / alone / workers
        yield Result(
            f"{workers} workers, slow site; the least busy did {shares[workers]:.0%} of the most",
            "one worker",
            f"{rate:.0f} pages/s",
            f"{alone:.0f} pages/s",
            f"{linear:.0%} of linear",
            "90%",
            linear >= 0.9 and shares[workers] >= 0.8,
        )


def _against_memory(bench, crawlers, work, shape, at_least):
    rates = bench.alternate(
        fleet=partial(crawlers.with_fleet, shape), memory=partial(crawlers.in_memory, shape)
    )
    return compare(work, IN_MEMORY, *rates.values(), "pages/s", at_least)


CASES = {case.__name__: case for case in (loopback, distant, shapes, seeds, seed_delay, scaling)}
