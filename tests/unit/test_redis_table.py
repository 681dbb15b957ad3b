"""The inventory's [redis] table."""

import pytest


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
def test_what_the_table_refuses(offline, keys, complaint):
    offline.config["redis"] |= keys
    offline.config["spiders"]["tree"] = {"items_key": "tree:items"}
    assert complaint in offline.run("status", exit=2, columns=200).stderr
