"""Pages on their way into storage and out of it, and what is counted of those that are lost."""

import os
import threading
from itertools import count

import pytest

from fleet.storage import Storage, StorageConfig, StorageError, pages
from fleet.storage.pages import Entry, KeptPages, Page, PageWriter, Reply
from fleet.store import Store
from fleet.store.crawl.lease import Call, Lease
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from tests.support.dashboard import KEYS


class Worker:
    def __init__(self, client, run="r", kind="p", **config):
        self.store = Store(client, "shop")
        self.storage = Storage(self.store, StorageConfig(**config))
        self.writer = PageWriter(self.store, self.storage, "tree", run, kind)
        script = CrawlScript(client, self.store.names.crawl("tree"), KEYS)
        self._lease = Lease(script, self.writer.name, 60, takes_seeds=False, has_start=False)
        self._sequence = count(1)

    def keep(self, body, claim="", sample="", most=0):
        entry = Entry("f", "", "", 0, "http://a.test/", "GET", 200, len(body))
        page = Page(entry.url, "GET", True, Reply(entry.url, 200, [], body))
        number = self.writer.add(entry, page)
        result = WorkResult.keep_page(self.writer.run, self.writer.name, number, sample, most)
        self._lease.sync(Call(next(self._sequence), [result.under(claim)]))
        return self.writer.id_of(number)

    def close(self):
        self.writer.close()
        self.writer.wait(120)
        return self.kept

    @property
    def kept(self):
        return KeptPages(self.store, self.storage, "tree", self.writer.run)


def bodies(kept):
    return [kept.read(entry).reply.body for entry in kept.entries()]


def test_only_committed_pages_are_read_and_those_not_yet_stored_are_counted(redis_client):
    worker, wanted = Worker(redis_client), [b"%d\n" % n * 20_000 for n in range(20)]
    refused = worker.keep(b"its lease was lost", claim="1:1")
    ids = [worker.keep(body) for body in wanted]
    assert sum(worker.kept.count()) == 20
    assert not worker.kept.has(ids[-1])

    kept = worker.close()
    assert (kept.count(), bodies(kept)) == ((20, 0), wanted)
    assert kept.read(kept.entry(ids[7])).reply.body == wanted[7]
    assert not any(map(kept.has, (refused, "r.p.0", "r", ids[0] + "999")))
    assert worker.storage.usage().used < 20_000

    kept.delete()
    assert not redis_client.keys("*:kept:*")
    assert not redis_client.keys("*:storage:*")


def test_a_run_has_so_many_samples_among_all_its_workers(redis_client):
    workers = [Worker(redis_client, kind="s") for _ in range(2)]
    for worker in workers * 2:
        worker.keep(b"", sample="failed", most=3)
    assert [worker.close() for worker in workers][-1].count() == (3, 0)


def test_when_storage_is_full_the_oldest_go_but_not_another_runs_samples(redis_client):
    failed = Worker(redis_client, "earlier", "s", max_size=2_000_000)
    failed.keep(b"the page that broke", sample="failed")
    failed.close()
    worker, wanted = (
        Worker(redis_client, max_size=2_000_000),
        [os.urandom(90_000) for _ in range(50)],
    )
    for body in wanted:
        worker.keep(body)

    kept, lost = worker.close().count()
    assert 15 < kept == 50 - lost < 23
    assert bodies(worker.kept) == wanted[-kept:]
    assert bodies(failed.kept) == [b"the page that broke"]


def test_samples_past_their_quarter_go_in_their_turn(redis_client):
    storage = Worker(redis_client, max_size=400).storage
    for name in ("a", "B", "C", "d", "e", "f", "g"):
        storage.put(name, bytes(100), evictable=True, favoured=name.isupper())
    assert list(storage.list()) == ["C", "e", "f", "g"]


def test_storage_that_hangs_holds_up_nothing_and_takes_bounded_memory(redis_client, monkeypatch):
    monkeypatch.setattr(pages, "MAX_BACKLOG", 1_000_000)
    worker, is_back = Worker(redis_client), threading.Event()
    monkeypatch.setattr(
        worker.storage, "usage", lambda: is_back.wait(120) and Storage.usage(worker.storage)
    )
    wanted = [bytes([n]) * 300_000 for n in range(5)]
    for body in (*wanted, b"small"):
        worker.keep(body)
    is_back.set()

    kept = worker.close()
    assert (kept.count(), bodies(kept)) == ((4, 2), [*wanted[:3], b"small"])


def test_damage_is_an_error_of_storage(redis_client):
    worker = Worker(redis_client)
    worker.keep(b"page")
    kept = worker.close()
    for name, size in worker.storage.list().items():
        worker.storage.put(name, bytes(size))
    with pytest.raises(StorageError, match="damaged"):
        list(kept.entries())
