from dataclasses import replace

import pytest

from fleet.inventory.expect import Expect
from fleet.jobs.slots import Slot
from fleet.jobs.status import JobStatus
from fleet.runs.attempt import RunJob, ending_of
from fleet.runs.checks import checks_of, percent, signs_of_breakage
from fleet.runs.figures import summed_stats
from fleet.runs.placement import in_turn
from fleet.store.project.runs import Baseline, Run
from tests.support.scenes import DONE, NOTHING

RUN = Run("1a2b3c4d", "s", 0, outcome="running", attempts=1)
BEFORE = Baseline("00000000", 100, {"price": 1, "note": 0.5})
GOOD = replace(RUN, outcome="done", pages=100, items=100, counted_items=100, fields={"price": 1})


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


@pytest.mark.parametrize(
    ("expect", "run", "results"),
    [
        (Expect(min_items=100), {}, [(True, 100)]),
        (Expect(min_items=101), {}, [(False, 100)]),
        (Expect(min_items=101, max_drop=0), {"outcome": "page limit"}, []),
        (Expect(max_drop=0.2), {"items": 80, "previous": BEFORE}, [(True, 0.2)]),
        (Expect(max_drop=0.2), {"items": 79, "previous": BEFORE}, [(False, 0.21)]),
        (Expect(max_drop=0.2), {}, [(True, None)]),
        (Expect(max_failed=0.05), {"failed": 6}, [(False, 0.06)]),
        (Expect(filled={"price": 1, "sku": 0.1}), {}, [(True, 1), (False, 0)]),
        (Expect(filled={"price": 1}), {"fields": {}, "counted_items": 0}, [(True, None)]),
        (Expect(filled={"price": 1}), {"fields": {"price": 0.99999}}, [(False, 0.99999)]),
    ],
)
def test_checks(expect, run, results):
    checks = checks_of(replace(GOOD, **run), expect, lambda name: [])
    assert [(check.passed, check.got) for check in checks] == results


def test_only_a_field_that_was_nearly_always_filled_or_half_the_items_is_a_sign():
    assert not list(signs_of_breakage(replace(GOOD, items=51, previous=BEFORE)))
    broken = replace(GOOD, items=50, fields={"price": 0.02}, previous=BEFORE)
    emptied, halved = signs_of_breakage(broken)
    assert "price (100%, now 2%). " in emptied
    assert "from 100" in halved


def test_a_share_is_never_rounded_to_all_or_none():
    assert list(map(percent, (0, 1e-5, 0.985, 0.99999, 1))) == [
        "0%",
        "<0.1%",
        "98.5%",
        ">99.9%",
        "100%",
    ]
