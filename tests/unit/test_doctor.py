import pytest

from fleet import Fleet
from fleet.errors import UsageError
from fleet.findings import hosts
from fleet.findings.evidence import Evidence, HostReport
from fleet.inventory import load_inventory
from fleet.jobs.snapshot import Snapshot
from fleet.releases.guards import is_exposed, refuse


def test_what_cannot_be_set_up_on_loopback(offline):
    """These checks only read the evidence, so nothing connects to the address."""
    offline.config["hosts"] = {"far": {"url": "http://far.invalid:6800"}}
    inventory = load_inventory(offline.inventory)
    evidence = Evidence(Snapshot(Fleet(inventory, inventory.hosts), {}, [], now=0))
    assert not hosts.is_loopback(inventory.hosts[0].url)
    assert [finding.subject for finding in hosts.redis_on_loopback(evidence)] == ["host far"]
    evidence.reports["far"] = HostReport(versions={"scrapy": "2.11.2", "twisted": "26.4.0"})
    assert "twisted<26" in next(hosts.unusable_versions(evidence)).fix
    assert not list(hosts.redis_on_loopback(evidence))


@pytest.mark.parametrize(
    ("addresses", "is_public"),
    [
        (["127.0.0.1", "::1", "10.1.2.3", "172.17.0.2", "192.168.0.9", "fd00::1"], False),
        (["100.64.0.1", "fe80::1"], False),
        (["10.1.2.3", "93.184.216.34"], True),
        (["2606:2800:220:1::1"], True),
    ],
)
def test_a_server_is_exposed_if_it_is_public_and_open(addresses, is_public):
    """The addresses are only compared. Nothing is looked up or sent."""
    asked = []
    assert is_exposed(addresses, lambda: True) == is_public
    assert not is_exposed(addresses, lambda: bool(asked.append(1)))
    assert bool(asked) == is_public


def test_exposed_servers_are_refused_by_name():
    refuse(hosts=[], redis=False)
    with pytest.raises(UsageError, match=r"on Redis, host a, .*scrapyd\.conf.*requirepass"):
        refuse(hosts=["a"], redis=True)
