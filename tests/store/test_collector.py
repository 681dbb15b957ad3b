"""Taking files out of storage: what it refuses, and what it makes of parcels that come twice."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from fleet.api import Fleet
from fleet.crawls.crawl import Crawl
from fleet.runs.files import Collector
from fleet.storage import Storage, StorageConfig
from fleet.store.files import Folder, Piece, parcels_of
from fleet.worker.extensions.files import Sender

FOLDER = Folder("a", "media", "media", "/work/media")


@pytest.fixture
def crawl(rig):
    return Crawl(Fleet.load(rig.inventory), "tree")


def send(crawl, name, *pieces, folder=FOLDER):
    """Each piece is a path, an offset, whether it is the last, and its bytes."""
    files, paths = crawl.records.files, [piece[0] for piece in pieces]
    files.add(folder, paths)
    files.mark_sent(folder, files.take(folder, len(paths)))
    files.note_sender_left("a")
    parcel = b"".join(Piece(folder.id, *piece).packed() for piece in pieces)
    crawl.fleet.storage.put(parcels_of(crawl.id) + name, parcel)


def collect(crawl, to):
    collector = Collector(crawl, to)
    left = collector.finish()
    collector.close()
    return left, {str(p.relative_to(to)): p.read_bytes() for p in to.rglob("*") if p.is_file()}


def test_no_path_leads_out_of_its_folder(crawl, tmp_path):
    home = tmp_path / "home"
    (home / "out/media").mkdir(parents=True)
    (home / "out/media/link").symlink_to(home)
    odd = os.fsdecode(b"caf\xe9 \n.pdf")
    paths = ["../beside", "a/../../../up", str(home / "whole"), "link/through", "nul\0", ".", odd]
    send(crawl, "s-1", *((path, 0, True, b"x") for path in paths))
    for number, name in enumerate(("..", str(home)), 2):
        send(crawl, f"s-{number}", ("by-folder", 0, True, b"x"), folder=Folder("a", name, "", "/"))

    left, arrived = collect(crawl, home / "out")
    assert arrived == {f"media/{odd}": b"x"}
    assert [path.name for path in home.iterdir()] == ["out"]
    assert left.count == 8
    assert "outside its folder" in left.why


def test_a_file_appears_only_when_it_is_whole_whatever_is_repeated_or_lost(crawl, tmp_path):
    send(crawl, "s-1", ("twice", 0, False, b"ab"))
    send(crawl, "s-2", ("twice", 2, False, b"cd"))
    send(crawl, "s-3", ("twice", 2, False, b"cd"))
    send(crawl, "s-4", ("twice", 4, True, b"e"), ("empty", 0, True, b""), ("cut", 0, False, b"a"))
    send(crawl, "t-2", ("headless", 5, True, b"tail"))

    left, arrived = collect(crawl, tmp_path / "out")
    assert arrived == {"media/twice": b"abcde", "media/empty": b""}
    assert left.on_hosts == {"a:/work/media": 2}
    assert crawl.fleet.storage.list() == {}


def test_the_part_that_a_dead_sender_left_goes_once_another_has_sent_the_file(crawl, tmp_path):
    send(crawl, "dead-1", ("large", 0, False, b"a"))
    send(crawl, "next-1", ("large", 0, True, b"ab"))
    with closing(Collector(crawl, tmp_path / "out")) as collector:
        assert collector.take()
        assert collector.finish() is None
    assert [path.name for path in (tmp_path / "out/media").iterdir()] == ["large"]


def test_files_leave_storage_to_pages_and_to_other_crawls_that_are_awaited(crawl, tmp_path):
    store = crawl.fleet.store
    storage = Storage(store, StorageConfig(max_size=100_000))
    job = SimpleNamespace(store=store, storage=storage, host="a", folder=tmp_path)
    (tmp_path / "media").mkdir()
    (tmp_path / "media/large").write_bytes(bytes(200_000))
    storage.put("page", bytes(30_000), evictable=True)

    for name in ("first", "second"):
        files = Crawl(crawl.fleet, name).records.files
        files.add(FOLDER, ["large"])
        (lock := files.lock("one who takes nothing")).acquire()
        sender = Sender(job, name)
        sender.close()
        sender._wake.wait = lambda _, lock=lock: lock.release()  # As soon as there is no room.
        sender.run()
        assert storage.list(parcels_of(name))
    assert storage.list("page")
