"""The self-test passes only if Scrapy really calls each hook, and no hook escapes it."""

import ast
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest
from scrapy import Spider
from scrapy.settings import Settings

import fleet
from fleet import Fleet
from fleet.findings import hosts
from fleet.findings.evidence import Evidence, HostReport
from fleet.inventory import load_inventory
from fleet.jobs.snapshot import Snapshot
from fleet.store.advice import NEWEST_TESTED_SCRAPY, unenforceable
from fleet.store.project.spiders import Keys, SpiderInfo
from fleet.worker.compat import self_test
from fleet.worker.probe import spider_info
from tests.support.other_scrapy import (
    OTHER_JARS,
    OTHER_QUEUES,
    changed_scrapy,
    without_pydispatcher,
)

WORKER = Path(fleet.__file__).parent / "worker"
ASYNCIO = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"
SELECT = "twisted.internet.selectreactor.SelectReactor"
# Runs the trial, and prints each line that calls `wrap` and each attempt to use the network.
WATCHED_TRIAL = """
import runpy, sys
from fleet.worker.compat import hooks
def wrap(*args, wrap=hooks.wrap):
    frame = sys._getframe(1)
    print(f"wraps {frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}", file=sys.stderr)
    return wrap(*args)
hooks.wrap = wrap
def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print("network", args, file=sys.stderr)
        raise OSError("no network")
sys.addaudithook(watch)
runpy.run_module("fleet.worker.compat.hook_tests", run_name="__main__", alter_sys=True)
"""
# Older releases of Scrapy need these, and scripts/matrix runs the self-test on them.
ONLY_ON_OLD_SCRAPY = {
    "engine.py 'start_requests'",
    "items.py 'process_item'",
    "items.py 'close_spider'",
}
# No guarantee rests on these, so they must not be able to switch the runtime off.
ADVISORY = {
    "components.py name",
    "engine.py 'project_data_dir'",
    "engine.py 'start_urls'",
    "engine.py name",
}
# These are public names, of Scrapy or of a browser's library.
PUBLIC = {
    "browser.py 'get'",
    "browser.py 'result'",
    "browser.py attribute",
    "engine.py method.__name__",
}


def run_trial(reactor, folder):
    command = [sys.executable, "-c", WATCHED_TRIAL, reactor]
    # As on a new host, where nothing has fetched the list of public suffixes yet.
    env = os.environ | {"TLDEXTRACT_CACHE": str(folder / "suffixes")}
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0, ran.stderr
    assert "network" not in ran.stderr
    return json.loads(ran.stdout), ran.stderr


def compat_nodes():
    for file in sorted((WORKER / "compat").glob("*.py")):
        if file.name not in ("hooks.py", "hook_tests.py", "shortcuts.py"):  # That tests itself.
            yield from ((file.name, node) for node in ast.walk(ast.parse(file.read_text())))


def calls(node, name):
    return isinstance(node, ast.Call) and ast.unparse(node.func) == name


def test_it_passes_offline_and_installs_every_hook(tmp_path):
    broken, log = run_trial(ASYNCIO, tmp_path)
    assert broken == {}
    hooks = [(file, node) for file, node in compat_nodes() if calls(node, "wrap")]
    untried = {
        f"{file} {ast.unparse(node.args[1])}"
        for file, node in hooks
        if f"wraps {file}:{node.lineno}" not in log.splitlines()
    }
    assert untried == ONLY_ON_OLD_SCRAPY | ADVISORY | PUBLIC


def test_every_change_goes_through_wrap():
    def changes_another(node):
        is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        return calls(node, "setattr") or (is_assigned and ast.unparse(node.value) != "self")

    found = {ast.unparse(node) for _, node in compat_nodes() if changes_another(node)}
    assert {name.partition(".")[0] for name in found} == {"unbuilt", "download"}  # fleet's own.


@pytest.mark.parametrize(
    ("reactor", "file", "method", "hook"),
    [
        (ASYNCIO, "core/engine.py", "_handle_downloader_output", "the end of a download"),
        (ASYNCIO, "core/scraper.py", "call_spider_async", "HTTP errors"),
        (SELECT, "core/scraper.py", "_process_spidermw_output_async", "links"),
    ],
)
def test_a_method_that_is_there_but_no_longer_called(tmp_path, reactor, file, method, hook):
    bypassed = [(rf"self\.{method}\b", f"type(self).{method}.__get__(self)")]
    broken, _ = run_trial(reactor, changed_scrapy(tmp_path, {file: bypassed}))
    assert f"the hook for {hook} does not work" in broken["requests"]


def test_a_change_fails_only_its_own_group_and_none_needs_pydispatcher(tmp_path):
    renamed = {
        "downloadermiddlewares/robotstxt.py": "_parsers",
        "downloadermiddlewares/httpcache.py": r"(?<=self\.)storage",
        "pipelines/media.py": "_cache_result_and_execute_waiters",
        "spiders/sitemap.py": "_get_sitemap_body",
    }
    changes = {file: [(rf"{name}\b", "other_name")] for file, name in renamed.items()}
    changed = without_pydispatcher(tmp_path, changes | OTHER_JARS | OTHER_QUEUES)
    broken, _ = run_trial(ASYNCIO, changed)
    assert broken.keys() == {"cache", "cookies", "media", "queues", "robots", "sitemaps"}


FEED = {"FEEDS": {"out.csv": {"format": "csv"}}}


@pytest.mark.parametrize(
    ("group", "settings", "is_lone", "has_leases", "warning"),
    [
        ("cookies", {}, False, True, None),
        ("scrapy-redis", {}, False, True, None),
        ("feeds", {}, False, True, None),
        ("feeds", FEED, False, False, "plain Scrapy-Redis"),
        ("feeds", FEED, True, True, "a feed can't take"),
        ("start", {}, False, False, "plain Scrapy-Redis"),
        ("start", {}, True, True, None),
        ("robots", {}, False, True, None),
        ("robots", {"ROBOTSTXT_OBEY": True}, False, True, "not asked for again"),
        ("requests", {}, True, False, "plain Scrapy-Redis"),
        ("sending", {}, True, False, "plain Scrapy-Redis"),
    ],
)
def test_a_failed_group_costs_only_the_spiders_that_need_it(
    monkeypatch, group, settings, is_lone, has_leases, warning
):
    assert group in get_args(self_test.Group)
    monkeypatch.setattr(spider_info, "broken_hooks", lambda: {group: ["it is missing"]})
    spider = Spider("s", settings=Settings(settings))
    info = SpiderInfo("", Keys(), own_scheduler=is_lone)
    info = spider_info._with_leases(info, spider, SimpleNamespace(run="run"))
    assert info.leases == has_leases
    assert [warning in each for each in info.warnings] == [True] * bool(warning)
    assert bool(unenforceable("s", info, {"FLEET_PROXY": "http://p"}, ())) == (group == "sending")


def test_a_pass_is_remembered_and_a_groups_failure_only_for_a_while(tmp_path, monkeypatch):
    answers = [{}, {"cookies": ["b"]}, {"requests": ["a"]}]
    monkeypatch.setattr(self_test.tempfile, "gettempdir", lambda: tmp_path)
    monkeypatch.setattr(self_test, "_run_tests", lambda reactor: answers.pop())
    assert [[*self_test.broken_hooks()] for _ in "123"] == [["requests"], ["cookies"], ["cookies"]]
    monkeypatch.setattr(self_test, "FAILURE_SECONDS", -1)
    assert [self_test.broken_hooks() for _ in "12"] == [{}, {}]


def test_doctor_warns_only_of_a_scrapy_past_the_one_that_these_tests_use(offline):
    inventory = load_inventory(offline.inventory)
    evidence = Evidence(Snapshot(Fleet(inventory, inventory.hosts), {}, [], now=0))
    for version in (f"{NEWEST_TESTED_SCRAPY}.9", "2.9.0", "2.100.0", "3.0.0rc1", ""):
        evidence.reports[version] = HostReport(versions={"scrapy": version})
    warned = [finding.subject for finding in hosts.untested_versions(evidence)]
    assert warned == ["host 2.100.0", "host 3.0.0rc1"]
    installed = hosts.as_numbers(metadata.version("scrapy"))
    assert hosts.as_numbers(NEWEST_TESTED_SCRAPY) <= installed
