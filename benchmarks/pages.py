"""What keeping every page and replaying it cost: a worker's CPU time and memory, and space."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median

import psutil

from benchmarks.crawlers import Crawlers
from benchmarks.endurance import FLAT, WORKERS, crawl_of_size
from benchmarks.harness import Result, fleet
from benchmarks.manuals import MANUALS
from benchmarks.real_pages import WORKS, ManualCrawlers, items_of, with_range
from benchmarks.site import Shape
from fleet.store.crawl.kept import KEEP_PAGES

MOST_CPU, LEAST_SHRINKING, LEAST_SPEED_UP = 1.1, 6, 3
KEEPING = f"{KEEP_PAGES}=1"


def keeping(manual, bench):
    crawlers, work = ManualCrawlers(bench, manual), WORKS["rule"]

    def milliseconds(*settings):
        record = crawlers.with_fleet(replace(work, settings=settings))
        if settings:
            kept = json.loads(fleet(crawlers.inventory, "pages", work.spider, "-n", 1, "--json"))
            assert kept["kept"] >= len(record["pages"]) and not kept["not_kept"], kept
        return record["seconds"] / len(record["pages"]) * 1e3

    without, ours = bench.samples(
        without=partial(milliseconds), keeping=partial(milliseconds, KEEPING)
    ).values()
    ratio = median(ours) / median(without)
    figures = with_range(ours), with_range(without), f"{ratio:.2f}x", f"at most {MOST_CPU}x"
    yield Result(f"{manual.title}: CPU with `keep_pages`", "without", *figures, ratio <= MOST_CPU)

    # Only the last crawl's pages are left, as it keeps those of one run.
    keys = (key for part in ("storage", "kept") for key in crawlers.redis.scan_iter(f"*:{part}:*"))
    in_redis = sum(crawlers.redis.memory_usage(key, samples=0) for key in keys)
    cache = bench.folder / "cache"
    crawlers.in_memory(work, "HTTPCACHE_ENABLED=1", f"HTTPCACHE_DIR={cache}")
    on_disk = sum(path.stat().st_blocks * 512 for path in cache.rglob("*"))
    shutil.rmtree(cache)
    yield Result(
        f"{manual.title}: space, in Redis's memory",
        "Scrapy's HTTP cache, on disk",
        *(f"{size / 1e6:.1f} MB" for size in (in_redis, on_disk)),
        f"{on_disk / in_redis:.1f}x",
        f"{LEAST_SHRINKING}x",
        on_disk >= in_redis * LEAST_SHRINKING,
    )


def memory(bench, pages=16_000):
    crawlers = Crawlers(bench)
    short, long = (crawl_of_size(crawlers, n, "-s", KEEPING) for n in (pages, 10 * pages))
    kept = json.loads(fleet(crawlers.inventory, "pages", "shared", "-n", 1, "--json"))
    assert (kept["kept"], kept["not_kept"]) == (long.pages, 0), kept
    ratio = long.worker_bytes / short.worker_bytes
    yield Result(
        f"Largest worker, keeping {long.pages:,} pages",
        f"{short.pages:,}",
        *(f"{run.worker_bytes / 1e6:.0f} MB" for run in (long, short)),
        f"{ratio:.2f}x",
        f"at most {FLAT}x",
        ratio <= FLAT,
    )


def replaying(manual, bench):
    crawlers, work = ManualCrawlers(bench, manual), WORKS["rule"]
    cached = ("HTTPCACHE_ENABLED=1", f"HTTPCACHE_DIR={bench.folder / 'cache'}")
    expected = items_of(crawlers.in_memory(work, *cached))
    crawlers.as_run(work, "--keep-pages", is_shared=True)
    kept_alone = crawlers.as_run(work, "--keep-pages", is_shared=False)

    def milliseconds(crawl, *options, **more):
        record = crawl(work, *options, **more)
        assert items_of(record) == expected, "The crawls gave different items"
        if more == {"is_shared": False}:
            assert _links_of(record) == _links_of(kept_alone), "The replay followed other links"
        return record["seconds"] / len(record["pages"]) * 1e3

    replay = partial(milliseconds, crawlers.as_run, "--replay", "last")
    shared, lone, theirs = bench.samples(
        shared=partial(replay, is_shared=True),
        lone=partial(replay, is_shared=False),
        cache=partial(milliseconds, crawlers.in_memory, *cached, "HTTPCACHE_IGNORE_MISSING=1"),
    ).values()
    for queue, ours in (("a shared queue", shared), ("the project's scheduler", lone)):
        ratio = median(theirs) / median(ours)
        figures = with_range(ours), with_range(theirs), f"{ratio:.2f}x", f"{LEAST_SPEED_UP}x"
        title = f"{manual.title}: CPU of a replay, with {queue}"
        yield Result(title, "Scrapy from its cache", *figures, ratio >= LEAST_SPEED_UP)


def _links_of(record):
    return {(page["referer"], page["url"]) for page in record["pages"]}


def replay_memory(bench, pages=16_000):
    crawlers = Crawlers(bench)
    short, long = (_largest_replaying(crawlers, count) for count in (pages, 10 * pages))
    yield Result(
        f"Largest worker, replaying {10 * pages:,} pages",
        f"{pages:,}",
        *(f"{size / 1e6:.0f} MB" for size in (long, short)),
        f"{long / short:.2f}x",
        f"at most {FLAT}x",
        long / short <= FLAT,
    )


def _largest_replaying(crawlers, pages):
    run = partial(fleet, crawlers.inventory, "run", "shared", "--workers", WORKERS, "--json")
    crawlers.site.reshape(Shape(pages))
    run("--keep-pages", "--url", f"{crawlers.site.url}/p/0")
    fetched, largest = crawlers.site.tally()["pages"], 0
    with ThreadPoolExecutor(1) as thread:
        replay = thread.submit(run, "--replay", "last")
        while not replay.done():
            for worker in psutil.Process(crawlers.hosts[0].pid).children():
                with suppress(psutil.NoSuchProcess):
                    largest = max(largest, worker.memory_info().rss)
            time.sleep(0.2)
    [result] = json.loads(replay.result())["runs"]
    assert pages <= result["items"] == fetched == crawlers.site.tally()["pages"], result
    return largest


CASES = {f"{site}-keeping": partial(keeping, manual) for site, manual in MANUALS.items()}
CASES["keeping-memory"] = memory
CASES |= {f"{site}-replay": partial(replaying, manual) for site, manual in MANUALS.items()}
CASES["replay-memory"] = replay_memory
