"""Whether a refusal rests a host, the site or nothing, on a real Redis."""

import json
import time

import pytest

from fleet.store import Store
from fleet.store.crawl.lease import Call, Lease
from fleet.store.crawl.politeness import Refusal, Rests
from fleet.store.crawl.script import CrawlScript
from tests.store.test_lease import KEYS

DOWN, FORBIDDEN = Refusal("outage", "HTTP 503"), Refusal("block", "HTTP 403")
SITE = "a.example"


@pytest.fixture
def script(redis_client, clock):
    """A crawl with a worker on each of the hosts a and b."""
    script = CrawlScript(redis_client, Store(redis_client, "p").names.crawl("s"), KEYS)
    for host in "ab":
        Lease(script, f"job-{host}", 60, True, False, host=host).sync(Call(1, []))
    return script


def resting(script):
    return [rest.host for rest in Rests(script).current(time.time(), 10)[1]]


def end_the_wait(script):
    """It ends before the scripts' clock was stopped."""
    [(route, record)] = script.client.hgetall(script.names.rests).items()
    ended = json.loads(record) | {"ends": json.loads(record)["since"] - 5}
    script.client.hset(script.names.rests, route, json.dumps(ended))


def test_a_host_rests_then_the_site_for_ever_longer_and_then_it_is_given_up(script, clock):
    rests = Rests(script)
    script.client.zadd(script.names.site_pages, {SITE: 1})
    assert (rests.report(SITE, "a", DOWN, is_confirmed=True), resting(script)) == ("rest", ["a"])
    assert (rests.report(SITE, "b", DOWN, is_confirmed=False), resting(script)) == ("rest", [None])
    waits = []
    for _ in range(8):
        rests.report(SITE, "a", DOWN, is_confirmed=True)  # A straggler adds nothing.
        waits.append(round(rests.current(clock.now, 1)[1][0].until - clock.now))
        end_the_wait(script)
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60]
    assert rests.report(SITE, "a", DOWN, is_confirmed=False, give_up_after=0) == "give up"
    assert resting(script) == []
    assert not script.client.exists(script.names.probes)


def test_hosts_take_turns_to_probe(script):
    Rests(script).report(SITE, "a", FORBIDDEN, is_confirmed=True)
    for prober, other in ("ba", "ab", "ba"):
        script.client.delete(script.names.pauses)
        Rests(script).report(SITE, prober, FORBIDDEN, is_confirmed=True)
        ends = dict(script.client.zrange(script.names.pauses, 0, -1, withscores=True))
        assert ends[f"{SITE}@{prober}".encode()] > ends[SITE.encode()]
        assert f"{SITE}@{other}".encode() not in ends
        end_the_wait(script)


def test_one_refused_host_never_gives_up_and_a_success_leaves_nothing(script):
    rests = Rests(script)
    for _ in range(2):
        assert rests.report(SITE, "b", FORBIDDEN, is_confirmed=True, give_up_after=0) == "rest"
        end_the_wait(script)
    rests.end(SITE, "b")
    names = script.names
    assert not script.client.exists(names.rests, names.rest_ends, names.probes)


def test_a_site_that_has_never_answered_does_not_rest(script):
    rests = Rests(script)
    assert rests.report(SITE, "a", DOWN, is_confirmed=False) == "proceed"
    assert not script.client.exists(script.names.rests)

    verdicts = [rests.report(SITE, host, FORBIDDEN, is_confirmed=False) for host in "abab"]
    assert (verdicts, resting(script)) == (["rest", "proceed", "proceed", "proceed"], [])
    script.client.zadd(script.names.site_pages, {SITE: 1})
    assert rests.report(SITE, "b", FORBIDDEN, is_confirmed=False) == "rest"
    assert resting(script) == ["b"]


def test_up_to_three_hosts_that_may_be_cut_off_pass_a_new_site_on(script):
    rests, options = Rests(script), {"may_be_cut_off": True, "expected_hosts": tuple("abcde")}
    verdicts = [rests.report(SITE, host, DOWN, is_confirmed=False, **options) for host in "abcd"]
    assert (verdicts, resting(script)) == (["rest", "rest", "rest", "proceed"], [])
    script.client.zadd(script.names.site_pages, {SITE: 1})
    rests.report(SITE, "a", DOWN, is_confirmed=False, **options)
    assert resting(script) == ["a"]


def test_a_hosts_rest_is_not_shown_once_its_site_has_nothing_queued(script):
    Rests(script).report(SITE, "b", FORBIDDEN, is_confirmed=True)
    end_the_wait(script)
    script.client.zadd(script.names.site_queued, {SITE: 1, "b.example": 1})
    assert resting(script) == ["b"]
    script.client.zrem(script.names.site_queued, SITE)
    assert resting(script) == []


def test_a_403_waits_for_a_host_that_is_still_starting(script):
    rests, expected = Rests(script), ("a", "b", "c")
    for host in "ab":
        verdict = rests.report(SITE, host, FORBIDDEN, is_confirmed=False, expected_hosts=expected)
        assert verdict == "rest"
    assert rests.report(SITE, "a", FORBIDDEN, is_confirmed=False) == "proceed"


def test_starting_over_forgets_every_rest(script):
    Rests(script).report(SITE, "a", DOWN, is_confirmed=True)
    Store(script.client, "p").crawl("s", KEYS).start_over()
    assert not script.client.keys("*rest*")
