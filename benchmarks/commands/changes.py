"""The changes between two runs of a million items, beside an export of one of them.

Both sides begin with what workers would have left in Redis. Of the second run's items, one in a
hundred is changed, and as many are added and removed.
"""

import json
from collections import Counter
from itertools import count
from pathlib import Path

from benchmarks.commands.stage import start_redis
from benchmarks.commands.timing import timed
from benchmarks.harness import Result, fleet_command, url_of
from fleet import Fleet
from fleet.placeholders import Times
from fleet.runs.output import destinations_of, with_changes
from fleet.runs.record import history_of
from fleet.store import trail
from fleet.store.project.runs import Changes, Run
from fleet.store.project.spiders import Keys, SpiderInfo

SMALL, LARGE = 100_000, 1_000_000
ITEMS_PER_PAGE, PAGES_PER_CALL = 20, 500
MEGABYTES = 200
ITEM = (
    '{"sku": %d, "url": "https://shop.example/products/%d?colour=blue", '
    '"title": "A product with an ordinary name", "price": %d.99, "scraped_at": %d}'
)


def changes(bench):
    port, client = start_redis(bench)
    spiders = {"shop": {"unique": "sku", "ignore_changes": "scraped_at"}}
    inventory = bench.inventory(port, [url_of(bench.servers.host("a"))], spiders=spiders)
    nights, figures = _Nights(inventory, client, bench.folder), {}
    for size in (SMALL, LARGE):
        client.flushall()
        nights.prepare(size)
        figures[size] = bench.alternate(fleet=nights.compare, peer=nights.export)
    ours, theirs = figures[LARGE].values()
    growth, peak = ours / figures[SMALL]["fleet"], max(nights.megabytes)
    yield Result(
        f"Changes between two runs of {LARGE:,} items, {ITEMS_PER_PAGE} to a page",
        "exporting them to JSON Lines",
        f"{ours:.2f} s, {peak:.0f} MB, {growth:.1f} times the time of {SMALL:,}",
        f"{theirs:.2f} s",
        f"{ours / theirs:.2f}x the time",
        f"at most 2x, under {MEGABYTES} MB, linear",
        ours <= 2 * theirs and peak < MEGABYTES and growth <= 1.2 * LARGE / SMALL,
    )


class _Nights:
    """Two runs take turns at being the later, so that each comparison finds as many changes."""

    def __init__(self, inventory, client, folder):
        self._inventory, self._client, self._folder = inventory, client, folder
        self._fleet, self._numbers, self.megabytes = Fleet.load(inventory), count(1), []

    def prepare(self, size):
        self._size, self._night = size, 0
        run = self._new_run()
        for night in range(2):
            self._crawl(trail.Tracking.of(run.settings), night)
        self._publish(run)
        assert history_of(self._fleet, run).last_for(run).items == size

    def compare(self):
        self._night = 1 - self._night
        self._run = self._new_run()
        seconds = self._publish(self._run)
        with Path(self._run.changes.to).open() as lines:
            found = Counter(json.loads(line)["change"] for line in lines)
        assert found == dict.fromkeys(("added", "changed", "removed"), self._size // 100), found
        return seconds

    def export(self):
        file = self._folder / "items.jsonl"
        key = self._fleet.store.names.crawl(self._run.crawl).items
        self._client.rename("items", key)
        done = timed(fleet_command(self._inventory, "items", "--run", self._run.id, "-o", file))
        self._client.rename(key, "items")
        with file.open() as lines:
            assert sum(1 for _ in lines) == self._size
        file.unlink()
        return done.seconds

    def _new_run(self):
        fleet, now = self._fleet, self._fleet.store.now()
        totals = {"items": self._size, "pages": self._size // ITEMS_PER_PAGE, "failed": 0}
        run = Run(f"{next(self._numbers):08x}", "shop", now, outcome="done", attempts=1, **totals)
        run = with_changes(fleet, run, Changes("{run}.jsonl"), Times(now), self._folder)
        keys = Keys.of_run(fleet.store.names.crawl(run.crawl))
        fleet.store.runs.save_info(run.crawl, SpiderInfo("", keys, leases=True))
        for to in destinations_of(fleet, run):
            to.reserve()
        return fleet.store.runs.save(run)

    def _publish(self, run):
        names = self._fleet.store.names.crawl(run.crawl)
        self._client.copy(f"items:{self._night}", names.trail_items)
        self._client.copy(f"pages:{self._night}", names.trail_pages)
        done = timed(fleet_command(self._inventory, "wait", "--run", run.id))
        self.megabytes.append(done.megabytes)
        return done.seconds

    def _crawl(self, tracking, night):
        """The pages are one chain."""
        parent, items, lines, notes = tracking.start, [], [], []
        for number in range(pages := self._size // ITEMS_PER_PAGE):
            url = f"https://shop.example/?page={number}"
            page = trail.page_id(url.encode(), url)
            notes += [page + trail.LINKED + parent, page + trail.READ]
            for n in range(number * ITEMS_PER_PAGE, (number + 1) * ITEMS_PER_PAGE):
                sku, price = n + self._size * night * (n % 100 == 0), n + night * (n % 100 == 1)
                items.append((ITEM % (sku, sku, price, 1_800_000_000 + night)).encode())
                lines.append(tracking.comparison.line(items[-1], page))
            parent = page
            if number % PAGES_PER_CALL == 0 or number == pages - 1:
                self._client.rpush(f"items:{night}", *lines)
                self._client.rpush(f"pages:{night}", *notes)
                if night:
                    self._client.rpush("items", *items)
                items, lines, notes = [], [], []
