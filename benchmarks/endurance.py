"""A long crawl beside a short one: time per page and workers' memory must stay flat."""

import json
import time
from dataclasses import dataclass

import psutil

from benchmarks.crawlers import CRAWL_SECONDS, Crawlers
from benchmarks.harness import Result, redis_cpu_seconds
from benchmarks.site import Shape

WORKERS = 2
FLAT = 1.2


@dataclass
class Run:
    pages: int
    lost: int = 0
    seconds: float = 0
    worker_bytes: int = 0
    redis_bytes: int = 0
    redis_cpu_seconds: float = 0


def endurance(bench):
    crawlers = Crawlers(bench)
    short, long = crawl_of_size(crawlers, 16_000), crawl_of_size(crawlers, 160_000)

    def row(work, figure, unit, *, flat):
        ours, theirs = figure(long), figure(short)
        shown = (f"{value:,.2f} {unit}" for value in (ours, theirs))
        target, met = (f"under {FLAT}x", ours / theirs < FLAT) if flat else ("none", True)
        return Result(
            f"160,000 pages: {work}", "16,000", *shown, f"{ours / theirs:.2f}x", target, met
        )

    lost = (str(long.lost), str(short.lost))
    yield Result("160,000 pages: lost", "16,000", *lost, "", "0", lost == ("0", "0"))
    yield row("time", lambda run: run.seconds, "s", flat=False)
    yield row("time per page", lambda run: run.seconds / run.pages * 1e3, "ms", flat=True)
    yield row("largest worker", lambda run: run.worker_bytes / 1e6, "MB", flat=True)
    yield row("Redis at its largest", lambda run: run.redis_bytes / 1e6, "MB", flat=False)
    yield row(
        "Redis CPU per 1,000", lambda r: r.redis_cpu_seconds / r.pages * 1e6, "ms", flat=False
    )
    yield row(
        "workers per Redis core",
        lambda r: WORKERS * r.seconds / r.redis_cpu_seconds,
        "",
        flat=False,
    )


def crawl_of_size(crawlers, pages, *options):
    run, client = Run(pages), crawlers.redis
    with crawlers.fleet_crawl(Shape(pages), WORKERS, options=options):
        workers = psutil.Process(crawlers.hosts[0].pid).children()
        cpu_before, deadline = redis_cpu_seconds(client), time.monotonic() + CRAWL_SECONDS
        while client.llen("shared:items") < pages and time.monotonic() < deadline:
            run.worker_bytes = max(run.worker_bytes, *(w.memory_info().rss for w in workers))
            run.redis_bytes = max(run.redis_bytes, client.info("memory")["used_memory"])
            time.sleep(0.5)
        run.redis_cpu_seconds = redis_cpu_seconds(client) - cpu_before
    run.seconds = crawlers.site.tally()["seconds"]
    run.lost = pages - len(
        {json.loads(item)["url"] for item in client.lrange("shared:items", 0, -1)}
    )
    return run


CASES = {"endurance": endurance}
