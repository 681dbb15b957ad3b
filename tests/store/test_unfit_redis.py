"""A Redis that does not fit the inventory, or this version of fleet."""

import redis

from tests.support.topologies import free_cluster_port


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


def test_records_of_a_later_format_are_left_alone(rig):
    rig.redis.set(f"fleet:{rig.name}:format", 99)
    assert "Upgrade fleet" in rig.run("deploy", exit=1).stderr
