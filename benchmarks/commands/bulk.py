"""A million URLs in, and a million items out."""

import json
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import duckdb

from benchmarks.commands.stage import fill, start_redis
from benchmarks.commands.timing import scaled, timed
from benchmarks.harness import compare, fleet, fleet_command, url_of
from fleet import Fleet
from fleet.crawls.crawl import Crawl

THROWAWAY = Path(__file__).with_name("throwaway.py")
COUNT, SAMPLE = 1_000_000, 20_000
URL = "https://shop.example/products/%d?colour=blue"
ITEM = json.dumps({"url": URL, "title": "A product with an ordinary name", "price": 19.99})
NESTED_ITEM = json.dumps(
    {"url": URL, "title": "A product with an ordinary name", "tags": ["oak", "sale"]}
    | {"offer": {"price": "%d.99", "currency": "EUR"}, "stock": "#"}
    | {"scraped_at": "2026-03-01T02:30:00.%06d+00:00"}
).replace('"#"', "%d")
# As a worker notes them.
TYPES = [("decimal", "offer", "price"), ("datetime", "scraped_at")]


def seed(bench):
    (port, client), key = start_redis(bench), "shared:start_urls"
    inventory = _deployed(bench, port)
    file, runs = bench.folder / "urls.txt", []
    with file.open("w") as lines:
        lines.writelines(URL % n + "\n" for n in range(COUNT))

    def check(count):
        assert client.llen(key) == count
        assert all(URL % n in client.lindex(key, n).decode() for n in (0, count // 2, count - 1))

    def with_fleet():
        client.delete(key)
        runs.append(timed(fleet_command(inventory, "seed", "shared", "--file", file)))
        check(COUNT)
        return runs[-1].seconds

    def with_peer():
        client.delete(key)
        seconds = _throwaway("seed", port, key, file)
        check(SAMPLE)
        return seconds

    seconds = bench.alternate(fleet=with_fleet, peer=with_peer)
    work = f"Seed {COUNT:,} URLs from a file"
    yield _compare(work, "one redis-py call per URL", seconds, runs, at_least=10, megabytes=200)


def export(bench):
    (port, client), key = start_redis(bench), "shared:items"
    inventory = _deployed(bench, port)
    file, runs = bench.folder / "items.jsonl", []

    def add_items(key, count):
        fill(client, count, f"redis.call('RPUSH', '{key}', string.format('{ITEM}', n))")

    def check(count):
        with file.open() as lines:
            assert all(line == ITEM % n + "\n" for n, line in zip(range(count), lines, strict=True))
        file.unlink()

    def with_fleet():
        """Like its peer, it takes the items out of Redis."""
        add_items(key, COUNT)
        runs.append(timed(fleet_command(inventory, "items", "shared", "--drain", "-o", file)))
        check(COUNT)
        assert not client.exists(key)
        return runs[-1].seconds

    def with_peer():
        add_items("peer:items", SAMPLE)
        seconds = _throwaway("export", port, "peer:items", file)
        check(SAMPLE)
        return seconds

    seconds = bench.alternate(fleet=with_fleet, peer=with_peer)
    work = f"Export {COUNT:,} items to JSON Lines, with `--drain`"
    yield _compare(work, "a pop-and-append loop", seconds, runs, at_least=20, megabytes=100)


def parquet(bench):
    (port, client), key = start_redis(bench), "shared:items"
    inventory = _deployed(bench, port)
    item = f"string.format('{NESTED_ITEM}', n, n % 500, n, n + 1)"
    fill(client, COUNT - 1, f"redis.call('RPUSH', '{key}', {item})")
    Crawl(Fleet.load(inventory), "shared").records.coverage.note_types(TYPES)
    client.rpush(key, json.dumps({"url": URL % (COUNT - 1), "stock": 0.5, "late": True}))
    table, lines, runs = bench.folder / "items.parquet", bench.folder / "items.jsonl", []

    def copy_to(file):
        return timed(fleet_command(inventory, "items", "shared", "--overwrite", "-o", file))

    def to_parquet():
        runs.append(copy_to(table))
        sums = "count(DISTINCT url), sum(stock), max(offer.price), count(year(scraped_at))"
        [found] = duckdb.read_parquet(str(table)).aggregate(f"{sums}, count(late)").fetchall()
        assert found == (COUNT, sum(range(COUNT - 1)) + 0.5, Decimal("499.99"), COUNT - 1, 1)
        return runs[-1].seconds

    seconds = bench.alternate(fleet=to_parquet, peer=lambda: copy_to(lines).seconds)
    work = f"Export {COUNT:,} items with times and decimals to Parquet, the last of a new shape"
    result = compare(work, "the same to JSON Lines", *seconds.values(), "s", 0.5)
    yield _with_memory(result, runs, megabytes=300)


def _deployed(bench, redis_port):
    """An inventory whose spider has told its keys, which a first `seed` asks it for."""
    inventory = bench.inventory(redis_port, [url_of(bench.servers.host("a"))])
    fleet(inventory, "deploy")
    fleet(inventory, "seed", "shared", "--url", URL % 0)
    return inventory


def _throwaway(job, port, key, file):
    def run(count):
        return timed([sys.executable, "-I", THROWAWAY, job, port, key, file, count]).seconds

    return scaled(run(SAMPLE), run(0), COUNT / SAMPLE)


def _compare(work, peer, seconds, runs, at_least, megabytes):
    result = compare(work, f"{peer}, scaled from {SAMPLE:,}", *seconds.values(), "s", at_least)
    return _with_memory(result, runs, megabytes)


def _with_memory(result, runs, megabytes):
    peak = max(run.megabytes for run in runs)
    return replace(
        result,
        ours=f"{result.ours}, {peak:.0f} MB",
        target=f"{result.target}, under {megabytes} MB",
        met=result.met and peak < megabytes,
    )
