"""Globs as the names of spiders' tables, and how the tables of one spider merge."""

import json
import os
import pickle
from datetime import timedelta
from types import SimpleNamespace

import pytest

from fleet.arguments import seconds_in
from fleet.commands.doctor import _config
from fleet.errors import UsageError
from fleet.findings.project import schedules_without_a_spider, tables_without_a_spider
from fleet.inventory import load_inventory
from fleet.inventory.spiders import Ban, Expect
from fleet.runs.queue import chosen_spiders
from fleet.specs import deployment_for, spec_for
from fleet.store.project.releases import Release
from fleet.store.project.spiders import DesiredState
from fleet.worker.secrets import Secrets
from fleet.worker.startup.bootstrap import BorrowingLoader, set_variables

START = """
[project]
name = "shop"
[redis]
url = "redis://127.0.0.1:1"
[hosts.a]
url = "http://127.0.0.1:2"
"""
NIGHTLY = """
[defaults.expect]
max_failed = 0.1

[spiders."city_*"]
args = { since = "{last_success}" }
time_limit = "2h"
expect = { items_within = "7d", stats = { "log_count/ERROR" = { max = 0 } } }

[spiders.city_closed]
enabled = false
"""


@pytest.fixture
def load(tmp_path):
    def load(text, start=START, name="inventory.toml"):
        (tmp_path / name).write_text(start + text)
        return load_inventory(tmp_path / name)

    return load


def deployed(inventory, *spiders):
    """A fleet whose release has these spiders."""
    release, warnings = Release("1", list(spiders)), []

    def release_with(spider):
        if spider not in spiders:
            raise UsageError(f"No spider '{spider}'.")

    return SimpleNamespace(
        inventory=inventory,
        require_release=lambda: release,
        release_with=release_with,
        store=SimpleNamespace(releases=SimpleNamespace(current=lambda: release)),
        listener=SimpleNamespace(warn=warnings.append),
        warnings=warnings,
    )


def test_defaults_and_globs_reach_spiders_that_have_no_table(load):
    inventory = pickle.loads(pickle.dumps(load(NIGHTLY)))
    expect = Expect(max_failed=0.1, items_within=7 * 86_400, stats={("log_count/ERROR", "max"): 0})
    for name, enabled in (("city_a", True), ("city_closed", False)):
        spider = inventory.spider(name)
        assert (spider.name, spider.enabled, spider.time_limit) == (name, enabled, 7200)
        assert (spider.args, spider.expect) == ({"since": "{last_success}"}, expect)
    for other in map(inventory.spider, ("town", "City_a")):
        assert (other.expect, other.time_limit, other.args) == (Expect(max_failed=0.1), None, {})
    assert list(inventory.spiders) == ["city_closed"]


def test_the_more_specific_table_wins_key_by_key_wherever_it_stands(load):
    text = """
[spiders.city_eu]
enabled = true
unique = []
settings = { ITEM_PIPELINES = { b = 2 } }
ban = { text = ["robot"] }
expect = { filled = { name = 1 }, stats = { drops = { max = 9 } } }
[spiders."city_*"]
args = { a = "city", b = "city" }
[spiders."*_eu"]
args = { a = "eu", c = "eu", d = "eu" }
[spiders."cit*"]
args = { d = "later, and as specific" }
[spiders."*"]
enabled = false
unique = "sku"
stall_after = 5
args = { b = "all", e = "all" }
settings = { ITEM_PIPELINES = { a = 1 }, DEPTH_LIMIT = 1 }
ban = { status = [418] }
expect = { filled = { price = 0.5 }, stats = { drops = { min = 1, max = 2 }, files = { min = 1 } } }
"""
    spider = load(text).spider("city_eu")
    assert (spider.enabled, spider.unique, spider.stall_after) == (True, (), 5)
    assert list(map(spider.args.get, "abcde")) == [
        "city",
        "city",
        "eu",
        "later, and as specific",
        "all",
    ]
    assert spider.settings == {"ITEM_PIPELINES": {"b": 2}, "DEPTH_LIMIT": 1}
    assert spider.ban == Ban((418,), ("robot",))
    assert spider.expect.filled == {"price": 0.5, "name": 1}
    assert spider.expect.stats == {("drops", "min"): 1, ("drops", "max"): 9, ("files", "min"): 1}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("expect = { min_items = 1 }", "hosts.a.expect is not a known key"),
        ("[defaults.expect]\nmax_fail = 1", "Did you mean 'max_failed'"),
        ("[defaults.expect.stats]\nx = 0", "stats.x has no min and no max"),
        ("[defaults.expect.stats]\nx = {}", "stats.x has no min and no max"),
        ("[defaults.expect.stats]\nx = { most = 0 }", "x.most is neither min nor max"),
        ("[defaults.expect.stats]\nx = { max = 'few' }", "x.max must be a number"),
        ("[defaults.expect.stats.x]\nmax = 0\n[spiders.a.expect.stats.x]\nmin = 1", "min above"),
        ("[spiders.'*']\ntime_limit = 60", "Give it a unit"),
        ("[spiders.'*']\ndupefilter = 'bloom'\n[spiders.a]\nrecrawl_after = '1d'", "cannot go"),
        ("[spiders.'a*']\ndupefilter = 'bloom'\n[spiders.b]\ndupefilter_capacity = 100", "effect"),
        ("[schedules.s]\nspider = 'a'\ncron = '@daily'\ntime_limit = '1h'", "is for runs"),
    ],
)
def test_mistakes_are_named(load, text, said):
    with pytest.raises(UsageError, match=said):
        load(text)


def test_a_key_may_depend_on_a_less_specific_table(load):
    text = "[spiders.'*']\ndupefilter = 'bloom'\n[spiders.'a*']\ndupefilter_capacity = 100"
    assert load(text).spider("ab").dupefilter_capacity == 100
    on_cluster = START.replace("[hosts", "cluster = true\n[hosts")
    with pytest.raises(UsageError, match="can't be shared on a Cluster"):
        load("[spiders.'a*']\nitems_key = '{a*}:items'", on_cluster)


def test_a_globs_secrets_travel_in_the_upload_and_reach_only_its_spiders(load, monkeypatch):
    text = """
env = { OF_HOST = "host" }
[defaults]
env = { A = "default", B = "default", C = "default" }
[spiders."city_*"]
args = { token = "city-token" }
env = { B = "city-variable" }
[spiders."*"]
args = { token = "any-token" }
settings = { DB_PASSWORD = "any-password" }
env = { B = "any", C = "any", OF_HOST = "any" }
[spiders.city_own]
env = { A = "own" }
"""
    inventory = load(text)
    [host] = inventory.hosts
    deployment = json.loads(json.dumps(deployment_for(inventory, host, "1"), sort_keys=True))
    secrets = Secrets(deployment)
    monkeypatch.setattr(BorrowingLoader, "variables", {})
    for spider, token, a, b in (
        ("city_a", "city-token", "default", "city-variable"),
        ("city_own", "city-token", "own", "city-variable"),
        ("town", "any-token", "default", "any"),
    ):
        spec = spec_for(inventory, host, spider, "1", DesiredState())
        assert "-token" not in spec.dump()
        assert "-password" not in spec.dump()
        assert secrets.look_up(spec.secret_args) == {"token": token}
        assert secrets.look_up(spec.secret_settings) == {"DB_PASSWORD": "any-password"}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", variables := {})
            set_variables(deployment, spider)
        assert variables == {"A": a, "B": b, "C": "any", "OF_HOST": "host"}
    for mask in (inventory.redact, secrets.mask):
        assert mask("city-token any-password city-variable") == "*** *** ***"


def test_doctor_gives_each_value_with_its_table_and_file(load, monkeypatch):
    monkeypatch.setenv("REGION", "a-private-region")
    load(NIGHTLY)
    text = """
[spiders.city_a]
time_limit = "3h"
args = { api_key = "hunter2", region = "${REGION}" }
env = { ACCOUNT = "a-private-account" }
settings = { FEEDS = { "out.csv" = { format = "csv" } } }
"""
    inventory = load(text, "extends = 'inventory.toml'", "staging.toml")
    own, glob = ("[spiders.city_a]", "staging.toml"), ('[spiders."city_*"]', "inventory.toml")
    assert [tuple(vars(given).values()) for given in _config(inventory, "city_a")] == [
        ("args.api_key", "***", *own),
        ("args.region", "${REGION}", *own),
        ("args.since", "{last_success}", *glob),
        ("env.ACCOUNT", "***", *own),
        ("expect.items_within", "7d", *glob),
        ("expect.max_failed", 0.1, "[defaults]", "inventory.toml"),
        ("expect.stats.log_count/ERROR.max", 0, *glob),
        ("settings.FEEDS", {"out.csv": {"format": "csv"}}, *own),
        ("time_limit", "3h", *own),
    ]


def test_a_glob_that_matches_nothing_is_named(load):
    text = "[spiders.'town_*']\n[schedules.s]\ncommand = 'run'\ncron = '@daily'\n"
    fleet = deployed(load(f"{NIGHTLY}{text}spiders = ['c*', 'v*']"), "city_a", "city_closed")
    [table], [schedule] = tables_without_a_spider(fleet), schedules_without_a_spider(fleet)
    assert table.cause.startswith('[spiders."town_*"] has no effect')
    assert "'v*'" in schedule.cause


@pytest.mark.parametrize(
    ("typed", "chosen", "named"),
    [
        ([], ["city_a", "city_b", "town"], None),
        (["town", "city_?", "city_a"], ["town", "city_a", "city_b"], None),
        (["city_*", "city_closed"], ["city_a", "city_b", "city_closed"], None),
        (["gone", "town"], ["gone", "town"], "no spider 'gone', so its run fails"),
        (["v*", "town"], ["town"], r"no spider like 'v*'"),
        (["gone", "gone"], None, "'gone'"),
        (["town", ""], None, "''"),
        (["v*"], None, r"no spider like 'v\*'"),
        (["*closed"], None, "except with enabled = false"),
    ],
)
def test_which_spiders_are_run(load, typed, chosen, named):
    fleet = deployed(load(NIGHTLY), "city_a", "city_b", "city_closed", "town")
    if chosen is None:
        with pytest.raises(UsageError, match=named):
            chosen_spiders(fleet, typed)
    else:
        assert chosen_spiders(fleet, typed) == chosen
        assert [named in warning for warning in fleet.warnings] == [True] * bool(named)


def test_a_time_limit_is_a_time_or_a_number_of_seconds():
    given = ("1h30m", "5400", 5400, timedelta(minutes=90))
    assert {seconds_in("time_limit", each) for each in given} == {5400}
    for wrong in ("", "soon", 0, -1, "2 hours", True):
        with pytest.raises(UsageError, match="such as 90s"):
            seconds_in("time_limit", wrong)
