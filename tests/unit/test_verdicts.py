import json
from dataclasses import replace

import pytest

from fleet.inventory.spiders import Expect
from fleet.runs.verdict import describe_misses, judged, percent, remembering
from fleet.store.project.runs import Run
from fleet.store.project.series import Baseline, GoodRuns

GOOD = Run("1", "s", 0, outcome="done", pages=100, items=100, counted_items=100)
GOOD = replace(GOOD, failed=0, failed_pages=0, fields={"price": 1, "note": 0.5})
BEFORE = GoodRuns([Baseline("0", 100, GOOD.fields)])
LIMITED = {"outcome": "page limit", "max_pages": 5}
NO_PRICE = {"fields": {"price": 0.1}}
UNCOUNTED = {"fields": {}, "counted_items": 0}
EMPTY = UNCOUNTED | {"items": 0, "started_at": 100}
NO_EXPECT = Expect()
BOUNDED = Expect(stats={("errors", "max"): 0, ("files", "min"): 2})


def judge(expect=NO_EXPECT, good=BEFORE, empty_since=None, **run):
    return judged(replace(GOOD, **run), expect, good, lambda name: [], empty_since)


def nights(*runs):
    """The nights, from 0, that are rejected. Each is then accepted. A number is a run's items."""
    good, rejected = GoodRuns(), []
    for night, run in enumerate(runs):
        run = judge(good=good, id=str(night), **(run if isinstance(run, dict) else {"items": run}))
        rejected += [night] * run.is_rejected
        good = remembering(good, replace(run, is_accepted=run.is_rejected))
    return rejected


@pytest.mark.parametrize(
    ("expect", "run", "results"),
    [
        (Expect(min_items=100), {}, [(True, 100)]),
        (Expect(min_items=101), {}, [(False, 100)]),
        (Expect(min_items=101, max_drop=0), LIMITED | {"items": 5}, [(None, None)]),
        (Expect(max_drop=0.2), {"items": 80}, [(True, 0.2)]),
        (Expect(max_drop=0.2), {"items": 79}, [(False, 0.21)]),
        (Expect(max_drop=0.2), {"good": GoodRuns()}, [(None, None)]),
        (Expect(max_drop=0.2), {"items": 3, "is_resumed": True}, [(None, None)]),
        (Expect(max_failed=0.05), {"failed": 6}, [(False, 0.06)]),
        (Expect(max_failed=0.5), {"failed": 80, "retried": 80, "pages": 180}, [(False, 0.8)]),
        (Expect(filled={"price": 1, "sku": 0.1}), {}, [(True, 1), (False, 0)]),
        (Expect(filled={"price": 1}), {"fields": {"price": 0.99999}}, [(False, 0.99999)]),
        (Expect(filled={"price": 1}), UNCOUNTED, [(None, None)]),
        (Expect(filled={"price": 1}), UNCOUNTED | {"items": 0}, [(False, 0)]),
        (Expect(min_items=1, filled={"price": 1}), UNCOUNTED | {"items": None}, [(None, None)] * 2),
        (BOUNDED, {"stats": {"files": 2}}, [(True, 0), (True, 2)]),
        (BOUNDED, {"stats": {"errors": 1}}, [(False, 1), (False, 0)]),
        (BOUNDED, {"stats": {"errors": "some", "files": float("nan")}}, [(None, None)] * 2),
        (BOUNDED, {}, [(None, None)] * 2),
        (Expect(items_within=60), EMPTY, [(True, 0)]),
        (Expect(items_within=60), EMPTY | {"empty_since": 40}, [(True, 60)]),
        (Expect(items_within=60), EMPTY | {"empty_since": 39.5}, [(False, 61)]),
        (Expect(items_within=60), {"started_at": 100, "empty_since": 1}, [(True, 0)]),
        (Expect(items_within=60), EMPTY | LIMITED | {"empty_since": 1}, [(None, None)]),
    ],
)
def test_expectations(expect, run, results):
    run = judge(expect, **run)
    assert [(c.passed, c.got) for c in run.checks if c.name not in run.built_in] == results


@pytest.mark.parametrize(
    ("run", "said", "off"),
    [
        (
            {"failed_pages": 51},
            "51% of its pages failed, and max_failed allows 50%.",
            {"max_failed": 1},
        ),
        ({"items": 49}, "Its items fell by 51%, and max_drop allows 50%.", {"max_drop": 1}),
        (NO_PRICE, "price is filled in 10% of its items, not 100%.", {"filled": {"price": 0}}),
    ],
)
def test_a_built_in_check_rejects_unless_expect_replaces_it(run, said, off):
    assert describe_misses(judge(**run).checks) == said
    assert not judge(Expect(**off), **run).is_rejected
    assert not Expect(**off).can_be_missed
    beside_another = judge(Expect(min_items=1, filled={"note": 0}), **run)
    assert (beside_another.is_rejected, beside_another.withholds_rows) == (True, False)
    assert judge(Expect(min_items=101), **run).withholds_rows


@pytest.mark.parametrize(
    ("runs", "rejected"),
    [
        ([100, {"items": 50, "failed_pages": 50, "fields": {"price": 0.11}}], []),
        ([{"failed": 90}, {"failed_pages": None}], []),
        ([10, 4], [1]),
        ([9, 0, 3, 0, 80, 0], []),
        ([100, 20, 100, 15, 90, 8], [1]),
        ([12, *[100] * 4, 20], []),
        ([12, *[100] * 5, 20], [6]),
        ([*[100] * 6, 20] * 20, [6, 13]),
        ([*[*[100] * 6, 20] * 3, *[100] * 6, 9], [6, 13, 27]),
        ([*[*[100] * 6, 0] * 2, *[100] * 70, 0], [6, 13, 84]),
        ([100, *[{"items": 3, "is_resumed": True}] * 6, 3], [7]),
        ([100, LIMITED | {"items": 5}, 40], [2]),
        ([LIMITED, LIMITED | {"items": 0}], [1]),
        ([LIMITED, {"max_pages": 5, "items": 0}], [1]),
        ([100, {"items": 3, "release": "0000000000-0123456789"}], []),
        (
            [
                {"failed_pages": 60},
                *[100] * 80,
                {"failed_pages": 65},
                {"failed_pages": 70},
                {"failed_pages": 71},
            ],
            [0, 83],
        ),
        ([LIMITED | {"failed_pages": 90}] * 3, [0]),
        ([100, NO_PRICE, 100, NO_PRICE], [1]),
        ([100, {"items": 100, "fields": {}, "counted_items": 0}, NO_PRICE], [2]),
        ([LIMITED, NO_PRICE], []),
        ([100, {"fields": {str(n): 1 for n in range(200)}}], []),
    ],
)
def test_which_nights_need_accepting(runs, rejected):
    assert nights(*runs) == rejected


def test_with_items_within_an_empty_night_misses_nothing_else():
    assert judge(**EMPTY).missed == {"max_drop"}
    assert not judge(Expect(items_within=60, filled={"price": 1}), **EMPTY).missed
    assert judge(Expect(items_within=60, filled={"price": 1}), **NO_PRICE).missed == {
        "filled.price"
    }


def test_missed_stats_and_empty_weeks_are_told_in_their_own_units():
    expect = replace(BOUNDED, items_within=7 * 86_400)
    run = judge(expect, empty_since=1, **EMPTY | {"started_at": 1e6, "stats": {"errors": 1200}})
    assert describe_misses(run.checks) == (
        "No good run had an item within 7d, as items_within asks. "
        "Its stat errors is 1,200, and its max is 0. Its stat files is 0, and its min is 2."
    )
    assert BOUNDED.can_be_missed


def test_a_run_that_is_retried_is_not_compared_with_itself():
    good = remembering(remembering(BEFORE, replace(GOOD, items=60)), replace(GOOD, items=70))
    assert [each.items for each in good.latest] == [70, 100]
    assert judge(good=good, items=40).missed == {"max_drop"}


def test_a_check_that_is_not_judged_is_stored_as_an_earlier_fleet_stored_it():
    run = judge(good=GoodRuns())
    assert [check.passed for check in run.checks] == [None, True, None]
    assert [check["passed"] for check in json.loads(run.dump())["checks"]] == [True] * 3
    assert Run.load(run.dump()) == run


def test_a_share_is_never_rounded_to_all_or_none():
    shown = list(map(percent, (0, 1e-5, 0.985, 0.99999, 1)))
    assert shown == ["0%", "<0.1%", "98.5%", ">99.9%", "100%"]


def test_items_are_compared_only_between_runs_that_were_seeded_alike():
    large, small = {"seeded_from": "a"}, {"seeded_from": "b", "items": 12}
    assert nights(large, small, large | {"items": 12}, small | NO_PRICE) == [2, 3]
