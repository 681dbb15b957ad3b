"""Storage, with each of its backends."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import redis

from fleet.local.servers import free_port
from fleet.storage import Storage, StorageConfig, StorageDownError, StorageFullError
from fleet.store import Store
from fleet.store.client.connection import connect
from tests.support.servers import not_on_kvrocks


@pytest.fixture(params=["redis", "folder", "s3"])
def config(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").table | {"url": f"s3://shop/{secrets.token_hex(4)}"}
    return {"redis": {}, "folder": {"url": (tmp_path / "sh ared").as_uri()}}[request.param]


def storage_of(client, project="shop", **config):
    return Storage(Store(client, project), StorageConfig(**config))


def test_a_blob_is_read_whole_or_by_range_and_leaves_nothing_behind(redis_client, config, tmp_path):
    storage, data = storage_of(redis_client, **config), os.urandom(700_000)
    storage.put("a/../é 1", b"replaced")
    storage.put("a/../é 1", data)
    storage.put("a/empty", b"")
    storage.put("ab", b"other")

    assert storage.get("a/../é 1") == data
    for start, length in ((0, 1), (262_079, 2), (262_080, 262_080), (699_990, 99), (800_000, 1)):
        assert storage.get("a/../é 1", start, length) == data[start : start + length]
    assert (storage.get("a/empty"), storage.get("a/none")) == (b"", None)
    assert storage.list("a/") == {"a/../é 1": 700_000, "a/empty": 0}

    storage.delete([*storage.list("a/"), "never put"])
    assert (storage.list(), storage.usage().used) == ({"ab": 5}, 5)
    storage.delete(["ab"])
    assert redis_client.keys() == []
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_the_oldest_evictable_blobs_make_room_and_no_other_does(redis_client, config):
    storage = storage_of(redis_client, max_size=400, **config)
    storage.put("file", bytes(100))
    for name in ("z", "y", "x", "w"):
        storage.put(name, bytes(100), evictable=True)
    assert list(storage.list()) == ["file", "w", "x", "y"]
    assert storage.usage().used == 400
    with pytest.raises(StorageFullError):
        storage.put("more than its share", bytes(101), share=0.5)

    with pytest.raises(StorageFullError):
        storage.put("large", bytes(301))
    assert len(storage.list()) == 4, "nothing goes for a blob that would not fit anyway"

    storage.put("file 2", bytes(300))
    with pytest.raises(StorageFullError):
        storage.put("v", bytes(1), evictable=True)
    assert (list(storage.list()), storage.get("w")) == (["file", "file 2"], None)


def test_writers_at_once_stay_within_the_limit(redis_client, config):
    def put(number):
        try:
            storage_of(redis_client, max_size=1000, **config).put(str(number), bytes(100))
        except StorageFullError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(put, range(24))) == 10


def test_projects_and_environments_that_share_a_place_keep_apart(
    redis_client, shared_redis, config, servers
):
    with redis.Redis(port=servers.redis().port, protocol=2) as staging:
        owners = [(redis_client, "shop"), (redis_client, "news"), (staging, "shop")]
        every = [storage_of(client, project, **config) for client, project in owners]
        for number, storage in enumerate(every):
            storage.put("same", b"%d" % number)
        every[0].delete(every[0].list())
        assert [storage.get("same") for storage in every] == [None, b"1", b"2"]


def test_after_a_change_of_url_blobs_are_read_and_deleted_where_they_are(redis_client, tmp_path):
    old, new = (tmp_path / "old").as_uri(), (tmp_path / "new").as_uri()
    storage_of(redis_client).put("first", b"1")
    storage_of(redis_client, url=old).put("second", b"22")
    storage = storage_of(redis_client, url=new)
    assert (storage.get("first"), storage.get("second")) == (b"1", b"22")
    assert storage.usage().elsewhere == {"redis": 1, old: 2}

    (tmp_path / "old").rename(tmp_path / "unmounted")
    with pytest.raises(StorageDownError, match="not every machine sees the same"):
        storage.get("second")
    storage.delete(["first", "second"])
    assert (storage.list(), storage.usage().elsewhere) == ({}, {old: 2})

    (tmp_path / "unmounted").rename(tmp_path / "old")
    storage_of(redis_client, url=new).delete([])
    assert redis_client.keys() == list((tmp_path / "old/shop").iterdir()) == []


def test_a_failed_write_holds_no_room_and_a_dead_writers_is_freed(redis_client, tmp_path, clock):
    (tmp_path / "file").touch()
    broken = storage_of(redis_client, url=(tmp_path / "file").as_uri(), max_size=100)
    with pytest.raises(StorageDownError, match="can't be used"):
        broken.put("a", bytes(100))
    assert broken.usage().used == 0
    (tmp_path / "file").unlink()
    storage_of(redis_client, url=(tmp_path / "file").as_uri(), max_size=100).put("a", bytes(100))
    assert redis_client.keys("*dropped*") == []

    storage = storage_of(redis_client, max_size=100)
    storage._blobs.commit = lambda *_, **__: True  # As if it had died just before.
    storage.put("a", bytes(100))
    storage = storage_of(redis_client, max_size=100)
    with pytest.raises(StorageFullError):
        storage.put("b", bytes(1))
    clock.now += 601
    storage.put("b", bytes(100))
    assert len(redis_client.keys("*chunk*")) == 1


@not_on_kvrocks("has no maxmemory")
def test_storage_leaves_redis_its_memory_and_gives_way_to_a_crawl(servers):
    most = 40_000_000
    server = servers.redis(options={"maxmemory": str(most), "appendonly": "no"})
    with redis.Redis(port=server.port, protocol=2) as client:
        every = [storage_of(client, f"project{number}") for number in range(6)]
        every[0].put("file", bytes(100_000))
        for storage in every:
            for number in range(24):
                storage.put(f"page {number}", bytes(500_000), evictable=True)
        assert most / 5 < every[0].usage().used <= most / 4
        assert client.info("memory")["used_memory"] < most * 0.75

        for number in range(330):  # A queue that needs most of the memory.
            client.set(f"queue {number}", bytes(98_000))
            every[number % 6].give_way()
        assert [list(storage.list()) for storage in every] == [["file"], *[[]] * 5]
        with pytest.raises(StorageFullError):
            every[0].put("page", bytes(1000), evictable=True)

    server.stop(grace=0)
    with pytest.raises(StorageDownError) as raised:
        Storage(
            Store(connect(f"redis://127.0.0.1:{server.port}", 5), "shop"), StorageConfig()
        ).list()
    assert isinstance(raised.value, redis.RedisError), "the controller waits those out"


def test_s3_is_as_good_as_new_after_a_write_that_never_got_there(redis_client, s3):
    table = s3.table | {"url": "s3://shop/refused"}
    with pytest.raises(StorageDownError):
        storage_of(redis_client, **table | {"secret_key": "wrong"}).put("a", b"1")
    storage = storage_of(redis_client, **table)
    storage.put("a", b"2")
    assert storage.get("a") == b"2"
    storage.delete(["a"])
    assert redis_client.keys() == []


def test_s3_keeps_to_its_prefix_and_says_in_a_line_why_it_refuses(redis_client, s3, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the project's own")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{free_port()}")
    storage = storage_of(redis_client, project="own", **s3.table)
    storage.put("a", b"1")
    assert [key.rpartition("/")[0] for key in s3.objects() if "/own/" in key] == ["some/prefix/own"]

    for wrong, why in [
        ({"secret_key": "hunter2" * 4}, "AccessDenied"),
        ({"url": "s3://other"}, "NoSuchBucket"),
        ({"endpoint": f"http://127.0.0.1:{free_port()}"}, "can't be used"),
        ({"lacking": "S3_KEY is not set."}, "S3_KEY is not set"),
    ]:
        with pytest.raises(StorageDownError, match=why) as raised:
            storage_of(redis_client, **s3.table | wrong).put("b", b"2")
        assert "hunter2" not in str(raised.value)
        assert "\n" not in str(raised.value)

    with pytest.raises(StorageDownError, match="no longer names"):
        storage_of(redis_client, project="own").get("a")
    storage.delete(["a"])
    assert not any("/own/" in key for key in s3.objects())

    monkeypatch.delenv("AWS_SESSION_TOKEN")
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    names = {"access_key": "ACCESS_KEY_ID", "secret_key": "SECRET_ACCESS_KEY", "region": "REGION"}
    for key, name in (names | {"endpoint": "ENDPOINT_URL"}).items():
        monkeypatch.setenv(f"AWS_{name}", s3.table[key])
    by_variables = storage_of(redis_client, url=s3.table["url"])
    by_variables.put("c", b"3")
    assert by_variables.get("c") == b"3"

    sockets = psutil.Process(s3.server.pid).net_connections()
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
