"""`fleet run`: many short runs beside jobs scheduled by hand, a shared run, and a long queue."""

import json
import time
from itertools import cycle

import requests

from benchmarks.commands.timing import timed
from benchmarks.harness import Result, deploy_without_fleet, fleet, fleet_command, url_of
from benchmarks.site import Shape, Site

RUNS = 200
MOST_TIME = 1.3
WORKERS = 4
PAGES_PER_WORKER = 800
LEAST_OF_LINEAR = 0.9
QUEUED, MOST_CPU_SECONDS = 5000, 10
# Scrapyd's defaults, which the tests' hosts replace, and Python's.
STOCK = {
    "options": {"poll_interval": "5.0", "max_proc": "0"},
    "env": {"PYTHONDONTWRITEBYTECODE": ""},
}


class OnePageJobs:
    """Each side gives the seconds from its first request to the end of its last job."""

    def __init__(self, bench):
        self._site = Site(bench)
        self._urls = [url_of(host) for host in bench.servers.hosts("a", "b", "c", **STOCK)]
        self._inventory = bench.inventory(bench.servers.redis().port, self._urls)
        fleet(self._inventory, "deploy")
        deploy_without_fleet(bench, self._urls, "plain")
        # A host's first job compiles the code, and under fleet also runs the self-test.
        self.with_fleet(len(self._urls))

    def with_fleet(self, count):
        each = f"seed={','.join(self._pages(count))}"
        run = timed(fleet_command(self._inventory, "run", "in_memory", "--each", each, "--json"))
        assert [run["items"] for run in json.loads(run.output)["runs"]] == [1] * count
        assert self._site.tally()["pages"] == count
        return run.seconds

    def by_hand(self, count):
        pages, began = self._pages(count), time.monotonic()
        for page, url in zip(pages, cycle(self._urls)):
            job = {"project": "plain", "_version": "1", "spider": "in_memory", "seed": page}
            requests.post(f"{url}/schedule.json", job, timeout=60)
        while any(map(_has_jobs, self._urls)):
            assert time.monotonic() < began + 10 * count + 60, "The jobs did not end"
            time.sleep(0.5)
        assert self._site.tally()["pages"] == count
        return time.monotonic() - began

    def _pages(self, count):
        self._site.reshape(Shape(count, children=0, navigation=0))
        return [f"{self._site.url}/p/{page}" for page in range(count)]


def _has_jobs(url):
    status = requests.get(f"{url}/daemonstatus.json", timeout=60).json()
    return status["pending"] or status["running"]


def many_runs(bench):
    jobs = OnePageJobs(bench)
    ours, theirs = jobs.with_fleet(RUNS), jobs.by_hand(RUNS)  # Once each, as they take minutes.
    yield Result(
        f"{RUNS} one-page runs on 3 hosts",
        "the same jobs scheduled by hand, spread evenly",
        f"{ours:.0f} s",
        f"{theirs:.0f} s",
        f"{ours / theirs:.2f}x its time",
        f"at most {MOST_TIME}x",
        ours <= theirs * MOST_TIME,
    )


def shared_run(bench):
    """Each worker has the same to do, so that the climb from one start URL weighs alike on both."""
    site, hosts = Site(bench), bench.servers.hosts("a", "b")
    inventory = bench.inventory(bench.servers.redis().port, map(url_of, hosts))
    fleet(inventory, "deploy")

    def pages_a_second(workers):
        site.reshape(shape := Shape(PAGES_PER_WORKER * workers, delay=1.5))
        options = ("-a", f"seed={site.url}/p/0", "--workers", workers, "--json")
        [run] = json.loads(fleet(inventory, "run", "in_memory", *options))["runs"]
        tally = site.tally()
        assert tally["pages"] == run["items"] == shape.pages
        return shape.pages / tally["seconds"]

    alone, together = pages_a_second(1), pages_a_second(WORKERS)  # The site sets the pace.
    linear = together / alone / WORKERS
    yield Result(
        f"An ordinary spider with `--workers {WORKERS}`, slow site",
        "the same run on one worker",
        f"{together:.0f} pages/s",
        f"{alone:.0f} pages/s",
        f"{linear:.0%} of linear",
        f"{LEAST_OF_LINEAR:.0%}",
        linear >= LEAST_OF_LINEAR,
    )


def stop_queued(bench):
    """Nobody waits for the runs, so none begins."""
    inventory = bench.inventory(bench.servers.redis().port, [url_of(bench.servers.host("a"))])
    fleet(inventory, "deploy")
    each, folder = f"seed={','.join(map(str, range(QUEUED)))}", bench.folder / "outputs"
    fleet(inventory, "run", "in_memory", "--each", each, "--detach", "-o", folder / "{seed}.csv")
    stop = timed(fleet_command(inventory, "stop", "--json"))
    assert len(json.loads(stop.output)["runs"]) == QUEUED
    assert not any(folder.iterdir())
    yield Result(
        f"`stop` with {QUEUED:,} queued runs that have `-o`",
        "none",
        f"{stop.cpu_seconds:.1f} CPU-s",
        "",
        "",
        f"under {MOST_CPU_SECONDS} CPU-s",
        stop.cpu_seconds < MOST_CPU_SECONDS,
    )


CASES = {case.__name__: case for case in (many_runs, shared_run, stop_queued)}
