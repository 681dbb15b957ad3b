"""TLS, an ACL user, and an inventory that does not fit its Redis."""

import pytest
import redis

from tests.support.topologies import Secured, free_cluster_port

OWN_CLIENTS = """
import redis
from scrapy_redis.connection import get_redis_from_settings

class Pipeline:
    @classmethod
    def from_crawler(cls, crawler):
        s = crawler.settings
        get_redis_from_settings(s).sadd("mine:ways", "scrapy-redis")
        redis.from_url(s["REDIS_URL"]).sadd("mine:ways", "url")
        redis.Redis(s["REDIS_HOST"], s["REDIS_PORT"], **s["REDIS_PARAMS"]).sadd("mine:ways", "host")
        return cls()

    def process_item(self, item, spider):
        return item
"""


def test_tls_with_a_private_ca_and_an_acl_user(rig, servers, site):
    secured = Secured(servers, rig.folder)
    server = secured.server()
    rig.redis = secured.client(server)
    rig.keep_hosts("a")
    rig.write("lab/own.py", OWN_CLIENTS)
    rig.append("lab/settings.py", "ITEM_PIPELINES['lab.own.Pipeline'] = 1")
    rig.config["redis"] = {"url": f"rediss://127.0.0.1:{server.port}/0"}
    assert "ca_file" in rig.run("deploy", exit=1).stderr

    rig.config["redis"] |= secured.inventory
    rig.run("deploy")
    site.grow(20)
    rig.run("start", "tree", "--url", site.seed, "--wait")
    assert rig.crawled() == site.pages
    assert rig.redis.smembers("mine:ways") == {b"scrapy-redis", b"url", b"host"}
    assert rig.spider()["items"] == 20
    assert "s3cret" not in rig.log("a", "tree", rig.jobs("a")[0]["id"])
    assert not rig.json("doctor", "--no-probe")["problems"]

    rig.redis.execute_command("ACL", "SETUSER", "crawler", "resetkeys", "~fleet:*", "~tree:*")
    assert "ACL SETUSER" in rig.run("start", "twin", exit=1).stderr


def test_a_cluster_node_as_a_plain_url(rig, servers):
    rig.config["redis"]["cluster"] = True
    assert "Remove cluster = true" in rig.run("deploy", exit=1).stderr

    node = servers.redis(free_cluster_port(), options={"cluster-enabled": "yes"})
    rig.use_redis(node)
    assert "Add cluster = true" in rig.run("deploy", exit=1).stderr
    redis.Redis(port=node.port).execute_command("CLUSTER", "ADDSLOTS", *range(16384))
    assert "Add cluster = true" in rig.run("status", exit=3).output
    rig.config["redis"]["url"] = f"redis://127.0.0.1:{node.port}/2"
    assert "end its url in /0" in rig.run("deploy", exit=1).stderr


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"sentinels": ["a:1"]}, "redis.master is missing"),
        ({"sentinels": ["a:b"], "master": "m"}, "redis.sentinels must be a list of addresses"),
        ({"master": "m"}, "redis.master needs sentinels"),
        ({"sentinels": ["a"], "master": "m", "cluster": True}, "cannot go with sentinels"),
        ({"cluster": True, "url": "redis://127.0.0.1:1/2"}, "that a Cluster lacks"),
        ({"cluster": True}, "items_key lacks the hash tag {tree}"),
        ({"user": "me"}, "Did you mean 'username'"),
        ({"master_name": "m"}, "Did you mean 'master'"),
        ({"url": "redis://127.0.0.1:1?ssl_check_hostname=false"}, "need rediss://"),
        ({"url": "redis://127.0.0.1:1?socket_timeout=x"}, "an option after its ?"),
        ({"url": "redis://127.0.0.1:1?protocol=5"}, "an option after its ?"),
        ({"url": "redis://127.0.0.1:1?retry=3"}, "an option after its ?"),
        ({"ca_file": "inventory.toml"}, "redis.ca_file needs TLS"),
        ({"ca_file": "inventory.toml", "url": "rediss://127.0.0.1:1"}, "no readable PEM"),
    ],
)
def test_what_the_table_refuses(rig, keys, complaint):
    rig.config["redis"] |= keys
    rig.config["spiders"]["tree"] = {"items_key": "tree:items"}
    assert complaint in rig.run("status", exit=2, columns=200).stderr
