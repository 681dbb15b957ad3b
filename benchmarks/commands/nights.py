"""The morning after: `status`, `runs --broken` and the dashboard, with a month of nightly runs."""

import re
import subprocess
import time
from dataclasses import replace
from functools import partial

import requests

from benchmarks.commands.stage import start_redis, start_stand_ins
from benchmarks.commands.timing import timed
from benchmarks.harness import Result, fleet, fleet_command
from fleet.local.servers import free_port
from fleet.runs.record import Series, schedule_command
from fleet.store import Store
from fleet.store.project.runs import Check, Output, Run
from fleet.store.project.series import Baseline

SPIDERS, NIGHTS, SECONDS = 1000, 30, 2
BROKEN_EVERY = 10
# About as many as a real run has, as they are most of its record.
FIELDS = {f"field_{n}": 0.97 for n in range(15)}
STATS = {f"downloader/some_scrapy_stat/{n}": 123_456 for n in range(40)}


def many_spiders(bench):
    urls = start_stand_ins(bench, 2)
    sides = {count: _project(bench, urls, count) for count in (SPIDERS, SPIDERS // 10)}
    works = {"`status`": _status, "`runs --broken`": _broken, "The dashboard's first page": _page}
    for work, measure in works.items():
        large, small = bench.alternate(
            **{f"{count} spiders": partial(measure, file, count) for count, file in sides.items()}
        ).values()
        yield Result(
            f"{work}, with {SPIDERS:,} spiders of {NIGHTS} runs each",
            "the same with a tenth of the spiders",
            f"{large:.2f} s",
            f"{small:.2f} s",
            f"{large / small:.1f}x its time",
            f"at most {SECONDS} s and 10x",
            large <= min(SECONDS, 10 * small),
        )


def fill(store, spiders):
    """Give the current release this many spiders, each with a run for every night."""
    release, now = store.releases.current(), store.now()
    names = [f"city_{number:04}" for number in range(spiders)]
    store.client.hset(store.names.releases, release.name, replace(release, spiders=names).dump())
    for night in range(NIGHTS):
        Series(store).save_index()  # As pruning does. Last night's are left for the worst case.
        due = now - (NIGHTS - night - 0.75) * 86_400
        for number, spider in enumerate(names):
            store.runs.save(_run(f"{night:03x}{number:05x}", spider, number, due, release.name))


def _run(run_id, spider, number, due, release):
    is_broken, file = number % BROKEN_EVERY == 0, f"/data/{spider}/{run_id}.jsonl"
    return Run(
        run_id,
        spider,
        due + number * 1e-5,
        batch=due,
        command=schedule_command("nightly"),
        release=release,
        output=Output(file, step="closed", attempt=1, written=file),
        outcome="failed" if is_broken else "done",
        detail="No page succeeded." if is_broken else None,
        attempts=1,
        placement={"h0": 1},
        started_at=due + number,
        ended_at=due + number + 60,
        pages=120,
        items=0 if is_broken else 500,
        failed=120 if is_broken else 0,
        remaining=0,
        previous=Baseline("00000000", 500, FIELDS),
        stats=STATS,
        fields=FIELDS,
        checks=[Check(name, True, 0.5, 0) for name in ("max_drop", "max_failed", "filled")],
    )


def _project(bench, urls, spiders):
    port, client = start_redis(bench)
    inventory = bench.inventory(port, urls, f"spiders-{spiders}")
    fleet(inventory, "deploy")
    fill(Store(client, "bench"), spiders)
    return inventory


def _status(inventory, spiders):
    run = timed(fleet_command(inventory, "status"))
    rows, more = re.findall(r"city_\d+ +(\w+)", run.output), re.search(r"(\d+) more", run.output)
    assert (rows[0], len(rows) + int(more[1])) == ("failed", spiders), run.output
    return run.seconds


def _broken(inventory, spiders):
    run = timed(fleet_command(inventory, "runs", "--broken"))
    assert f"{spiders // BROKEN_EVERY} broken runs" in run.output, run.output
    return run.seconds


def _page(inventory, spiders):
    """From the first request to a new server, until the page has all of its data."""
    port = free_port()
    command = fleet_command(inventory, "dashboard", "--port", port)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            next(line for line in server.stdout if f":{port}".encode() in line)
            began = time.perf_counter()
            requests.get(f"http://127.0.0.1:{port}/", timeout=60).raise_for_status()
            page = requests.get(f"http://127.0.0.1:{port}/api/page", timeout=60).text
            seconds = time.perf_counter() - began
        finally:
            server.terminate()
    assert len(set(re.findall(r"city_\d+", page))) == spiders, page[:1000]
    assert "No page succeeded." in page, page[:1000]
    return seconds
