import asyncio
import logging
import pickle

import pytest

from fleet import Exit, Fleet, FleetError, Listener, UsageError
from fleet.local.servers import free_port


class Recorder(Listener):
    def __init__(self):
        self.activities = []

    def progress(self, activity, done=None, total=None, detail=""):
        self.activities.append(activity)


def test_a_whole_crawl_from_python(lab, site, tmp_path, monkeypatch, capfd, caplog):
    site.grow(30)
    lab.keep_hosts("a")
    lab.config["spiders"]["misspelt"] = {}
    monkeypatch.chdir(lab.inventory.parent)
    monkeypatch.delenv("FLEET_INVENTORY", raising=False)
    fleet = Fleet.load(listener=(heard := Recorder()))

    with caplog.at_level(logging.WARNING, "fleet"):
        assert [host.name for host in fleet.deploy().check().hosts] == ["a"]
    assert "[spiders.misspelt] has no effect" in caplog.text
    started = fleet.start(
        "tree", urls=site.seed, settings={"RETRY_TIMES": 1}, wait=True, timeout=60
    )
    assert (started.seeded, started.wait.outcome, started.check().exit) == (1, "done", Exit.OK)
    assert {"Starting tree", "Crawling tree"} <= set(heard.activities)

    assert sorted(item["url"] for item in fleet.items("tree")) == site.pages
    first = fleet.items("tree", fields="url", limit=1)
    assert asyncio.run(asyncio.to_thread(list, first)) == [{"url": site.seed}]
    assert fleet.status("tree").spiders[0].queue == 0
    assert any("Spider opened" in record.text for record in fleet.logs("tree", lines=10_000))
    assert [job.outcome for job in fleet.stop().jobs] == ["stopped"]
    assert fleet.items("tree", output=tmp_path / "out.jsonl", drain=True).items == 30
    assert capfd.readouterr() == ("", "")

    for command in ("jobs", "failed", "queue", "throttle"):
        assert getattr(fleet, command)("tree").to_dict() == lab.json(command, "tree")
    with pytest.raises(UsageError, match="yes=True"):
        fleet.reset("tree")
    assert fleet.status("tree").spiders[0].dupefilter == 29
    assert [part.part for part in fleet.reset("tree", dupefilter=True, yes=True).cleared] == [
        "dupefilter"
    ]
    assert fleet.status("tree").spiders[0].dupefilter == 0


def test_a_host_that_is_down_is_in_the_result_until_it_is_checked(lab):
    lab.config["hosts"]["b"]["url"] = f"http://127.0.0.1:{free_port()}"
    fleet = Fleet.load(lab.inventory)
    status = pickle.loads(pickle.dumps(fleet.status()))
    assert [host.error and host.error.summary for host in status.hosts] == [None, "refused"]
    with pytest.raises(FleetError, match=r"^b: ") as error:
        status.check()
    assert error.value.exit is Exit.PARTIAL
    assert fleet.status(hosts="a").check().exit is Exit.OK
