"""Redis with a maxmemory, and a policy that evicts keys."""

import json
import threading
from contextlib import contextmanager, suppress
from itertools import count

import pytest
import redis

from fleet.store import Store
from fleet.store.client import scripts
from fleet.store.project.supervision import Memory
from tests.commands.test_supervisor import come_due, once
from tests.support.servers import not_on_kvrocks
from tests.support.waiting import wait_for

pytestmark = not_on_kvrocks("has no maxmemory")

# What fleet can do without: charts, hints for choosing requests, and locks, which have a copy.
DISPENSABLE = ("history", "site-rate", "admitted", "room", "lock", "runs-lock", "drain-lock")


@contextmanager
def cache_beside(client):
    """Another program's keys fill Redis. They expire last, so fleet's would be evicted first."""
    is_over = threading.Event()

    def fill():
        for n in count():
            with suppress(redis.ResponseError):
                client.set(f"cache:{n}", "x" * 50_000, ex=10**9)
            if is_over.wait(0.01):
                return

    client.config_set("maxmemory", client.info()["used_memory"] + 1_500_000)
    (filling := threading.Thread(target=fill)).start()
    try:
        wait_for(lambda: client.info()["evicted_keys"])
        yield
    finally:
        is_over.set()
        filling.join()


def test_allkeys_is_refused_also_without_config(rig, servers, site):
    options = {"maxmemory": "50mb", "maxmemory-policy": "allkeys-lfu"}
    rig.use_redis(servers.redis(options=options | {"rename-command": 'CONFIG ""'}))
    rig.keep_hosts("a")
    rig.run("deploy")
    for command in ("run", "start"):
        said = rig.run(command, "tree", "--url", site.seed, exit=2, columns=200).stderr
        assert "maxmemory-policy allkeys-lfu" in said and "noeviction" in said
    daily = {"spider": "tree", "cron": "* * * * *", "urls": [site.seed]}
    rig.config["schedules"] = {"daily": daily, "finite": daily | {"command": "run"}}
    assert once(rig) == []
    for name in rig.config["schedules"]:
        come_due(rig, name)
    assert once(rig) == ["schedule_failed"] * 2
    assert (rig.json("runs")["runs"], rig.jobs("a"), site.requests) == ([], [], [])


@pytest.mark.slow
def test_a_run_under_memory_pressure_loses_nothing(plain, servers, site, tmp_path):
    plain.use_redis(servers.redis(options={"maxmemory-policy": "volatile-ttl"}))
    plain.config["spiders"]["walk"] = {"rate_limit": 50}
    plain.run("deploy")
    site.grow(60)
    run = ("run", "walk", "-a", f"url={site.seed}", "--workers", 2, "-o", tmp_path / "a.jsonl")
    [first] = plain.json(*run)["runs"]
    store = Store(plain.redis, plain.name)
    store.supervision.remember(Memory(), [("ops", "an alert")])
    volatile = [key.decode() for key in plain.redis.keys("*") if plain.redis.ttl(key) > 0]
    assert [key for key in volatile if not set(key.split(":")) & set(DISPENSABLE)] == []

    site.requests.clear()
    lock = store.lock("someone")
    lock.acquire()
    with cache_beside(plain.redis):
        [second] = plain.json(*run)["runs"]
        assert not plain.redis.exists(*volatile)
        assert (store.lock("another").acquire(), lock.renew()) == ("someone", True)
    lock.release()
    rows = (tmp_path / "a.jsonl").read_text().splitlines()
    assert sorted(json.loads(row)["url"] for row in rows) == site.pages
    assert (second["items"], second["attempts"], second["previous"]) == (60, 1, first["id"])
    assert [job.ended for job in store.jobs.history().values()] == [True] * 4
    assert store.supervision.outbox("ops") == ["an alert"]


def test_a_key_without_an_expiry_is_still_deleted_when_due(redis_client):
    redis_client.mset({"old": 1, "renewed": 1, "new": 1})
    redis_client.expire("new", 60)  # As an earlier release left it.
    for key, seconds in [("renewed", 60), ("renewed", 120), ("old", 1)]:
        scripts.expire_later(redis_client, "index", key, seconds)
    assert redis_client.exists("old")
    wait_for(
        lambda: (
            not (scripts.expire_later(redis_client, "index", "new", 60) or redis_client.get("old"))
        )
    )
    assert redis_client.zrange("index", 0, -1) == [b"new", b"renewed"]
    assert (redis_client.ttl("new"), redis_client.ttl("renewed")) == (-1, -1)
