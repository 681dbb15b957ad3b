"""One allowance for each site, in turn among a project's crawls, and the pauses that they share."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from fleet.store import Store
from fleet.store.project.allowances import NO_PAUSE_YET, Ask


@pytest.fixture
def allowances(redis_client, clock):
    return Store(redis_client, "p").allowances


def deal(allowances, clock, gaps, until):
    """Each user asks without end, and the first ten times as often. Gives (time, user) in order."""
    users, permits = [*[next(iter(gaps))] * 9, *gaps], []
    while not until(Counter(user for _, user in permits)):
        asks = [Ask("x", user, gaps[user], 1) for user in users]
        replies = zip(users, allowances.permits(asks), strict=True)
        permits += [(float(reply.last_id) / 1000, user) for user, reply in replies if reply.given]
        clock.now += 0.01
    return sorted(permits)


def least_gap(permits):
    return round(min(later - at for (at, _), (later, _) in pairwise(permits)), 4)


def test_fifty_runs_take_turns_at_one_limit(allowances, clock):
    gaps = {f"run{n}": 0.01 for n in range(50)}
    permits = deal(allowances, clock, gaps, until=lambda counts: counts.total() >= 200)
    assert least_gap(permits) == 0.01
    turns = Counter(user for _, user in permits[-100:])
    assert len(turns) == 50
    assert max(turns.values()) <= 4


def test_runs_keep_to_their_spiders_limit_and_the_site_to_the_higher(allowances, clock):
    gaps = {"quick1": 0.02, "quick2": 0.02, "slow1": 0.1, "slow2": 0.1, "slow3": 0.1}
    permits = deal(allowances, clock, gaps, until=lambda counts: counts.total() >= 80)
    assert {user for _, user in permits} == gaps.keys()
    assert least_gap(permits) == 0.02
    slow = [permit for permit in permits if "slow" in permit[1]]
    assert least_gap(slow) >= 0.1
    assert len(slow) < len(permits) / 2


def test_those_far_back_in_the_line_ask_less_often(allowances, clock):
    gaps = {f"run{n}": 0.02 for n in range(50)}
    deal(allowances, clock, gaps, until=lambda counts: len(counts) == 50)
    backoffs = [reply.backoff for reply in allowances.permits([Ask("x", n, 0.02, 9) for n in gaps])]
    assert min(backoffs) <= 0.02
    assert 0.1 < max(backoffs) < 0.5


def test_a_run_that_has_gone_holds_up_no_other_for_long(allowances, clock):
    allowances.permits([Ask("x", "first", 0.6, 1), Ask("x", "gone", 0.6, 1)])
    permits = deal(allowances, clock, {"first": 0.6}, until=bool)
    assert [user for _, user in permits] == ["first"]


def test_only_a_users_last_permit_can_be_returned_for_a_new_one(allowances, clock):
    def permits(missed=""):
        return allowances.permits([Ask("x", "a", 100, 1, missed)])[0]

    first = permits()
    assert (first.given, permits().given) == ([0], [])
    clock.now += 0.002  # A permit's id is its time.
    assert permits(first.last_id).given == [0]
    assert permits(first.last_id).given == []


def test_sites_and_projects_have_allowances_of_their_own_which_expire(
    allowances, redis_client, clock
):
    asks = [Ask(site, "a", 100, 1) for site in "xy"]
    replies = allowances.permits(asks) + Store(redis_client, "q").allowances.permits(asks)
    assert [reply.given for reply in replies] == [[0]] * 4
    allowances.pause("x", 100)
    due = redis_client.zrange("fleet:p:expiries", 0, -1, withscores=True)
    assert [round(at / 1000 - clock.now, -1) for _, at in due] == [100, 160, 160]


def test_a_pause_is_heard_at_once_and_by_those_that_start_during_it(allowances):
    with ThreadPoolExecutor() as threads:
        listening = threads.submit(allowances.pauses, NO_PAUSE_YET, wait=3)
        allowances.pause("x", 600)
        latest, pauses = listening.result()
    assert pauses == {"x": pytest.approx(600, abs=5)}
    assert allowances.pauses(latest) == (latest, {})
    allowances.pause("x", 1)
    assert allowances.pauses(NO_PAUSE_YET)[1] == {"x": pytest.approx(600, abs=5)}
