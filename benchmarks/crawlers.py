"""The three ways to crawl the site. Each gives pages a second, as the site measures them."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median

import redis

from benchmarks.harness import PROJECT, fleet, url_of
from benchmarks.site import Shape, Site
from tests.support.waiting import wait_for

CRAWL_SECONDS = 1800
TIMED_SEEDS = 5


class Crawlers:
    def __init__(self, bench, hosts=1):
        self.site = Site(bench)
        self.redis_server = bench.servers.redis()
        self.redis = redis.Redis(port=self.redis_server.port)
        self.hosts = bench.servers.hosts(*(f"h{n}" for n in range(hosts)))
        self._bench = bench
        self.reach_redis_at(self.redis_server.port)

    def reach_redis_at(self, port):
        self._worker_url = f"redis://127.0.0.1:{port}/0"
        self.inventory = self._bench.inventory(
            self.redis_server.port, map(url_of, self.hosts), redis={"worker_url": self._worker_url}
        )
        fleet(self.inventory, "deploy")

    def with_fleet(self, shape, workers=1, seeds=1):
        with self.fleet_crawl(shape, workers, seeds):
            return self._await_rate(shape, self._stored)

    @contextmanager
    def fleet_crawl(self, shape, workers=1, seeds=1, options=()):
        self._clear(shape)
        fleet(self.inventory, "start", "shared", "--fresh", "-n", workers, *options)
        self._seed(seeds)
        yield
        [status] = json.loads(fleet(self.inventory, "status", "shared", "--json"))["spiders"]
        self.workers = [worker["heartbeat"] for worker in status["by_worker"]]
        fleet(self.inventory, "stop")

    def with_scrapy_redis(self, shape, seeds=1):
        with self.scrapy_redis_crawl(shape, seeds):
            return self._await_rate(shape, self._stored)

    def scrapy_redis_crawl(self, shape, seeds=1):
        self._clear(shape)
        self._seed(seeds)
        return scrapy_process("shared", "-s", f"REDIS_URL={self._worker_url}")

    def in_memory(self, shape):
        self._clear(shape)
        with scrapy_process("in_memory", "-a", f"seed={self.site.url}/p/0"):
            return self._await_rate(shape, lambda: self.site.tally()["pages"])

    def seed_delay(self, worker):
        """The median seconds from a seed to its page, at the idle worker of `worker(shape)`."""
        shape, delays = Shape(1 + TIMED_SEEDS, children=0, navigation=0, delay=0), []
        with worker(shape):
            wait_for(self._stored)
            for page in range(1, shape.pages):
                time.sleep(page * 0.77)  # Out of step with either side's polling.
                began = time.monotonic()
                self.redis.rpush("shared:start_urls", self._seed_for(page))
                while self.site.tally()["pages"] <= page:
                    assert time.monotonic() < began + 60, "The seed was not taken"
                    time.sleep(0.01)
                delays.append(time.monotonic() - began)
        return median(delays)

    def _clear(self, shape):
        self.site.reshape(shape)
        self.redis.delete("shared:items", "shared:requests", "shared:dupefilter")

    def _seed(self, count):
        self.redis.rpush("shared:start_urls", *map(self._seed_for, range(count)))

    def _seed_for(self, page):
        return json.dumps({"url": f"{self.site.url}/p/{page}"})

    def _stored(self):
        return self.redis.llen("shared:items")

    def _await_rate(self, shape, progress):
        deadline = time.monotonic() + CRAWL_SECONDS
        while progress() < shape.pages:
            assert time.monotonic() < deadline, f"Only {progress()} of {shape.pages} pages"
            time.sleep(0.2)
        tally = self.site.tally()
        assert tally["pages"] == progress() == shape.pages
        return shape.pages / tally["seconds"]


@contextmanager
def scrapy_process(*arguments):
    command = [sys.executable, "-m", "scrapy", "crawl", *arguments]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    process = subprocess.Popen(command, cwd=PROJECT, env=environment, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.kill()
        process.wait()
