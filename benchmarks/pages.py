"""What keeping every page costs: a worker's CPU time and memory, and space."""

import json
import shutil
from dataclasses import replace
from functools import partial
from statistics import median

from benchmarks.crawlers import Crawlers
from benchmarks.endurance import FLAT, crawl_of_size
from benchmarks.harness import Result, fleet
from benchmarks.manuals import MANUALS
from benchmarks.real_pages import WORKS, ManualCrawlers, with_range
from fleet.store.crawl.kept import KEEP_PAGES

MOST_CPU, LEAST_SHRINKING = 1.1, 6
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
    assert kept["kept"] + kept["not_kept"] == long.pages, kept
    ratio = long.worker_bytes / short.worker_bytes
    yield Result(
        f"Largest worker, keeping {long.pages:,} pages",
        f"{short.pages:,}",
        *(f"{run.worker_bytes / 1e6:.0f} MB" for run in (long, short)),
        f"{ratio:.2f}x",
        f"at most {FLAT}x",
        ratio <= FLAT,
    )


CASES = {f"{site}-keeping": partial(keeping, manual) for site, manual in MANUALS.items()}
CASES["keeping-memory"] = memory
