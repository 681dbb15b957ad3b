"""A rate limit as sites measure it: the fewest and the most requests in any 5 s."""

import time
from bisect import bisect_left
from collections import defaultdict
from contextlib import closing

from benchmarks.harness import Result, fleet, url_of
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply, WebServer

WINDOW_SECONDS = 5
MEASURED_SECONDS = 30
SETTLING_SECONDS = 3
SLOW_SECONDS = 5
# Two names for one server. Scrapy's default concurrency, so that the slow one could take it all.
QUICK, SLOW = "127.0.0.1", "localhost"
SETTINGS = {"CONCURRENT_REQUESTS": 16, "CONCURRENT_REQUESTS_PER_DOMAIN": 8}


class Sites:
    """Endless trees of pages. One link in three redirects, and one page in ten fails once."""

    def __init__(self):
        self.arrivals, self._failed = defaultdict(list), set()
        self.server = WebServer(self._respond)

    def seed(self, site):
        return f"http://{site}:{self.server.server_port}/page/0"

    def _respond(self, request):
        site = request.headers["Host"].partition(":")[0]
        self.arrivals[site].append(time.monotonic())
        _, route, number = request.path.split("/")
        page = int(number)
        if route == "moved":
            return Reply(status=302, headers={"Location": f"/page/{page}"})
        if page % 10 == 9 and (site, page) not in self._failed:
            self._failed.add((site, page))
            return Reply(status=500)
        time.sleep(SLOW_SECONDS if site == SLOW and page else 0.02)
        children = range(page * 20 + 1, page * 20 + 21)
        return links(*(f"/{'page' if n % 3 else 'moved'}/{n}" for n in children))

    def rates(self, site):
        """The lowest and the highest, a second, in any window of the next stretch."""
        begin = time.monotonic() + SETTLING_SECONDS
        time.sleep(SETTLING_SECONDS + MEASURED_SECONDS)
        times = sorted(self.arrivals[site])
        starts = [begin + ms / 1000 for ms in range((MEASURED_SECONDS - WINDOW_SECONDS) * 1000)]
        counts = [bisect_left(times, at + WINDOW_SECONDS) - bisect_left(times, at) for at in starts]
        return min(counts) / WINDOW_SECONDS, max(counts) / WINDOW_SECONDS


def politeness(bench):
    redis_server, hosts = bench.servers.redis(), bench.servers.hosts("h0", "h1")

    def measure(workers, seeds, keys, throttle=None):
        keys = keys | {"settings": SETTINGS | keys.get("settings", {})}
        inventory = bench.inventory(redis_server.port, map(url_of, hosts), spiders={"shared": keys})
        sites = Sites()
        with closing(sites.server):
            fleet(inventory, "deploy")
            urls = [part for site in seeds for part in ("--url", sites.seed(site))]
            fleet(inventory, "start", "shared", "--fresh", "-n", workers // len(hosts), *urls)
            wait_for(lambda: len(sites.arrivals[QUICK]) > 1)
            if throttle:
                fleet(inventory, "throttle", "shared", throttle)
            rates = sites.rates(QUICK)
            fleet(inventory, "stop")
        return rates

    def row(work, limit, workers, seeds=(QUICK,), before=None):
        ours = measure(workers, seeds, {"rate_limit": before or limit}, before and limit)
        theirs = measure(workers, seeds, {"settings": {"DOWNLOAD_DELAY": 1 / limit}})
        shown = (f"{low:.1f} to {high:.1f}/s" for low, high in (ours, theirs))
        worst = max(abs(rate / limit - 1) for rate in ours)
        return Result(work, "DOWNLOAD_DELAY", *shown, f"{worst:.0%} off", "10%", worst <= 0.1)

    yield row("10 a second, 8 workers", 10, 8)
    yield row("10 a second, 2 workers, beside a slow site", 10, 2, (SLOW, QUICK))
    yield row("Throttled from 10 to 50 a second, 4 workers", 50, 4, before=10)


CASES = {"politeness": politeness}
