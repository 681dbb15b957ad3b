"""A rate limit as sites measure it: the fewest and the most requests in any 5 s."""

import subprocess
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import closing

from benchmarks.harness import Result, fleet, fleet_command, url_of
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply, WebServer

WINDOW_SECONDS = 5
MEASURED_SECONDS = 30
SETTLING_SECONDS = 3
SLOW_SECONDS = 5
RUNS, RUNS_LIMIT, LEAST_OF_LIMIT = (1, 10, 50), 20, 0.95
# Two names for one server. Scrapy's default concurrency, so that the slow one could take it all.
QUICK, SLOW = "127.0.0.1", "localhost"
SETTINGS = {"CONCURRENT_REQUESTS": 16, "CONCURRENT_REQUESTS_PER_DOMAIN": 8}


class Sites:
    """Endless trees of pages. One link in three redirects, and one page in ten fails once."""

    def __init__(self):
        self.arrivals, self._failed = defaultdict(list), set()
        self.by_tree = Counter()
        self.server = WebServer(self._respond)

    def seed(self, site, tree=0):
        return f"http://{site}:{self.server.server_port}/{tree}/page/0"

    def _respond(self, request):
        site = request.headers["Host"].partition(":")[0]
        self.arrivals[site].append(time.monotonic())
        _, tree, route, number = request.path.split("/")
        self.by_tree[tree] += 1
        page = int(number)
        if route == "moved":
            return Reply(status=302, headers={"Location": f"/{tree}/page/{page}"})
        if page % 10 == 9 and (site, tree, page) not in self._failed:
            self._failed.add((site, tree, page))
            return Reply(status=500)
        time.sleep(SLOW_SECONDS if site == SLOW and page else 0.02)
        children = range(page * 20 + 1, page * 20 + 21)
        return links(*(f"/{tree}/{'page' if n % 3 else 'moved'}/{n}" for n in children))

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
            fleet(inventory, "throttle", "shared", "--reset")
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
    yield from map(ManyRuns(bench).row, RUNS)


class ManyRuns:
    """Runs of one spider under one limit, each with a tree of its own on the same site."""

    def __init__(self, bench):
        hosts = bench.servers.hosts("r0", "r1", options={"max_proc": str(max(RUNS))})
        spiders = {"in_memory": {"rate_limit": RUNS_LIMIT, "settings": SETTINGS}}
        port, urls = bench.servers.redis().port, map(url_of, hosts)
        self._inventory = bench.inventory(port, urls, "runs", spiders=spiders)
        fleet(self._inventory, "deploy")

    def row(self, runs):
        (low, high), turns = self._measure(runs)
        work = f"{RUNS_LIMIT} a second, {runs} run(s), each sending {min(turns)} to {max(turns)}"
        is_met = low >= RUNS_LIMIT * LEAST_OF_LIMIT and high <= RUNS_LIMIT * 1.1 and min(turns) > 0
        figures = f"{low:.1f} to {high:.1f}/s", f"{RUNS_LIMIT}/s", f"{low / RUNS_LIMIT:.0%}"
        return Result(work, "the limit", *figures, f"{LEAST_OF_LIMIT:.0%}", is_met)

    def _measure(self, runs):
        sites = Sites()
        each = "seed=" + ",".join(sites.seed(QUICK, tree) for tree in range(runs))
        command = fleet_command(self._inventory, "run", "in_memory", "--each", each)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with closing(sites.server), subprocess.Popen(command, **quiet) as waiting:
            try:
                wait_for(lambda: len(sites.by_tree) == runs, timeout=300)
                before = sites.by_tree.copy()
                rates = sites.rates(QUICK)
                return rates, [sites.by_tree[tree] - count for tree, count in before.items()]
            finally:
                waiting.terminate()
                fleet(self._inventory, "stop", "--force")


CASES = {"politeness": politeness}
