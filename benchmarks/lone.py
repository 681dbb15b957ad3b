"""A run's lone worker, beside the same spider as a plain Scrapyd job on a host of its own."""

import time

import psutil
import requests

from benchmarks.harness import Result, deploy_without_fleet, fleet, url_of
from benchmarks.site import Shape, Site
from tests.support.waiting import wait_for

MOST_CPU = 1.05
JOB_SECONDS = 120
SHAPES = {
    "2,000 pages with no repeated links": Shape(2000, navigation=0),
    "500 pages with 40 navigation links each": Shape(500),
}


class Hosts:
    def __init__(self, bench):
        self.site = Site(bench)
        self._ours, self._plain = bench.servers.hosts("ours", "plain")
        spiders = {"in_memory": {"expect": {"max_drop": 1}}}  # The site changes its size.
        port = bench.servers.redis().port
        self._inventory = bench.inventory(port, [url_of(self._ours)], spiders=spiders)
        fleet(self._inventory, "deploy")
        deploy_without_fleet(bench, [url_of(self._plain)], "bench")
        self._seed = f"{self.site.url}/p/0"

    def with_fleet(self, shape):
        command = ("run", "in_memory", "-a", f"seed={self._seed}", "--timeout", JOB_SECONDS)
        return self._cpu_seconds(self._ours, shape, lambda: fleet(self._inventory, *command))

    def plain(self, shape):
        job = {"project": "bench", "_version": "1", "spider": "in_memory", "seed": self._seed}
        url = f"{url_of(self._plain)}/schedule.json"
        return self._cpu_seconds(self._plain, shape, lambda: requests.post(url, job, timeout=60))

    def _cpu_seconds(self, host, shape, start):
        """Of the job's whole process, from its first import to its exit."""

        def used():
            times = psutil.Process(host.pid).cpu_times()
            return times.children_user + times.children_system

        def finished():
            status = requests.get(f"{url_of(host)}/daemonstatus.json", timeout=60).json()
            time.sleep(0.2)
            return not (status["pending"] or status["running"]) and self.site.tally()["pages"]

        self.site.reshape(shape)
        before = used()
        start()
        wait_for(finished, JOB_SECONDS)
        wait_for(lambda: not psutil.Process(host.pid).children())
        assert self.site.tally()["pages"] == shape.pages
        return used() - before


def lone_worker(bench):
    hosts = Hosts(bench)
    one_page = Shape(1, children=0, navigation=0, delay=0)
    hosts.with_fleet(one_page)  # The host's first job also runs the self-test.
    for work, shape in {"one page": one_page, **SHAPES}.items():
        ours, theirs = bench.alternate(
            fleet=lambda shape=shape: hosts.with_fleet(shape),
            plain=lambda shape=shape: hosts.plain(shape),
        ).values()
        yield Result(
            f"A lone worker's CPU time, {work}",
            "a plain Scrapyd job",
            f"{ours:.2f} s",
            f"{theirs:.2f} s",
            f"{ours / theirs:.0%}",
            f"at most {MOST_CPU:.0%}",
            ours <= theirs * MOST_CPU,
        )


CASES = {"lone_worker": lone_worker}
