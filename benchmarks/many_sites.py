"""Polite crawls of many sites, as the sites measure them."""

import time
from bisect import bisect_left
from functools import partial

from benchmarks.crawlers import scrapy_process
from benchmarks.harness import Result, compare, fleet, url_of
from benchmarks.polite_sites import PoliteSites
from tests.support.waiting import wait_for

SETTLING_SECONDS = 4
MEASURED_SECONDS = 30
WINDOW_SECONDS = 5
POLITE = {
    "CONCURRENT_REQUESTS": 16,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
    "DOWNLOAD_DELAY": 1,
    "RANDOMIZE_DOWNLOAD_DELAY": False,
}


class Crawls:
    def __init__(self, bench, most_sites):
        self._bench, self._sites = bench, PoliteSites(bench, most_sites)
        self._redis, self._hosts = bench.servers.redis(), bench.servers.hosts("h0")

    def with_fleet(self, sites, workers=1, **keys):
        bench = self._bench
        inventory = bench.inventory(
            self._redis.port, map(url_of, self._hosts), spiders={"shared": keys}
        )
        seeds = bench.folder / "seeds.txt"
        seeds.write_text("\n".join(self._sites.seeds(sites)))
        fleet(inventory, "deploy")
        fleet(inventory, "start", "shared", "--fresh", "-n", workers)
        self._sites.take_arrivals()
        fleet(inventory, "seed", "shared", "--file", seeds)
        arrivals = self._measure()
        fleet(inventory, "stop")
        fleet(inventory, "reset", "shared", "--yes")
        return arrivals

    def in_memory(self, sites):
        settings = [f"--set={name}={value}" for name, value in POLITE.items()]
        self._sites.take_arrivals()
        with scrapy_process(
            "in_memory", "-a", f"seed={' '.join(self._sites.seeds(sites))}", *settings
        ):
            return self._measure()

    def _measure(self):
        wait_for(self._sites.take_arrivals)
        begin = time.monotonic() + SETTLING_SECONDS
        time.sleep(SETTLING_SECONDS + MEASURED_SECONDS)
        every = self._sites.take_arrivals().values()
        return [[at for at in times if 0 <= at - begin < MEASURED_SECONDS] for times in every]


def rate_of(arrivals):
    return sum(map(len, arrivals)) / MEASURED_SECONDS


def sum_of_rates(arrivals):
    """By the gaps at each site. Sites that began together come due in waves, so with long gaps a
    plain count would depend on where the measurement cuts them."""
    return sum((len(times) - 1) / (times[-1] - times[0]) for times in arrivals if len(times) > 1)


def _delays(bench, sites):
    crawls = Crawls(bench, sites)
    ours, theirs = bench.alternate(
        fleet=lambda: rate_of(crawls.with_fleet(sites, settings=POLITE)),
        memory=lambda: rate_of(crawls.in_memory(sites)),
    ).values()
    work = f"One worker, {sites:,} sites with a delay of 1 s"
    yield compare(work, "Scrapy in memory", ours, theirs, "pages/s", 0.95)
    if sites <= 100:  # Beyond that, the processor sets the pace.
        yield compare(work, "what the delays allow", ours, sites, "pages/s", 0.95)


def _limits(bench, sites, limit):
    arrivals = Crawls(bench, sites).with_fleet(sites, workers=4, rate_limit=limit)
    work = f"Four workers, {sites:,} sites with `rate_limit = {limit}`"
    rate = sum_of_rates(arrivals)
    yield compare(work, "the sum of the limits", rate, sites * limit, "pages/s", 0.95)
    most = max(
        bisect_left(times, at + WINDOW_SECONDS) - i
        for times in arrivals
        for i, at in enumerate(times)
    )
    allowed = int(limit * WINDOW_SECONDS * 1.05) + 1
    figures = (str(most), str(allowed), f"{most / allowed:.2f}x", "at most 1x")
    yield Result(
        "The most at one site in any 5 s", "what the limit allows", *figures, most <= allowed
    )


CASES = {
    "30-sites": partial(_delays, sites=30),
    "1000-sites": partial(_delays, sites=1000),
    "30-limits": partial(_limits, sites=30, limit=2),
    "1000-limits": partial(_limits, sites=1000, limit=0.1),
}
