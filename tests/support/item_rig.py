"""A list of items with no crawl behind it, and ways to interrupt its export."""

import csv
import gzip
import io
import json
import time
from contextlib import contextmanager

import pytest

from fleet.store.crawl.items import ItemList
from tests.support.rig import Rig

KEY = "shop:items"
PREFIX = "fleet:lab:crawl:shop:"


class ItemRig(Rig):
    def __init__(self, folder, redis_server):
        super().__init__(folder, "lab", redis_server, [])
        # An inventory needs a host. This port is ours, and no Scrapyd answers on it.
        self.config["hosts"]["a"] = {"url": f"http://127.0.0.1:{redis_server.port}"}
        self.config["spiders"]["shop"] = {"items_key": KEY}

    def push(self, items):
        entries = [item if isinstance(item, bytes) else json.dumps(item) for item in items]
        self.redis.rpush(KEY, *entries)

    def export(self, *args, **options):
        return self.run("items", "shop", *args, **options)

    def drain(self, to, *args, **options):
        return self.export("--drain", "-o", to, *args, **options)

    def spawn_drain(self, to, *args, **options):
        return self.spawn("items", "shop", "--drain", "-o", to, *args, **options)

    @property
    def left(self):
        return self.redis.eval(
            "return redis.call('LLEN', KEYS[1]) + redis.call('LLEN', KEYS[2])",
            *(2, KEY, PREFIX + "staged-items"),
        )

    @property
    def drained(self):
        return int(self.redis.get(PREFIX + "drained") or 0)

    def await_batch(self, process):
        """Return as soon as the drain has released another batch, or has no more to do."""
        before = self.drained
        while self.drained == before and self.left and process.poll() is None:
            time.sleep(0.002)

    def kill_drains(self, to, *args, times, chance):
        for _ in range(times):
            process = self.spawn_drain(to, "--follow", *args)
            self.await_batch(process)
            time.sleep(chance.uniform(0, 0.05))
            process.kill()
            assert process.wait() == -9, process.stderr.read()

    def drain_without_release(self, to, *args):
        """Stop at the worst moment: the batch is written, and Redis has not been told."""
        with interrupting(ItemList, "release"):
            self.drain(to, *args, exit=130)


@contextmanager
def interrupting(owner, name):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, interrupt)
        yield


def numbered(count, start=0, padding=0):
    extra = {"text": "x" * padding} if padding else {}
    return [{"n": n, "url": f"/{n}", **extra} for n in range(start, start + count)]


def read(path):
    if {".parquet", ".xlsx"} & {suffix.lower() for suffix in path.suffixes}:
        from tests.support.tables import read_table  # Its libraries take long to import.

        return read_table(path)
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if ".csv" in path.suffixes:
        return list(csv.DictReader(io.StringIO(data.decode(), newline=""), strict=True))
    if ".json" in path.suffixes:
        return json.loads(data, parse_constant=pytest.fail)
    return [json.loads(line, parse_constant=pytest.fail) for line in data.splitlines()]


def numbers(records):
    return [int(record["n"]) for record in records]


@pytest.fixture
def shop(shared_redis, redis_client, tmp_path):
    rig = ItemRig(tmp_path, shared_redis)
    yield rig
    rig.end_commands()
