"""Judging a run that has ended, by its spider's expectations and by the last like run."""

from collections.abc import Callable, Iterator

from fleet.inventory.expect import Expect
from fleet.naming import is_trial
from fleet.store.project.runs import Check, Run

_NEARLY_ALWAYS, _NEARLY_NEVER = 0.9, 0.1
_SHOWN_URLS = 3
_SHOWN_FIELDS = 5


def checks_of(run: Run, expect: Expect, lacking: Callable[[str], list[str]]) -> list[Check]:
    items, checks = run.items or 0, []
    if expect.min_items is not None and _is_whole(run):
        checks.append(Check("min_items", items >= expect.min_items, expect.min_items, items))
    if expect.max_drop is not None and _is_whole(run):
        before = run.previous.items if run.previous else None
        drop = max(0, before - items) / before if before else None
        checks.append(_share("max_drop", (drop or 0) <= expect.max_drop, expect.max_drop, drop))
    if expect.max_failed is not None:
        failed = min(1, (run.failed or 0) / (run.pages or 1))
        checks.append(_share("max_failed", failed <= expect.max_failed, expect.max_failed, failed))
    for name, least in expect.filled.items():
        if _has_uncounted_fields(run):
            checks.append(Check(f"filled.{name}", True, least, None))
            continue
        share = run.fields.get(name, 0.0)
        urls = lacking(name)[:_SHOWN_URLS] if share < least else []
        checks.append(_share(f"filled.{name}", share >= least, least, share, *urls))
    return checks


def signs_of_breakage(run: Run) -> Iterator[str]:
    """These need no expectations. What a check has caught is not said again."""
    missed = {check.name for check in run.checks if not check.passed}
    if _has_uncounted_fields(run) and any(check.name.startswith("filled.") for check in run.checks):
        yield "`filled` was not judged, as an earlier fleet built the release. Run `fleet deploy`."
    if (before := run.previous) is None or run.items is None:
        return
    emptied = [
        f"{name} ({percent(share)}, now {percent(now)})"
        for name, share in before.fields.items()
        if share >= _NEARLY_ALWAYS and (now := run.fields.get(name, 0)) <= _NEARLY_NEVER
        if f"filled.{name}" not in missed
    ]
    if emptied and run.counted_items:
        more = f" and {len(emptied) - _SHOWN_FIELDS:,} more" * (len(emptied) > _SHOWN_FIELDS)
        yield (
            f"Fields that were nearly always filled in run {before.id} are nearly always empty: "
            f"{', '.join(emptied[:_SHOWN_FIELDS])}{more}. The site may have changed."
        )
    has_halved = before.items and run.items <= before.items / 2
    if has_halved and _is_whole(run) and "max_drop" not in missed:
        yield f"Items fell from {before.items:,} in run {before.id} to {run.items:,}."


def describe_misses(checks: list[Check]) -> str:
    return " ".join(describe(check) for check in checks if not check.passed)


def describe(check: Check) -> str:
    got, expected = check.got or 0, check.expected
    if check.name == "min_items":
        return f"It has {got:,} item(s), and min_items is {expected:,}."
    if check.name == "max_drop":
        return f"Its items fell by {percent(got)}, and max_drop allows {percent(expected)}."
    if check.name == "max_failed":
        return f"{percent(got)} of its pages failed, and max_failed allows {percent(expected)}."
    examples = f" Pages that lack it: {' '.join(check.urls)}" if check.urls else ""
    name = check.name.removeprefix("filled.")
    return f"{name} is filled in {percent(got)} of its items, not {percent(expected)}.{examples}"


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.001 else ">99.9%"
    return f"{round(share * 100, 1):g}%"


def _has_uncounted_fields(run: Run) -> bool:
    return bool(run.items) and not run.counted_items


def _is_whole(run: Run) -> bool:
    """Only then does its number of items say something about the site."""
    return run.outcome == "done" and not is_trial(run.release or "")


def _share(name: str, passed: bool, expected: float, got: float | None, *urls: str) -> Check:
    """Rounded, unless a miss would then look like a pass."""
    if got is not None and (passed or round(got, 4) != expected):
        got = round(got, 4)
    return Check(name, passed, expected, got, list(urls))
