"""Judging a run that has ended, by its spider's expectations and by the good like runs before it.

A built-in check stands in wherever `expect` says nothing.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from fleet.inventory.spiders import Expect
from fleet.inventory.table import duration_text
from fleet.names import is_trial
from fleet.store.crawl.coverage import MAX_FIELDS
from fleet.store.project.runs import Check, Run
from fleet.store.project.series import Baseline, GoodRuns

_HALF, _NEARLY_ALWAYS, _NEARLY_NEVER = 0.5, 0.9, 0.1
_ABOUT_AS_BAD = 0.1
_COMPARED_RUNS = 5
# Enough to hold two of a nightly spider's monthly dips.
_KEPT_RUNS = 70
# Fewer than this many may well be followed by none.
_TELLING_ITEMS = 10
_SHOWN_URLS = 3
_SHOWN_FIELDS = 5

Lacking = Callable[[str], list[str]]


def judged(
    run: Run, expect: Expect, good: GoodRuns, lacking: Lacking, empty_since: float | None = None
) -> Run:
    """`lacking` gives the pages whose items lack a field.

    No good run has had an item since `empty_since`, which is None until a spider has a good run.
    """
    earlier = [e for e in good.latest if e.id != run.id and e.page_limit in (None, run.page_limit)]
    counts = _comparable_counts(run, earlier)
    asked, built_in = [], []
    if expect.min_items is not None and _is_whole(run):
        is_enough = None if run.items is None else run.items >= expect.min_items
        asked.append(Check("min_items", is_enough, expect.min_items, run.items))
    if expect.items_within:
        asked.append(_items_within(run, expect.items_within, empty_since))
    if expect.max_drop is not None:
        asked.append(_max_drop(run, next(iter(counts), None), expect.max_drop))
    elif not expect.items_within:
        built_in.append(_max_drop(run, _smallest_usual(counts), _HALF))
    if expect.max_failed is None:
        most = min(1, max(_HALF, round(good.accepted_failed + _ABOUT_AS_BAD, 4)))
        built_in.append(_max_failed(run, run.failed_pages, most))
    else:
        asked.append(_max_failed(run, run.failed, expect.max_failed))
    if run.items != 0 or not expect.items_within:
        asked += (_filled(run, name, least, lacking) for name, least in expect.filled.items())
    asked += (_stat(run, name, side, bound) for (name, side), bound in expect.stats.items())
    usual = {name: share for name, share in _usual_fields(earlier) if name not in expect.filled}
    built_in += _still_filled(run, usual, lacking)
    return replace(run, checks=asked + built_in, built_in=[check.name for check in built_in])


def checked_fields(expect: Expect, good: GoodRuns) -> list[str]:
    """Those that the next run will be judged by, if it is not cut off at a page limit."""
    expected = [name for name, least in expect.filled.items() if least]
    usual = _usual_fields([each for each in good.latest if each.page_limit is None])
    return expected + [name for name, _ in usual if name not in expect.filled]


def remembering(good: GoodRuns, run: Run) -> GoodRuns:
    """With this good run as the latest. A replay takes the place of the run that it replays."""
    limit = run.page_limit or run.pages if run.outcome == "page limit" else None
    is_raw = run.replay and run.replay.is_raw  # Later runs' items will pass the pipelines.
    items, fields = None if run.is_resumed or is_raw else run.items, {} if is_raw else run.fields
    own = Baseline(run.id, items, fields, limit, run.seeded_from, run.as_of)
    later, earlier = [], [each for each in good.latest if each.id != run.id]
    if run.replay:
        later = [each for each in earlier if each.at > own.at]
        earlier = [each for each in earlier if each.at < own.at]
    return GoodRuns(
        [*later, own, *earlier][:_KEPT_RUNS],
        max(good.accepted_failed, _of_pages(run, run.failed_pages) if run.is_accepted else 0),
    )


def checks_of_replayed_trial(
    raised: int, then: Mapping[str, int], now: Mapping[str, int]
) -> list[Check]:
    """`then` and `now` count the items that fill each field on the same pages, and "" all items.

    A spider may rightly give its items on other pages, so a field's count and share must both fall.
    """
    misses = []
    for name in sorted(then.keys() - {""}, key=lambda name: (name.count("."), name)):
        before, after = then[name] / then[""], now.get(name, 0) / max(1, now.get("", 0))
        if now.get(name, 0) < then[name] and after < before:
            misses.append(_share(f"filled.{name}", False, round(before, 4), after))
    filled = Check("filled", True, 1, 1) if then else Check("filled", None, 1, None)
    return [Check("raised", not raised, 0, raised), *(misses[:_SHOWN_FIELDS] or [filled])]


def describe_misses(checks: list[Check]) -> str:
    return " ".join(describe(check) for check in checks if check.is_missed)


def describe(check: Check) -> str:
    got, expected = check.got or 0, check.expected
    if check.name == "min_items":
        return f"It has {got:,} item(s), and min_items is {expected:,}."
    if check.name == "raised":
        return f"Its code raised an error on {got:,} page(s)."
    if check.name == "max_drop":
        return f"Its items fell by {percent(got)}, and max_drop allows {percent(expected)}."
    if check.name == "max_failed":
        return f"{percent(got)} of its pages failed, and max_failed allows {percent(expected)}."
    if check.name == "items_within":
        return f"No good run had an item within {duration_text(expected)}, as items_within asks."
    if check.name.startswith("stats."):
        stat, _, side = check.name.removeprefix("stats.").rpartition(".")
        return f"Its stat {stat} is {got:,}, and its {side} is {expected:,}."
    examples = f" Pages that lack it: {' '.join(check.urls)}" if check.urls else ""
    name = check.name.removeprefix("filled.")
    return f"{name} is filled in {percent(got)} of its items, not {percent(expected)}.{examples}"


def figure(check: Check, number: float | None) -> str:
    """What a check expected or got, in its own unit."""
    if number is None:
        return ""
    if check.name == "items_within":
        return duration_text(number)
    is_count = check.name in ("min_items", "raised") or check.name.startswith("stats.")
    return f"{number:,}" if is_count else percent(number)


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.001 else ">99.9%"
    return f"{round(share * 100, 1):g}%"


def _comparable_counts(run: Run, earlier: list[Baseline]) -> list[int]:
    """A run that was cut off at a page limit is like only those that had the same."""
    if run.is_resumed or run.items is None or is_trial(run.release or ""):
        return []
    alike = (each for each in earlier if each.seeded_from == run.seeded_from)
    return [e.items for e in alike if e.items is not None and (e.page_limit or _is_whole(run))]


def _smallest_usual(counts: list[int]) -> int | None:
    """Of the latest counts, which come first. A spider that has dipped twice may dip again."""
    dips = sorted(
        count
        for after, count in enumerate(counts, 1)
        if count < _HALF * min(counts[after : after + _COMPARED_RUNS], default=0)
    )
    smallest = min(counts[:_COMPARED_RUNS] + dips[1:], default=0)
    return smallest if smallest >= _TELLING_ITEMS else None


def _usual_fields(earlier: list[Baseline]) -> Iterator[tuple[str, float]]:
    """Those that each of the latest runs with items nearly always filled, with the least share."""
    shares = [each.fields for each in earlier if each.fields][:_COMPARED_RUNS]
    for name in next(iter(shares), ()):
        if (least := min(each.get(name, 0) for each in shares)) >= _NEARLY_ALWAYS:
            yield name, least


def _max_drop(run: Run, before: int | None, most: float) -> Check:
    if not before:
        return Check("max_drop", None, most, None)
    drop = max(0, before - (run.items or 0)) / before
    return _share("max_drop", drop <= most, most, drop)


def _max_failed(run: Run, failed: int | None, most: float) -> Check:
    if failed is None or not (run.pages or failed):
        return Check("max_failed", None, most, None)
    share = _of_pages(run, failed)
    return _share("max_failed", share <= most, most, share)


def _items_within(run: Run, most: int, since: float | None) -> Check:
    """It goes by the run's start, so the verdict is the same however late it is recorded."""
    if not (run.items or (run.items == 0 and _is_whole(run))):
        return Check("items_within", None, most, None)
    began = run.as_of if run.replay else run.started_at or 0
    empty_for = 0 if run.items or not since else max(0, math.ceil(began - since))
    return Check("items_within", empty_for <= most, most, empty_for)


def _stat(run: Run, name: str, side: str, bound: float) -> Check:
    got = run.stats.get(name, 0)  # Scrapy sets a count only when it first adds to it.
    if not (run.stats and isinstance(got, int | float) and math.isfinite(got)):
        return Check(f"stats.{name}.{side}", None, bound, None)
    is_within = got >= bound if side == "min" else got <= bound
    return Check(f"stats.{name}.{side}", is_within, bound, got)


def _filled(run: Run, name: str, least: float, lacking: Lacking) -> Check:
    if run.items != 0 and not run.counted_items:  # Its workers counted no fields.
        return Check(f"filled.{name}", None, least, None)
    share = run.fields.get(name, 0.0)
    urls = lacking(name)[:_SHOWN_URLS] if share < least else []
    return _share(f"filled.{name}", share >= least, least, share, *urls)


def _still_filled(run: Run, usual: dict[str, float], lacking: Lacking) -> list[Check]:
    """A miss for each of the outermost fields that went empty, or else one check for them all."""
    is_cut = len(run.fields) >= MAX_FIELDS  # Then a field may be there, and not be counted.
    now = {name: run.fields.get(name, 0.0) for name in usual if name in run.fields or not is_cut}
    if not (now and run.counted_items):
        return [Check("filled", None, _NEARLY_NEVER, None)]
    emptied = [name for name, share in now.items() if share <= _NEARLY_NEVER]
    shown = sorted(emptied, key=lambda name: name.count("."))[:_SHOWN_FIELDS]
    misses = [_filled(run, name, round(usual[name], 4), lacking) for name in shown]
    return misses or [_share("filled", True, _NEARLY_NEVER, min(now.values()))]


def _of_pages(run: Run, count: int | None) -> float:
    """Each page counts once, or retrying those that fail would make their share ever smaller."""
    return min(1, (count or 0) / max(1, (run.pages or 0) - run.retried))


def _is_whole(run: Run) -> bool:
    """Only then does its number of items say how many the site has."""
    return run.outcome == "done" and not is_trial(run.release or "")


def _share(name: str, passed: bool, expected: float, got: float, *urls: str) -> Check:
    """Rounded, unless a miss would then look like a pass."""
    if passed or round(got, 4) != expected:
        got = round(got, 4)
    return Check(name, passed, expected, got, list(urls))
