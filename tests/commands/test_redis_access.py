"""A Redis with TLS and an ACL user, and an option in its URL."""

from tests.support.topologies import Secured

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
    rig.config["redis"] = {"url": f"rediss://127.0.0.1:{server.port}/0?decode_responses=True"}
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
