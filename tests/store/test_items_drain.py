import json
import random
import resource
import signal
from itertools import count

import pytest
import redis

from fleet.outputs import disk
from fleet.outputs.file import FileSink
from fleet.store.crawl import items as store
from tests.support import item_rig
from tests.support.item_rig import KEY, PREFIX, interrupting, numbered, numbers, read
from tests.support.relay import Relay
from tests.support.servers import not_on_kvrocks
from tests.support.waiting import wait_for

shop = item_rig.shop


class Crash(BaseException):
    pass


@pytest.mark.parametrize("name", ["a.jsonl", "a.json.gz", "a.csv"])
def test_kill_9_at_random_moments(shop, tmp_path, name):
    shop.push(numbered(100_000))
    shop.kill_drains(tmp_path / name, times=3, chance=random.Random(name))
    shop.drain(tmp_path / name)
    assert numbers(read(tmp_path / name)) == list(range(100_000))
    assert (shop.left, shop.drained) == (0, 100_000)


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv.gz"])
def test_a_crash_at_each_step_on_disk(shop, tmp_path, monkeypatch, suffix):
    """The failing write is torn, and nothing after it reaches the disk."""
    monkeypatch.setattr(store, "BATCH_ENTRIES", 2)
    write_from = disk.write_from
    for last_step in count():
        steps = count()

        def sync(path, steps=steps, last_step=last_step):
            if next(steps) >= last_step:
                raise Crash

        def tear(path, offset, chunks, *, sync, steps=steps, last_step=last_step):
            step, data = next(steps), b"".join(chunks)
            if step < last_step:
                return write_from(path, offset, [data], sync=False)
            if step == last_step:
                write_from(path, offset, [data[: len(data) // 2]], sync=False)
            raise Crash

        file = tmp_path / f"{last_step}{suffix}"
        shop.push([*numbered(2), {"n": 2, "late": 1}])
        with monkeypatch.context() as patch:
            patch.setattr(disk, "sync", sync)
            patch.setattr(disk, "write_from", tear)
            try:
                shop.drain(file)
                break
            except Crash:
                patch.setattr(disk, "sync", lambda path: None)
                patch.setattr(disk, "write_from", write_from)
                shop.drain(file)
        assert numbers(read(file)) == [0, 1, 2], last_step
    assert last_step > 15


def test_a_full_disk_loses_nothing(shop, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    shop.push(numbered(30_000))
    process = shop.spawn_drain(file := tmp_path / "a.json", preexec_fn=limit)
    assert "File too large" in process.communicate()[1]
    assert (process.returncode, len(read(file)), shop.left) == (1, 10_000, 20_000)
    shop.drain(file)
    assert read(file) == numbered(30_000)


@not_on_kvrocks("has no maxmemory")
def test_a_full_redis_can_be_drained(shop, servers, tmp_path):
    shop.use_redis(servers.redis())
    shop.push(numbered(100))
    shop.redis.config_set("maxmemory", 1)
    with pytest.raises(redis.ResponseError):
        shop.push(numbered(1))
    with interrupting(FileSink, "write"):
        shop.drain(tmp_path / "a.jsonl", exit=130)
    shop.drain(tmp_path / "b.jsonl", "--yes")
    assert (read(tmp_path / "b.jsonl"), shop.left) == (numbered(100), 0)


def test_a_staged_batch_is_seen_and_not_redirected_unasked(shop, tmp_path):
    first, second = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    shop.push(numbered(5))
    shop.drain_without_release(first, "--limit", 3)
    copy = shop.export()
    assert numbers(map(json.loads, copy.stdout.splitlines())) == list(range(5))
    assert "Including 3 items" in copy.stderr
    assert f"3 items to {first}" in shop.drain(second, exit=2).stderr

    # Another spider's drain into the same file must not make it forget the batch.
    shop.config["spiders"]["other"] = {"items_key": "other"}
    shop.redis.rpush("other", '{"n": 9}')
    shop.run("items", "other", "--drain", "-o", first)
    shop.drain(first)
    assert numbers(read(first)) == [0, 1, 2, 9, 3, 4]

    shop.push(numbered(2))
    shop.drain_without_release(first)
    first.unlink()
    assert "an earlier or different" in shop.drain(first, exit=2).stderr
    shop.drain(first, "--yes")
    assert numbers(read(first)) == [0, 1]


def test_lost_replies_double_nothing(shop, tmp_path):
    shop.push(numbered(10))
    shop.drain(file := tmp_path / "a.jsonl", "--limit", 1)
    relay = Relay(shop.redis.get_connection_kwargs()["port"])
    shop.config["redis"]["url"] = f"redis://127.0.0.1:{relay.port}/0"
    for marker in ("drain-lock\r\n$33\r\n", "staged-items\r\n$28\r\n"):
        relay.lose_replies(1, marker.encode())
        shop.drain(file, "--limit", 3)
    shop.drain(file)
    relay.close()
    assert (relay.lost, read(file), shop.drained) == (2, numbered(10), 10)


def test_two_drains_and_a_consumer_share_the_items(shop, tmp_path):
    shop.push(numbered(100_000))
    files = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    drains = [shop.spawn_drain(file) for file in files]
    wait_for(lambda: shop.left < 100_000)
    popped = [json.loads(entry) for entry in iter(lambda: shop.redis.lpop(KEY), None)]
    assert [drain.wait() for drain in drains] == [0, 0]
    assert sorted(numbers(popped + read(files[0]) + read(files[1]))) == list(range(100_000))


def test_a_held_up_drain_is_fenced_off(shop, tmp_path):
    first, second = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    shop.push(numbered(1))
    stale = shop.spawn_drain(first, "--follow")
    wait_for(lambda: shop.drained == 1)
    stale.send_signal(signal.SIGSTOP)
    shop.redis.delete(PREFIX + "drain-lock", PREFIX + "drain-lock:held")  # As when it expires.
    assert "Another export" in shop.drain(first, exit=1).stderr
    shop.spawn_drain(second, "--follow")
    wait_for(second.exists)
    shop.push(numbered(2, 1))
    stale.send_signal(signal.SIGCONT)
    assert "took over" in stale.communicate()[1]
    wait_for(lambda: shop.drained == 3)
    assert (read(first), read(second)) == (numbered(1), numbered(2, 1))
