from fleet import Fleet
from fleet.crawls.snapshot import Snapshot
from fleet.doctor import exposure, software
from fleet.doctor.evidence import Evidence, Trial
from fleet.inventory import load_inventory


def test_what_cannot_be_set_up_on_loopback(offline):
    """These checks only read the evidence, so nothing connects to the address."""
    offline.config["hosts"] = {"far": {"url": "http://far.invalid:6800"}}
    inventory = load_inventory(offline.inventory)
    evidence = Evidence(Snapshot(Fleet(inventory, inventory.hosts), {}, [], now=0))
    assert exposure.severity_when_open(inventory.hosts[0].url) == "problem"
    assert [finding.subject for finding in exposure.redis_on_loopback(evidence)] == ["host far"]
    evidence.trials["far"] = Trial(versions={"scrapy": "2.11.2", "twisted": "26.4.0"})
    assert "twisted<26" in next(software.clashing_versions(evidence)).fix
    assert not list(exposure.redis_on_loopback(evidence))
