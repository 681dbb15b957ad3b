from dataclasses import replace

import pytest

from fleet import Fleet, UsageError
from fleet.crawls.ownership import claim_keys
from fleet.crawls.view import find_crawl
from fleet.store import Store
from fleet.store.project.jobs import Heartbeat, JobSpec
from fleet.store.project.releases import Release
from fleet.store.project.spiders import DesiredState
from tests.support.findings import codes, said
from tests.support.probes import usual_info

DESTRUCTIVE = (
    ["reset", "walk", "--yes", "--ignore-unreachable"],
    ["forget", "walk", "https://example.com/"],
    ["items", "walk", "--drain", "-o", "out.jsonl"],
)


def deploy(rig, project, spider="walk", **keys):
    store, info = Store(rig.redis, project), usual_info(spider)
    store.releases.publish(Release("1700000000-0123456789", [spider]), b"")
    store.spiders.save_info(spider, replace(info, keys=replace(info.keys, **keys)))
    return store


def start(rig, project, spider="walk"):
    """What `start` records."""
    rig.config["project"]["name"] = project
    view = find_crawl(Fleet.load(rig.inventory), spider)
    claim_keys(view)
    view.crawl.save_desired(view.desired)


def status(rig):
    return rig.json("status", "walk", exit=None)["spiders"][0]


def fill(rig):
    rig.redis.zadd("walk:requests", {"request": 0})
    rig.redis.sadd("walk:dupefilter", "seen")
    rig.redis.rpush("walk:items", "{}")


@pytest.fixture(params=["recorded", "begun by an earlier fleet"])
def theirs(rig, request, monkeypatch):
    """Project shop has run walk, and project other has only probed its own."""
    monkeypatch.chdir(rig.folder)
    store = deploy(rig, "shop")
    if request.param == "recorded":
        start(rig, "shop")
    store.spiders.save_desired_state("walk", DesiredState())
    deploy(rig, "other")
    return store


def test_another_projects_data_is_not_shown_as_ours(rig, theirs):
    fill(rig)
    rig.config["project"]["name"] = "other"
    assert "comes from project shop" in rig.run("items", "walk", columns=200).stderr
    assert "project shop" in said(status(rig), "others-data")
    rig.config["project"]["name"] = "shop"
    assert codes(status(rig)) == []


def test_another_projects_data_is_safe_from_every_command(rig, theirs):
    fill(rig)
    with pytest.raises(UsageError, match=r"project shop has data .* another database number"):
        start(rig, "other")
    for command in DESTRUCTIVE:
        assert "project shop" in rig.run(*command, exit=2).stderr
    assert rig.redis.exists("walk:requests", "walk:dupefilter", "walk:items") == 3

    rig.config["project"]["name"] = "shop"
    for command in DESTRUCTIVE:
        rig.run(*command)
    start(rig, "other")
    fill(rig)
    with pytest.raises(UsageError, match="project other has data"):
        start(rig, "shop")


def test_idle_workers_own_empty_keys(rig, theirs):
    theirs.jobs.create("job", JobSpec("walk", "a", "", ""))
    theirs.jobs.beat("job", Heartbeat("walk", "", "a", 1, 0, "running"))
    with pytest.raises(UsageError, match="project shop has workers"):
        start(rig, "other")


def test_shared_keys_allows_it_for_the_project_that_says_so(rig, theirs):
    fill(rig)
    rig.config["spiders"]["walk"] = {"shared_keys": True}
    start(rig, "other")
    rig.run(*DESTRUCTIVE[1])
    del rig.config["spiders"]["walk"]
    with pytest.raises(UsageError, match="project other has data"):
        start(rig, "shop")


def test_feeding_another_projects_start_key_is_allowed_and_clearing_it_is_not(rig, theirs):
    rig.redis.rpush("walk:start_urls", "https://example.com/")
    for project in ("first", "second"):
        deploy(rig, project, project, items="walk:start_urls")
        start(rig, project, project)
    refused = rig.run("reset", "second", "--items", "--yes", "--ignore-unreachable", exit=2)
    assert "walk:start_urls" in refused.stderr
