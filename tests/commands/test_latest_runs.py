"""What commands mean for a spider that has only runs, and how rules reach those."""

import json
import re
import time
from dataclasses import replace
from functools import partial

import pytest

from fleet import Listener, UsageError
from fleet.store import Store
from fleet.store.project.spiders import DesiredState
from tests.support.dashboard import fleet_of, queue_run, record_run
from tests.support.queues import report
from tests.support.runs import Run
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply


def record_batch(rig, *outcomes):
    at, siblings = time.time() - 100, len(outcomes) - 1
    batch = {"command": "each", "batch": at, "siblings": siblings}
    return [
        record_run(rig, 0, created_at=at + number / 1000, outcome=outcome, **batch)
        for number, outcome in enumerate(outcomes)
    ]


def test_a_spider_stands_for_its_latest_runs_while_it_has_no_lasting_crawl(lab):
    fleet, store = fleet_of(lab), report(lab)
    record_run(lab, 1, items=999)
    ids = record_batch(lab, *["failed"] * 3, *["done"] * 14)
    spider = lab.spider()
    runs = spider["latest_runs"]
    assert (spider["has_lasting_crawl"], spider["items"]) == (False, 0)
    assert runs["outcomes"] == {"failed": 3, "done": 14}
    assert (runs["state"], runs["items"]) == ("failed", 170)
    assert re.search(r"^tree +3 failed, 14 done .* 170 +170 +0$", lab.run("status").stdout, re.M)
    shown = lab.run("failed", "tree", "--json")
    assert json.loads(shown.stdout)["run"] == ids[-1]
    assert ids[-1] in shown.stderr and "3 failed, 14 done" in shown.stderr
    store.runs.update(ids[1], lambda run: replace(run, failed=7))
    assert (fleet.failed("tree").run, fleet.sites("tree").run) == (ids[1], ids[-1])
    for change in (fleet.retry, fleet.reset, partial(fleet.items, drain=True, output="a.jsonl")):
        with pytest.raises(UsageError, match="--run last"):
            change("tree")
    with pytest.raises(UsageError, match="empty dupefilter"):
        fleet.forget("tree", "http://a.test/")

    lab.config["project"]["runtime"] = False
    for steer in (("throttle", "tree", 1), ("exclude", "tree", "--domain=a.test")):
        assert "without the worker runtime" in lab.run(*steer, exit=2).stderr
    del lab.config["project"]["runtime"]

    # Waiting reports the worst of them, and prunes none.
    lab.config["project"]["keep_runs"] = 2
    last = record_batch(lab, "failed", "done", "done")
    queued = queue_run(lab, stop_asked=True, created_at=time.time() - 200)
    waited = fleet_of(lab).wait("tree", timeout=30)
    assert (waited.run.id, waited.exit) == (last[0], 1)
    assert {run.id for run in waited.others} == {queued, *last[1:]}
    assert fleet.status("tree").spiders[0].latest_runs.outcomes == {"failed": 1, "done": 2}

    lab.redis.rpush("tree:start_urls", "http://a.test/")
    assert (lab.spider()["has_lasting_crawl"], fleet.failed("tree").run) == (True, None)
    store.spiders.save_desired_state("tree", DesiredState())
    record_run(lab, 0, kind="start")
    assert fleet.status("tree").spiders[0].latest_runs is None
    for _ in range(2):
        fleet.reset("tree", yes=True)
    assert fleet.failed("tree").run == last[-1]
    lab.redis.rpush("tree:items", "{}")
    assert list(fleet.items("tree")) == [{}]


def test_waiting_or_following_just_before_a_first_start_is_not_taken_for_an_old_run(lab, caplog):
    class CrawlsMeanwhile(Listener):
        def progress(self, *_):
            lab.redis.sadd("tree:dupefilter", "seen")

    report(lab)
    record_run(lab, 1, outcome="failed")
    fleet = replace(fleet_of(lab), listener=CrawlsMeanwhile())
    fleet.items("tree", follow=True)
    assert "waits for `fleet start tree`" in caplog.text
    assert fleet.wait("tree", timeout=30).outcome == "done"


@pytest.mark.slow
def test_commands_look_at_and_steer_a_lone_worker(plain, site):
    traps = [f"/trap/{number}" for number in range(30)]
    site.routes = {"/0": links(*traps, "/gone", "/own", "/a", "/b", "/held")}
    times = []
    site.routes |= dict.fromkeys(["/a", "/b"], lambda got: times.append(got.arrived) or links())
    site.routes |= {path: links() for path in (*traps, "/own", "/held")}
    site.routes["/gone"] = Reply(status=404)
    site.hold("/held")
    fleet, store = fleet_of(plain), Store(plain.redis, plain.name)
    # The second keeps Scrapy from taking a link before the page has given them all.
    one_by_one = {"CONCURRENT_REQUESTS": 1, "SCRAPER_SLOT_MAX_ACTIVE_SIZE": 1}
    run = Run(plain, "walk", "--retries=1", settings=one_by_one, url=site.seed)
    assert "unknown" in plain.run("queue", "walk").stdout
    fleet.exclude(run=run.id, match="/own")
    run.start()
    wait_for(lambda: site.waiting and len(fleet.queue("walk").next) == 10)
    queue = fleet.queue("walk", limit=100)
    assert (queue.run, queue.queue, queue.in_worker) == (run.id, 34, 34)
    assert [each.url for each in queue.next[:2]] == [f"{site.url}/b", f"{site.url}/a"]
    assert "dupefilter" not in plain.run("queue", "walk").stdout  # It is not in Redis.
    runs = plain.spider("walk")["latest_runs"]
    assert (runs["state"], runs["workers"], runs["remaining"]) == ("running", 1, 34)

    fleet.throttle("walk", 100)
    plain.run("throttle", "--run", run.id, 3, "--domain=127.0.0.1")
    limits = [(each.rate, each.run) for each in fleet.throttle("walk").limits]
    assert limits == [(100, None), (3, run.id)]
    assert fleet.exclude("walk", match="/trap/").dropped == 30
    assert fleet.queue(run=run.id).queue == 4
    site.hold("/gone")
    site.release("/held")
    wait_for(lambda: site.waiting == ["/gone"] and len(times) == 2)

    # The next attempt has the rules of both the spider and the run.
    plain.kill_workers("a", "b")
    site.release()
    waited = fleet.wait("walk", timeout=40)
    assert (waited.outcome, waited.run.attempts, waited.pages) == ("done", 2, 5)
    assert min(times[1] - times[0], times[3] - times[2]) > 0.05
    assert set(site.hits) == {"/robots.txt", "/0", "/held", "/a", "/b", "/gone"}

    assert [reason.reason for reason in fleet.failed("walk").reasons] == ["HTTP 404"]
    assert fleet.sites("walk").sites[0].pages == 5
    assert len(plain.run("items", "walk").stdout.splitlines()) == 4
    assert not store.runs.find(run.id).is_exported
    assert f"logs of run {run.id}" in plain.run("logs", "walk").stderr
    with pytest.raises(UsageError, match="has ended"):
        fleet.throttle(run=run.id, rate=1)
    assert [each.rate for each in fleet.throttle("walk").limits] == [100]  # As the next run gets.

    told = plain.run("run", "walk", "-a", f"url={site.seed}", "--detach").stderr
    assert told.count("still in force") == 2
    assert [rule.match for rule in fleet.exclude("walk").rules] == ["/trap/"]
    fleet.reset(run=run.id, yes=True)
    # The command that waited for it may have begun the other run as its last step.
    assert [key for key in plain.redis.keys(f"*@{run.id}*") if plain.redis.ttl(key) < 0] == []
