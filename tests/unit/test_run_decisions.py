from dataclasses import replace

import pytest

from fleet.jobs.slots import Slot
from fleet.jobs.status import JobStatus
from fleet.runs.attempt import RunJob, ending_of
from fleet.runs.figures import summed_stats
from fleet.runs.placement import in_turn
from fleet.store.project.runs import Run
from tests.support.scenes import DONE, NOTHING

RUN = Run("1a2b3c4d", "s", 0, outcome="running", attempts=1)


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
    jobs = [RunJob(Slot(str(n), "a", n, None), JobStatus(state)) for n, state in enumerate(states)]
    ending = ending_of(replace(RUN, workers=workers), jobs, replace(NOTHING, **counts), 0)
    assert (ending and (ending.outcome, ending.may_retry)) == expected


def test_a_shared_run_whose_workers_keep_dying_at_once_fails():
    jobs = [RunJob(Slot("1", "a", 0, None), JobStatus("crashed", "ImportError: lxml"))]
    ending = ending_of(replace(RUN, workers=2, false_starts=4), jobs, NOTHING, 0)
    assert (ending.outcome, ending.detail) == (
        "failed",
        "Its worker on a crashed. ImportError: lxml",
    )


def test_runs_that_have_begun_come_first_and_then_priority_and_age():
    old, urgent = Run("old", "s", 1), Run("urgent", "s", 3, priority=1)
    runs = [Run("new", "s", 2), old, urgent, replace(RUN, created_at=4)]
    assert [run.id for run in in_turn(runs)] == [RUN.id, "urgent", "old", "new"]


def test_stats_are_summed_but_peaks_and_times_are_not():
    one = {"item_scraped_count": 2, "request_depth_max": 3, "start_time": "1", "why": "finished"}
    other = one | {"request_depth_max": 1, "start_time": "0", "rate": None}
    assert summed_stats([one, other]) == one | {"item_scraped_count": 4, "start_time": "0"}
