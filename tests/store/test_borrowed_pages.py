"""Night after night in storage: bodies that runs share, and which pages are audited."""

import random
from collections import Counter

from fleet.storage import Storage, StorageConfig
from fleet.storage.pages import (
    OF_BORROWERS,
    OF_THE_REST,
    Entry,
    KeptPages,
    Key,
    Page,
    PageWriter,
    Reply,
)
from fleet.storage.previous import AUDIT_RUNS, PreviousPages
from fleet.store import Store


class Nights:
    """Keeps a site's pages as an incremental run's worker does."""

    def __init__(self, client, **config):
        self.client, self.store = client, Store(client, "shop")
        self.storage = Storage(self.store, StorageConfig(**config))
        self.runs, self.audited = [], []

    def pages(self, run):
        return KeptPages(self.store, self.storage, f"tree@{run}.1", run)

    def run(self, site):
        run, kinds = f"r{len(self.runs)}", (OF_THE_REST, OF_BORROWERS)
        crawl, last = f"tree@{run}.1", self.pages(self.runs[-1] if self.runs else "")
        last.renew()
        previous, ledger = PreviousPages(last), self.store.names.crawl(crawl).kept(run)
        writers = [PageWriter(self.store, self.storage, crawl, run, kind) for kind in kinds]
        self.audited.append(set())
        calls = self.client.pipeline(transaction=False)
        for time, (url, body) in enumerate(site.items()):
            entry = Entry(url, "", "", time, url, "GET", 200, len(body), variant="v")
            found = previous.of(Key(url))
            if found and (kept := previous.read(found.entry)) and kept.reply.body == body:
                age = 0 if found.is_audited else found.entry.age + 1
                entry = entry._replace(body_at=found.body_at, age=age)
                self.audited[-1] |= {url} if found.is_audited else set()
            writer = writers[bool(entry.body_at)]
            number = writer.add(entry, Page(url, "GET", True, Reply(url, 200, [], body)))
            calls.sadd(ledger, writer.name).setbit(f"{ledger}:{writer.name}", number, 1)
        calls.execute()
        for writer in writers:
            writer.close()
            writer.wait(120)
        self.runs.append(run)
        return run

    def read(self, run):
        pages = self.pages(run)
        return {entry.url: pages.read(entry).reply.body for entry in pages.entries()}


def site_of(size, length, chance=None, host="a.test"):
    chance = chance or random.Random(1)
    return {f"http://{host}/{n}": chance.randbytes(length) for n in range(size)}


def test_a_body_is_stored_once_and_goes_with_its_last_run_in_any_order(redis_client):
    site = site_of(30, 10_000)
    for order in ((0, 1, 2), (2, 1, 0), (1, 0, 2), (1, 2, 0)):
        nights = Nights(redis_client)
        runs = [nights.run(site) for _ in order]
        assert nights.storage.usage().used < 1.05 * 300_000
        for step, number in enumerate(order):
            assert all(nights.read(runs[left]) == site for left in order[step:])
            nights.pages(runs[number]).delete()
        assert not redis_client.keys()


def test_storage_stays_bounded_over_many_nights(redis_client):
    nights, chance = Nights(redis_client), random.Random(2)
    site, used = site_of(40, 4000, chance), []
    urls = list(site)
    for night in range(30):
        # Each night's segment has ten pages that last a night, and one that lasts.
        site |= {url: chance.randbytes(4000) for url in (*urls[:10], urls[10 + night])}
        nights.run(site)
        if night:
            nights.pages(nights.runs[-2]).delete()
        used.append(nights.storage.usage().used)
    assert nights.read(nights.runs[-1]) == site
    assert max(used) < 2.5 * 40 * 4000


def test_every_page_of_every_site_has_its_turn(redis_client):
    nights = Nights(redis_client)
    sites = [site_of(n, 1, host=f"{n}.test") for n in (100, 3, 1)]
    for _ in range(AUDIT_RUNS + 1):
        nights.run(sites[0] | sites[1] | sites[2])
    turns = Counter(url for urls in nights.audited for url in urls)
    assert [{turns[url] for url in site} for site in sites] == [{1}, {16, 17}, {25}]


def test_what_is_borrowed_is_not_evicted_for_its_age_and_is_counted_if_it_is(redis_client):
    nights, site = Nights(redis_client, max_size=1_000_000), site_of(30, 10_000)
    nights.run(site)
    for night in range(4):
        nights.storage.put(f"another's/{night}", bytes(400_000), evictable=True)
        run = nights.run(site)
        assert (nights.pages(run).count(), nights.read(run)) == ((30, 0), site)
        assert all(entry.body_at for entry in nights.pages(run).entries())

    nights.storage.delete(list(nights.storage.list("pages/tree@r0"))[:1])
    kept, lost = nights.pages(run).count()
    assert 0 < len(nights.read(run)) == kept == 30 - lost < 30
    assert nights.read(nights.run(site)) == site
