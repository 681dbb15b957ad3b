from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from fleet.control.finite import Finite
from fleet.control.lasting import Lasting
from fleet.jobs.status import JobStatus, Slot
from fleet.runs.placement import in_turn
from fleet.runs.record import summed_stats
from fleet.store.project.runs import Run
from tests.support.scenes import CURRENT, DONE, NOW, job, scene, with_snapshot, with_view

RUN = Run("1a2b3c4d", "s", 0, outcome="running", attempts=1, release=CURRENT)


def ending_of(statuses, counts=(), **run):
    slots = [Slot(str(n), "a", NOW + n, None, status) for n, status in enumerate(statuses)]
    view = with_view(scene(counts={"queue": 0, **dict(counts)}), slots=slots).views["s"]
    return Finite(view, replace(RUN, **run)).ending()


@pytest.mark.parametrize(
    ("workers", "states", "counts", "expected"),
    [
        (1, ["running"], DONE, None),
        (1, [], {}, None),
        (1, ["finished"], DONE, ("done", False)),
        (1, ["finished"], {"pages": 3, "failed": 3}, ("failed", True)),
        (1, ["finished"], DONE | {"close_reason": "closespider_errorcount"}, ("failed", False)),
        (1, ["finished"], DONE | {"close_reason": "closespider_itemcount"}, ("done", False)),
        (1, ["crashed"], DONE, ("failed", True)),
        (1, ["lost"], {}, ("failed", True)),
        (1, ["stopped"], DONE, ("stopped", False)),
        (2, ["crashed", "lost"], {"queue": 5}, None),
        (2, ["finished", "running"], DONE, None),
        (2, ["finished", "crashed"], DONE, ("done", False)),
        (2, ["finished", "finished"], DONE | {"queue": 1}, None),
        (2, ["stopped", "crashed"], {"queue": 5}, None),
        (2, ["finished", "crashed"], {"refusal": "It has a lambda."}, ("failed", False)),
    ],
)
def test_how_an_attempt_ends(workers, states, counts, expected):
    ending = ending_of(map(JobStatus, states), counts, workers=workers)
    assert (ending and (ending.outcome, ending.may_retry)) == expected


def test_a_shared_run_whose_workers_keep_dying_at_once_fails():
    ending = ending_of([JobStatus("crashed", "ImportError: lxml")], workers=2, false_starts=4)
    assert (ending.outcome, ending.detail) == (
        "failed",
        "Its worker on a crashed. ImportError: lxml",
    )


KILLED, CANCELLED = job("finished", silent=20), job("finished", close_reason="shutdown")


@pytest.mark.parametrize(
    ("seen", "outcome", "said"),
    [
        (scene(KILLED, KILLED), "failed", "Both workers crashed, one of them on a."),
        (scene(KILLED, CANCELLED), "failed", "Its worker on a crashed."),
        (scene(*[job(None, silent=60)] * 3), "failed", "All 3 workers were lost"),
        (scene(CANCELLED), "stopped", "Its workers ended with work left."),
        (scene(KILLED, started=False), "stopped", ""),
        (scene(KILLED, counts=DONE), "done", ""),
    ],
)
def test_a_lasting_crawl_says_what_became_of_its_workers(seen, outcome, said):
    ending = Lasting(seen.views["s"]).ending()
    assert (ending.outcome, bool(ending.detail)) == (outcome, bool(said))
    assert (ending.detail or "").startswith(said)


def test_a_lasting_crawl_goes_on_while_it_has_or_is_owed_a_worker():
    assert Lasting(scene(KILLED, job()).views["s"]).ending() is None
    assert Lasting(scene(KILLED).views["s"], expects_workers=True).ending() is None
    assert scene(KILLED).crawls["s"].ending() is None


def test_a_run_whose_host_was_shut_down_is_retried_however_late_that_is_seen():
    view = scene(job(None, close_reason="shutdown", silent=60)).views["s"]
    ending = Finite(view, RUN).ending()
    assert (ending.outcome, ending.may_retry) == ("failed", True)


def died_after(seconds):
    """A job that has been silent since its start, 1,000 s ago, and whose end Scrapyd saw."""
    state, start = scene(job("finished", silent=999)), datetime(2026, 1, 1, tzinfo=UTC)
    host = state.snapshot.hosts["a"]
    listed = replace(host.jobs[0], start_time=start, end_time=start + timedelta(seconds=seconds))
    return with_snapshot(state, hosts={"a": replace(host, jobs=[listed])})


@pytest.mark.parametrize(
    ("seen", "run", "outcome", "is_overtime"),
    [
        (
            scene(job("finished", silent=950, close_reason="finished"), counts=DONE),
            {},
            "done",
            False,
        ),
        (scene(job("finished", silent=930, close_reason="shutdown")), {}, "failed", True),
        (scene(job("finished", silent=930)), {"stop_asked": True}, "stopped", False),
        (scene(job("finished", silent=950)), {}, "failed", False),
        (scene(job("finished", silent=950)), {"time_used": 20}, "failed", True),
        (
            scene(job("finished", silent=930), job("finished", silent=990)),
            {"workers": 2},
            "failed",
            True,
        ),
        (died_after(5), {}, "failed", False),
        (died_after(70), {}, "failed", True),
    ],
)
def test_a_time_limit_counts_how_long_workers_ran_however_late_that_is_seen(
    seen, run, outcome, is_overtime
):
    ending = Finite(seen.views["s"], replace(RUN, time_allowed=60, **run)).ending()
    said = ending.detail == "It reached its time limit of 1m."
    assert (ending.outcome, said) == (outcome, is_overtime)
    assert ending.may_retry == (outcome == "failed" and not is_overtime)


def test_the_wait_for_a_slot_is_no_part_of_the_time():
    state = scene(job("finished", silent=950, close_reason="finished"), counts=DONE)
    slots = [replace(slot, since=NOW - 5000) for slot in state.views["s"].slots]
    run = replace(RUN, time_allowed=60, started_at=NOW - 5000)
    assert Finite(with_view(state, slots=slots).views["s"], run).ending().outcome == "done"


def test_a_retry_has_only_the_time_that_is_left():
    run = replace(RUN, time_allowed=60, time_used=5, retries=1)
    policy = Finite(scene(job("finished", silent=950)).views["s"], run)
    again = policy.after(run, policy.ending())
    assert (again.outcome, again.time_used) == ("queued", 55)


def test_runs_that_have_begun_come_first_and_then_priority_and_age():
    old, urgent = Run("old", "s", 1), Run("urgent", "s", 3, priority=1)
    runs = [Run("new", "s", 2), old, urgent, replace(RUN, created_at=4)]
    assert [run.id for run in in_turn(runs)] == [RUN.id, "urgent", "old", "new"]


def test_stats_are_summed_but_peaks_and_times_are_not():
    one = {"item_scraped_count": 2, "request_depth_max": 3, "start_time": "1", "why": "finished"}
    other = one | {"request_depth_max": 1, "start_time": "0", "rate": None}
    assert summed_stats([one, other]) == one | {"item_scraped_count": 4, "start_time": "0"}
