"""The supervisor follows the hosts of a DNS name and of a range."""

import sys

import pytest

from fleet import Fleet
from fleet.local.servers import free_port
from tests.commands.test_supervisor import once, state_folder  # noqa: F401
from tests.support.waiting import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8")


@pytest.fixture(params=["dns", pytest.param("range", marks=pytest.mark.slow)])
def pool(request, rig, servers, dns):
    """`pool(2, 3)` makes its hosts 127.0.0.2 and 127.0.0.3, and gives their names."""
    port, started = free_port(), {}

    def resize(*numbers):
        addresses = [f"127.0.0.{number}" for number in numbers]
        for address in set(addresses) - started.keys():
            started[address] = servers.host(address, port=port, options={"bind_address": address})
        if request.param == "range":
            entry = {"url": f"http://127.0.0.[{numbers[0]}:{numbers[-1]}]:{port}"}
        else:
            entry = {"url": f"http://pool.test:{port}", "discover": "dns"}
            dns["pool.test"] = addresses
        rig.config["hosts"] = {"pool": entry}
        return [host.name for host in Fleet.load(rig.inventory).hosts]

    resize.kill = lambda number: started[f"127.0.0.{number}"].stop(grace=0)
    return resize


def running(rig):
    return {host["name"]: host["running"] for host in rig.json("status")["hosts"]}


@pytest.mark.slow
def test_a_new_host_takes_over_from_one_that_has_left(rig, pool, site):
    rig.config["defaults"] = {"workers": 3}
    site.grow(20)
    site.hold("/1")
    pool(2)
    rig.run("deploy")
    rig.start("tree", "--url", site.seed, "-n", 1, "-s", "FLEET_LEASE_SECONDS=2")
    wait_for(lambda: site.waiting)
    assert once(rig) == []

    old, new = pool(2, 3)
    assert once(rig) == ["host_joined", "uploaded", "replaced"]
    wait_for(lambda: running(rig) == {old: 1, new: 1})

    pool(3)
    assert once(rig) == []  # Its worker still runs.
    pool.kill(2)
    wait_for(lambda: "host_left" in once(rig))
    assert old not in rig.redis.hget(f"fleet:{rig.name}:plans", "tree").decode()
    assert not rig.redis.keys(f"*{old}*")
    site.release()
    rig.run("wait", "tree")
    assert rig.crawled() == site.pages

    rig.run("stop")
    pool(3, 4)
    assert [event for event in once(rig) if event != "finished"] == ["uploaded"]


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["dns"], indirect=True)
def test_a_new_host_does_not_repeat_an_ordinary_spider(rig, pool, site):
    site.hold("/0")
    [old] = pool(2)
    rig.run("deploy")
    rig.run("start", "ordinary", "-a", f"seed={site.seed}")
    _, new = pool(2, 3)
    assert not {"host_joined", "replaced"} & set(once(rig))
    assert running(rig) == {old: 1, new: 0}
