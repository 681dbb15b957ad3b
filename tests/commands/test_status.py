import json
import signal
import socket

import pytest

from fleet.local.servers import free_port
from tests.support.servers import count_writes
from tests.support.web import Reply


def test_lists_spiders_that_never_ran_and_changes_nothing(lab):
    changes = count_writes(lab.redis)
    status = lab.json("status")
    assert count_writes(lab.redis) == changes
    assert status["redis"]["reachable"]
    expected = {"name": "a", "reachable": True, "running": 0, "pending": 0, "error": None}
    assert status["hosts"][0].items() >= (expected | {"release": status["release"]}).items()
    tree = next(spider for spider in status["spiders"] if spider["name"] == "tree")
    zeros = dict.fromkeys(("workers", "start_urls", "queue", "dupefilter", "items"), 0)
    assert tree.items() >= (zeros | {"state": "idle"}).items()


def test_a_bloom_filter_has_no_count(lab):
    lab.config["spiders"]["tree"] = {"dupefilter_key": "tree:bloom"}
    lab.redis.setbit("tree:bloom", 7, 1)
    assert lab.spider()["dupefilter"] is None


def test_a_silent_redis_is_a_marked_row_and_its_figures_are_unknown(lab):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        lab.config["redis"] = {
            "url": f"redis://127.0.0.1:{silent.getsockname()[1]}",
            "timeout": 0.3,
        }
        assert "Redis down" in lab.run("status", exit=3).stdout
        tree = lab.spider(exit=3)
    assert (tree["state"], tree["queue"], tree["workers"]) == ("unknown", None, 0)


@pytest.mark.parametrize("columns", [80, 120])
def test_fifty_hosts_and_large_figures_fit(lab, web, columns):
    reply = {"status": "ok", "pending": [], "running": [], "versions": ["[red]\x1b[2Jv1"]}
    stand_in = web(lambda request: Reply(json.dumps(reply)))
    for n in range(47):
        lab.config["hosts"][f"crawler-{n:02}.eu-west"] = {"url": f"{stand_in.url}/{n}"}
    lab.config["hosts"]["down"] = {"url": f"http://127.0.0.1:{free_port()}"}
    lab.redis.rpush("unopenable:items", *range(123_456))
    output = lab.run("status", exit=3, columns=columns).stdout
    rows = [line for line in output.splitlines() if line.startswith(("crawler-", "unopenable "))]
    assert len(rows) == 48
    assert max(map(len, rows)) <= columns
    assert ("123k" if columns == 80 else "123,456") in rows[-1]
    assert r"[red]\x1b[2Jv1 (drift)" in rows[0]
    assert "…" not in output


def test_watch_prints_json_lines_with_rates_until_interrupted(lab, site):
    site.grow(5000, delay=0.2)
    lab.start("tree", "--host", "a", "--url", site.seed)
    watcher = lab.spawn("status", "tree", "--watch", "--json", "--interval", 0.2)
    updates = (json.loads(line)["spiders"][0] for line in watcher.stdout)
    busy = next(spider for spider in updates if spider["items_per_second"] and spider["queue"])
    assert busy["state"] == "crawling"
    watcher.send_signal(signal.SIGINT)
    assert "Traceback" not in watcher.communicate()[1]
    assert watcher.returncode == 130
