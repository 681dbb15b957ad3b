"""Watching a running crawl's sites, and steering it."""

import time

from tests.support.site import links
from tests.support.waiting import wait_for


def test_a_shrinking_queue_has_an_estimate_and_a_stopped_one_can_be_excluded(lab, site):
    lab.keep_hosts("a")
    site.size, site.children = 600, 600
    lab.config["spiders"]["tree"] = {"rate_limit": 10}
    site.hold("/0")
    lab.start("tree", "--url", site.seed)
    assert lab.spider()["seconds_left"] is None
    site.release()
    # A worker that is held up has no estimate for a while, or a long one.
    wait_for(lambda: 30 < (lab.spider()["seconds_left"] or 0) < 300)
    wait_for(lambda: " left" in lab.run("status", "tree").stdout)
    look = ("wait", "tree", "--timeout", 0)
    wait_for(lambda: "which will take about" in lab.run(*look, exit=4).stdout)
    lab.run("stop", "tree")
    assert lab.spider()["seconds_left"] is None

    lab.run("exclude", "tree", "--domain", "127.0.0.1")
    assert lab.spider()["queue"] == 0
    lab.run("throttle", "tree", 1)
    assert lab.start("tree", "-n", 0).stderr.count("tree` are still in force") == 2
    assert lab.start("tree", "--fresh", "-n", 0).stderr.count("tree` are still in force") == 2
    assert lab.json("throttle", "tree")["limits"][0]["rate"] == 1
    lab.start("tree", "--fresh", "-n", 1, "--url", site.seed)
    wait_for(lambda: lab.spider()["dropped"].get("excluded") == 1)


def test_exclude_escapes_a_trap_and_the_budget_holds_across_workers(lab, site, web):
    trapped = []

    def calendar(request):
        trapped.append(request.arrived)
        day = int(request.path.rpartition("/")[2])
        return links(*(f"/calendar/{day * 3 + n}" for n in (1, 2, 3)))

    site.size, site.delay = 300, 0.01
    trap = web(calendar).url.replace("127.0.0.1", "localhost")
    lab.config["spiders"]["tree"] = {"max_pages_per_site": 100, "rate_limits": {"localhost": 10}}
    lab.start("tree")
    lab.run("seed", "tree", "--url", site.seed, "--url", f"{trap}/calendar/0")
    wait_for(lambda: len(trapped) >= 25)
    assert lab.json("exclude", "tree", "--match", "/calendar/")["dropped"] > 15
    returned = time.time()  # The rule is half a second old, however slowly the command began.
    lab.run("seed", "tree", "--url", f"{trap}/calendar/0")
    waited = lab.json("wait", "tree", "--timeout", 90)
    # Earlier permits have run out by then, but each worker may be held up as it sends a request.
    assert sum(at > returned + 0.5 for at in trapped) <= 2
    assert (waited["failed"], len(site.requests)) == (0, 100)

    status = lab.spider()
    assert status["dropped"]["excluded"] == 2 * len(trapped) + 2
    assert status["dropped"]["max_pages_per_site"] > 0
    assert status["warnings"] == []
    rows = lab.json("sites", "tree", "--sort", "pages")["sites"]
    assert [(row["site"], row["pages"], row["state"]) for row in rows] == [
        ("127.0.0.1", 100, "budget spent"),
        ("localhost", len(trapped), "done"),
    ]

    lab.run("exclude", "tree", "--match", "/calendar/", "--undo")
    before = len(trapped)
    lab.run("seed", "tree", "--url", f"{trap}/calendar/100000")
    wait_for(lambda: len(trapped) > before + 2)


def test_a_worker_gives_up_a_rule_that_runs_away_and_keeps_the_others(lab, site):
    hard = "/" + "z" * 60
    site.routes = {"/0": links(hard, f"{hard}/zz-trap"), hard: links()}
    lab.keep_hosts("a")
    for pattern in ("(z+)+y", "zz-trap"):
        lab.run("exclude", "tree", "--match", pattern)
    waited = lab.start("tree", "--url", site.seed, "--wait", "--timeout", 90)
    assert "gave up the rule --match '(z+)+y'" in waited.stderr
    assert lab.crawled() == [site.seed, site.url + hard]
    lab.run("exclude", "tree", "--match", "(z+)+y", "--undo")
    assert lab.spider()["warnings"] == []
