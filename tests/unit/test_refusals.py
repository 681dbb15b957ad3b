"""What counts as a refusal, which proxy is next, and what the supervisor says of a rest."""

import sqlite3
from dataclasses import replace

import pytest
from scrapy import Request, Spider
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response
from scrapy.settings import Settings

from fleet.inventory import load_inventory
from fleet.specs import spec_for
from fleet.store.crawl.politeness import Rest
from fleet.store.project.spiders import DesiredState
from fleet.store.project.supervision import Memory
from fleet.supervisor.alerts import review
from fleet.worker.extensions.proxy import ProxyPool
from fleet.worker.runtime.outages import means_bad_item
from fleet.worker.runtime.refusals import Refusals
from tests.support.scenes import CURRENT, NOW, job, scene, with_view

URL = "http://localhost/"


def settings_from(offline, **keys):
    offline.config["spiders"]["tree"] = keys
    inventory = load_inventory(offline.inventory)
    return spec_for(inventory, inventory.hosts[0], "tree", CURRENT, DesiredState()).settings


def test_responses_and_errors_are_sorted_by_the_inventorys_ban(offline):
    given = settings_from(offline, ban={"status": 418, "text": ["Prüfung der Straße"]})
    refusals = Refusals(Settings(given), Spider("s"))

    def kind(outcome):
        refusal = refusals.of(outcome)
        return refusal and refusal.kind

    statuses = {200: None, 302: None, 404: None, 403: "block", 429: "block", 503: "outage"}
    assert {status: kind(Response(URL, status=status)) for status in statuses} == statuses
    assert kind(Response(URL, status=418)) == "ban"
    assert kind(HtmlResponse(URL, body="<p>PRÜFUNG DER STRASSE", encoding="latin-1")) == "ban"
    assert kind(HtmlResponse(URL, body=b"<p>welcome")) is None
    assert [kind(ConnectionRefusedError()), kind(IgnoreRequest())] == ["outage", None]


@pytest.mark.parametrize(
    ("settings", "attributes", "meta", "is_handled"),
    [
        ({}, {}, {}, False),
        ({"HTTPERROR_ALLOWED_CODES": [403]}, {}, {}, True),
        ({"HTTPERROR_ALLOW_ALL": True}, {}, {}, True),
        ({}, {"handle_httpstatus_list": [403]}, {}, True),
        ({}, {"handle_httpstatus_list": [403]}, {"handle_httpstatus_list": [404]}, False),
        ({}, {}, {"handle_httpstatus_all": True}, True),
    ],
)
def test_a_status_is_handled_as_in_scrapy(settings, attributes, meta, is_handled):
    refusals = Refusals(Settings(settings), Spider("s", **attributes))
    assert refusals.is_handled(Request(URL, meta=meta), Response(URL, status=403)) == is_handled


def test_a_bad_item_is_told_from_a_database_that_is_down():
    errors = (KeyError(), sqlite3.IntegrityError(), sqlite3.OperationalError(), OSError())
    assert [means_bad_item(error) for error in errors] == [True, True, False, False]


def test_only_the_keys_that_are_used_change_the_job_spec(offline):
    assert settings_from(offline) == settings_from(offline, give_up_after="10m") == {}
    assert settings_from(offline, give_up_after="1h") == {"FLEET_GIVE_UP_AFTER": "3600"}
    assert settings_from(offline, proxy=[]) == {"FLEET_PROXY": ""}
    assert settings_from(offline, proxy=["http://a:1", "http://ops:hunter2@b:1"]) == {}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ban": {}}, "spiders.tree.ban has no status and no text"),
        ({"ban": "captcha"}, "spiders.tree.ban must be a table"),
        ({"ban": {"texts": ["a"]}}, "Did you mean 'text'"),
        ({"ban": {"text": [" "]}}, "every page would match"),
        ({"ban": {"status": [200]}}, "spiders.tree.ban.status must be a whole number from 201"),
        ({"give_up_after": 600}, "Give it a unit"),
        ({"proxy": ["http://a:1", "ops:hunter2@b:1"]}, "spiders.tree.proxy is not a URL"),
    ],
)
def test_bad_keys_are_refused(offline, keys, message):
    offline.config["spiders"]["tree"] = keys
    output = offline.run("status", exit=2, columns=200).output
    assert message in output
    assert "hunter2" not in output


def test_proxies_take_turns_and_a_resting_one_gets_single_probes_ever_further_apart():
    now = 0.0
    pool = ProxyPool(3, clock=lambda: now)
    assert [pool.choose("a") for _ in range(4)] == [0, 1, 2, 0]
    assert [pool.rest("a", 1), pool.rest("a", 1)] == [1, 1]
    assert {pool.choose("a") for _ in range(6)} == {0, 2}
    assert {pool.choose("b") for _ in range(6)} == {0, 1, 2}
    assert not pool.recover("a", 1)  # An answer that was already on its way.

    now = 1
    assert [pool.choose("a") for _ in range(9)].count(1) == 1
    assert pool.rest("a", 1) == 2
    pool.rest("a", 0, at_least=300)
    assert (pool.has_other("a", 0), pool.has_other("a", 2)) == (True, False)
    pool.rest("a", 2, at_least=100)
    assert (pool.wait_for_any("a"), pool.choose("a")) == (2, 1)
    now = 3
    assert pool.recover("a", 1)
    assert {pool.choose("a") for _ in range(6)} == {1}


def test_each_rest_is_told_of_once_and_a_blip_never():
    memory = Memory()

    def told(*rests):
        nonlocal memory
        state = with_view(scene(job(), memory=memory), resting=len(rests), rests=rests)
        memory, alerts = review(state, 10)
        return [alert.check for alert in alerts]

    down = Rest("a.example", None, None, "outage", "HTTP 503", NOW - 20, NOW + 5)
    other, blip = replace(down, site="b.example"), replace(down, since=NOW - 2)
    assert [told(blip), told(down, other), told(down, other)] == [[], ["site_down"], []]
    assert [told(), told(down)] == [[], ["site_down"]]
    assert told(down, replace(other, host="b")) == ["banned"]
    assert told(replace(blip, kind="ban")) == ["banned"]
