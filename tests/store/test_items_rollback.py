"""Exports from a Redis that goes back to its last snapshot."""

import pytest

from tests.support import item_rig
from tests.support.item_rig import numbered, numbers, read
from tests.support.servers import SNAPSHOTS_ONLY, not_on_kvrocks
from tests.support.waiting import wait_for

pytestmark = not_on_kvrocks("has no snapshots")
shop = item_rig.shop


@pytest.fixture
def go_back(shop, servers):
    started = [servers.redis(options=SNAPSHOTS_ONLY)]
    shop.use_redis(started[0])
    return lambda: started.append(servers.crash_redis(started[-1]))


def test_a_later_drain_asks_before_it_repeats_items(shop, go_back, tmp_path):
    file = tmp_path / "a.csv"
    shop.push(numbered(5))
    shop.redis.save()
    shop.drain(file, "--limit", 3)
    go_back()
    assert "Redis has lost writes" in shop.drain(file, "--append", exit=2).stderr
    assert (numbers(read(file)), shop.left) == ([0, 1, 2], 5)
    shop.drain(file, "--yes", "--limit", 1)
    shop.drain(file)
    assert numbers(read(file)) == [0, 1, 2, 0, 1, 2, 3, 4]


def test_a_key_drops_the_repeats_and_a_reset_is_no_loss(shop, go_back, tmp_path):
    file = tmp_path / "a.jsonl"
    shop.push(numbered(5))
    shop.redis.save()
    shop.drain(file, "--key", "n", "--limit", 3)
    go_back()
    shop.drain(file, "--key", "n")
    assert read(file) == numbered(5)

    shop.run("reset", "shop", "--items", "--yes", "--ignore-unreachable")
    shop.push(numbered(1, 5))
    shop.drain(file)
    assert read(file) == numbered(6)


@pytest.mark.parametrize("options", [["--drain", "--yes"], []])
def test_an_export_that_is_following_fails(shop, go_back, tmp_path, options):
    file = tmp_path / "a.jsonl"
    shop.push(numbered(3))
    shop.redis.save()
    shop.push(numbered(2, 3))
    export = shop.spawn("items", "shop", "--follow", "-o", file, *options)
    wait_for(lambda: file.exists() and file.read_text().count("\n") == 5)
    go_back()
    assert "Redis has lost writes" in export.communicate(timeout=60)[1]
    assert (export.returncode, numbers(read(file))) == (1, [0, 1, 2, 3, 4])
