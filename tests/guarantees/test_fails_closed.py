"""With a Scrapy or a project that the hooks don't fit, fleet stops claiming the guarantees."""

import stat
from importlib import metadata

import pytest

from tests.guarantees import test_sign_ins as sign_ins
from tests.support.findings import codes, said
from tests.support.other_scrapy import (
    OTHER_JARS,
    OTHER_QUEUES,
    OTHER_SENDING,
    RENAMED,
    changed_scrapy,
    scrapy_version,
    without_pydispatcher,
)
from tests.support.runs import Run
from tests.support.servers import HOST_PYTHON
from tests.support.waiting import wait_for

WIDE = {"columns": 1000}


@pytest.mark.slow
def test_a_scrapy_with_renamed_methods_is_named_whether_or_not_it_is_probed(
    rig, site, servers, tmp_path
):
    site.grow(6)
    changed = changed_scrapy(tmp_path / "changed", RENAMED | OTHER_SENDING, HOST_PYTHON)
    rig.add_host(servers.host("c", env={"PYTHONPATH": str(changed)}))
    rig.keep_hosts("a", "c")
    rig.run("deploy")
    named = f"self-test fails on Scrapy {scrapy_version(HOST_PYTHON)}"

    printed = rig.run("start", "tree", "--host", "c", "--url", site.seed, **WIDE).stderr
    assert printed.count(named) == 1
    assert "is missing" in printed
    assert "items exactly once" in printed
    rig.await_items(6)
    assert rig.crawled() == site.pages
    status = rig.spider()
    assert [worker["heartbeat"]["leases"] for worker in status["by_worker"]] == [False]
    assert (status["state"], status["failed"]) == ("unknown", None)
    rig.run("stop")

    # Now the probe passes, on host a, and only the worker on host c finds out.
    assert named not in rig.run("start", "twin", "--host", "a", **WIDE).stderr
    assert named in rig.run("start", "twin", **WIDE).stderr
    workers = rig.spider("twin")["by_worker"]
    assert {w["host"]: w["heartbeat"]["leases"] for w in workers} == {"a": True, "c": False}
    rig.run("stop")
    rig.run("start", "twin", "--host", "a")
    assert named in said(rig.spider("twin"), "guarantee-off")

    rig.config["spiders"]["twin"] = {"rate_limit": 1}  # Again only the worker finds out.
    printed = rig.run("start", "twin", "--host", "c", exit=None, **WIDE).output
    assert "rate_limit can't be enforced" in printed
    wait_for(lambda: not rig.jobs("c"))

    rig.config["hosts"]["c"]["proxy"] = site.url
    printed = rig.run("start", "tree", "--host", "c", exit=2, **WIDE).output
    assert "might bypass the proxy" in printed


@pytest.mark.slow
def test_a_later_scrapy_costs_only_what_needs_its_changes(rig, site, servers, tmp_path):
    site.grow(12)
    changed = without_pydispatcher(tmp_path / "changed", OTHER_JARS | OTHER_QUEUES, HOST_PYTHON)
    rig.add_host(servers.host("c", env={"PYTHONPATH": str(changed)}))
    rig.keep_hosts("c")
    sign_ins.set_up(rig, site)
    rig.write("lab/spiders/members.py", sign_ins.SPIDER.replace("self.jars", "0"))
    config = (rig.project / "scrapy.cfg").rename(tmp_path / "set-aside.cfg")
    rig.servers["c"].log.with_name("scrapy.cfg").unlink()  # A stock host has none either.
    rig.write("pyproject.toml", '[tool.scrapy.settings]\ndefault = "lab.settings"')
    rig.config["spiders"]["tree"] = {"settings": {"HTTPCACHE_ENABLED": True}}  # It uses data_path.
    rig.run("deploy")

    started = rig.json("start", "tree", "--url", site.seed, "--wait")
    assert rig.crawled() == site.pages
    assert codes(rig.spider()) == ["guarantee-off"]
    assert "still sent after `stop`" in said(rig.spider(), "guarantee-off")
    assert [worker["heartbeat"]["leases"] for worker in rig.spider()["by_worker"]] == [True]
    assert "cookie" not in str(started)
    assert any((rig.servers["c"].log.parent / "eggs").glob("*/*.fleet-data/httpcache/tree/*"))
    rig.run("stop")

    run = Run(rig, "members", "--workers=2")
    run.wait()
    assert "it has cookies" in said(run.result, "one-worker")
    config.rename(rig.project / "scrapy.cfg")  # Today's `scrapy crawl` needs it.
    expected = sign_ins.cookies_by_page(sign_ins.under_scrapy(rig, site))
    assert sign_ins.cookies_by_page(rig.items("members")) == expected

    # A lasting crawl: the worker that can't pass a sign-in on leaves it to one that can.
    rig.redis.delete("members:items")
    rig.run("start", "members", exit=None)
    wait_for(lambda: not rig.jobs("c"))
    assert 'Set cookies = "per_worker"' in rig.run("logs", "members", **WIDE).output
    assert not rig.items("members")
    rig.add_host(rig.servers["a"])
    rig.run("deploy")
    site.hold("/ann/leaf0")
    rig.run("start", "members", "--host", "a")
    wait_for(lambda: site.waiting)
    rig.kill_workers("a")
    site.release()
    asked = len(site.requests)
    rig.run("start", "members", "--host", "c", exit=None)  # It gets pages that need a's cookies.
    wait_for(lambda: not rig.jobs("c"))
    assert not set(site.requests[asked:]) - {"/login"}


def test_only_results_that_lost_their_page_count_as_unclaimed(lab, site):
    site.grow(4)
    late = f"{site.url}/3"
    options = ("--host", "a", "-a", f"late={late}", "--url", site.seed)
    assert "WritesItself stores exactly once" in lab.run("start", "side_doors", *options).output
    waited = lab.json("wait", "side_doors", "--timeout", 90)
    assert codes(waited) == ["unclaimed"] * 2
    unclaimed, direct = waited["warnings"]
    assert lab.crawled("side_doors") == sorted([*site.pages, late, "summary"])
    assert unclaimed.startswith("1 item(s) or request(s) arrived with no claim")
    assert direct.startswith("WritesItself has passed no item")
    assert lab.spider("side_doors")["warnings"] == [unclaimed, direct]


def test_following_the_advice_for_a_plain_project_to_the_letter(rig, site):
    site.grow(4)
    rig.keep_hosts("a")
    rig.append("lab/settings.py", "del SCHEDULER, DUPEFILTER_CLASS")
    rig.run("deploy")
    findings = rig.json("doctor", "tree", exit=1)["findings"]
    [advice] = [each["fix"] for each in findings if each["check"] == "scheduler-not-shared"]
    assert advice in rig.run("start", "tree", **WIDE).stderr
    rig.run("stop", "--force")

    rig.append("lab/settings.py", advice.removeprefix("Set ").rstrip(".").replace(" and ", "\n"))
    rig.run("deploy")
    waited = rig.json("start", "tree", "--url", site.seed, "--wait")["wait"]
    assert (rig.crawled(), waited["warnings"]) == (site.pages, [])

    # What holds the passwords on the host is for Scrapyd's user alone.
    eggs = rig.servers["a"].log.parent / "eggs" / rig.name
    paths = [path for path in eggs.rglob("*") if "__pycache__" not in path.parts]
    assert {".egg", ".json"} <= {path.suffix for path in paths}
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}


def test_half_of_that_advice_names_the_other_half(lab):
    if scrapy_version(HOST_PYTHON) != metadata.version("scrapy"):
        pytest.skip("Scrapy-Redis can build an older Scrapy's dupefilter")
    setting = "DUPEFILTER_CLASS=scrapy.dupefilters.RFPDupeFilter"
    said = lab.run("start", "tree", "-s", setting, exit=1, **WIDE).output
    assert 'Set DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter"' in said
    assert "AttributeError" not in said


def test_forget_says_when_the_hosts_have_another_w3lib(lab, site, monkeypatch):
    site.grow(2)
    lab.start("tree", "--host", "a", "--url", site.seed, "--wait")
    hosts = lab.spider()["by_worker"][0]["heartbeat"]["versions"]["w3lib"]
    for own, url, is_said in [(hosts, "9", False), ("1.0", "1", False), ("1.0", "9", True)]:
        monkeypatch.setattr(metadata, "version", lambda name, own=own: own)
        said = lab.run("forget", "tree", f"{site.url}/{url}", exit=None, **WIDE).stderr
        assert (f"pip install w3lib=={hosts}" in said) == is_said
