"""What a URL can ask of a connection, and servers that keep scripts from undeclared keys."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest
import redis
from redis.crc import key_slot

from fleet.store.client import scripts
from fleet.store.client.connection import connect
from fleet.store.client.routing import Topology
from fleet.worker.startup.connection import Connection
from tests.support import item_rig
from tests.support.servers import not_on_kvrocks
from tests.support.topologies import Secured, free_cluster_port
from tests.support.waiting import wait_for

shop = item_rig.shop


@pytest.mark.parametrize(
    "options", ["decode_responses=True", "decode_responses=False", "encoding=utf-16&protocol=2"]
)
def test_options_for_text_change_nothing(shop, options):
    shop.config["redis"]["url"] += f"?{options}"
    shop.push([{"a": "é"}, b"\x80"])
    assert shop.export().stdout == '{"a": "\\u00e9"}\n{"_raw_base64": "gA=="}\n'


def test_workers_give_the_urls_options_only_to_the_projects_own_clients(shop, monkeypatch):
    from scrapy.settings import Settings
    from scrapy_redis import defaults
    from scrapy_redis.connection import get_redis_from_settings

    monkeypatch.setattr(defaults, "REDIS_CLS", defaults.REDIS_CLS)
    url = f"{shop.redis_url}?decode_responses=True"
    settings = Connection({"redis_url": url, "project": "lab"}).settings({})
    assert get_redis_from_settings(Settings(settings)).echo("x") == b"x"
    assert redis.from_url(settings["REDIS_URL"]).echo("x") == "x"

    other = Connection({"redis_url": "rediss://127.0.0.1:1?db=3&password=p", "project": "lab"})
    settings = other.settings({})
    assert (settings["REDIS_DB"], settings["REDIS_PASSWORD"]) == (3, "p")
    assert settings["REDIS_PARAMS"]["ssl_check_hostname"] is True
    assert ("ssl_check_hostname", "true") in parse_qsl(urlsplit(settings["REDIS_URL"]).query)


@not_on_kvrocks("is not tested with TLS")
def test_the_certificate_must_have_the_host_name(servers, tmp_path):
    """Run on redis-py 5 by `scripts/matrix lowest`. Later ones check by default."""
    secured = Secured(servers, tmp_path)
    files = f"ssl_ca_certs={secured.ca}&ssl_certfile={secured.cert}"
    url = f"rediss://:admin@localhost:{secured.server().port}/0?{files}"
    with pytest.raises(redis.ConnectionError, match="Hostname mismatch"):
        connect(url, 5).ping()
    assert connect(url.replace("localhost", "127.0.0.1"), 5).ping()
    for unchecked in ("ssl_check_hostname=false", "ssl_cert_reqs=none"):
        assert connect(f"{url}&{unchecked}", 5).ping()


@not_on_kvrocks("is not tested as a Cluster")
def test_many_threads_share_a_few_connections_to_a_cluster(servers):
    node = servers.redis(free_cluster_port(), options={"cluster-enabled": "yes"})
    admin = redis.Redis(port=node.port, protocol=2)
    admin.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
    wait_for(lambda: b"cluster_state:ok" in admin.execute_command("CLUSTER", "INFO"))
    client = connect(f"redis://127.0.0.1:{node.port}?max_connections=2", 5, Topology(cluster=True))
    client.exists("empty")
    with ThreadPoolExecutor(150) as threads:
        assert not any(threads.map(lambda _: client.blpop(["empty"], 0.05), range(150)))
    assert admin.info()["connected_clients"] <= 18


@not_on_kvrocks("is not tested as a Cluster")
def test_a_redirect_is_followed(servers):
    """`scripts/matrix lowest` runs it on redis-py 5, which gives MOVED no class of its own."""
    ports = [
        servers.redis(free_cluster_port(), options={"cluster-enabled": "yes"}).port for _ in "ab"
    ]
    old, new = calls = [redis.Redis(port=port, protocol=2).execute_command for port in ports]
    old("CLUSTER", "ADDSLOTS", *range(16384))
    old("CLUSTER", "MEET", "127.0.0.1", ports[1])
    wait_for(lambda: all(b"cluster_state:ok" in call("CLUSTER", "INFO") for call in calls))
    wait_for(lambda: new("CLUSTER", "MYID") in old("CLUSTER", "NODES"))
    plain, atomic = (
        connect(f"redis://127.0.0.1:{ports[0]}", 5, Topology(cluster=True)) for _ in "ab"
    )
    assert plain.exists("key") == atomic.exists("key") == 0
    for call in (new, old):
        call("CLUSTER", "SETSLOT", key_slot(b"key"), "NODE", new("CLUSTER", "MYID"))
    assert plain.incr("key") == 1
    assert atomic.pipeline().incr("key").execute() == [2]
    assert new("GET", "key") == b"2"


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ("{err='ERR script tried accessing undeclared key, key: k'}", "allow-undeclared-keys"),
        ("{err='ERR bad lua script for redis cluster, all the keys that'}", "proxy that shards"),
        ("0", "proxy that shards"),
    ],
)
def test_a_server_that_keeps_scripts_from_undeclared_keys(rig, monkeypatch, answer, advice):
    """Redis stands in for Dragonfly, a proxy that refuses, and one that asks another shard."""
    load = scripts._load
    stand_in = (f"return {answer}", "0" * 40)
    monkeypatch.setattr(scripts, "_load", lambda n: stand_in if "reach_key" in n else load(n))
    assert advice in rig.run("start", "tree", exit=1).stderr
    findings = rig.json("doctor", "--no-probe", exit=1)["findings"]
    [finding] = [finding for finding in findings if finding["check"] == "redis-unfit"]
    assert "do not declare" in finding["cause"]
    assert advice in finding["fix"]
