"""Fixing the dates in a crawl's arguments, and keeping track of each series' last success."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from fleet.context import Context
from fleet.inventory.settings import stays_out_of_redis
from fleet.names import series_name
from fleet.placeholders import Times, date_of, dates_in
from fleet.store import Store
from fleet.store.project.runs import Run
from fleet.store.project.spiders import LAST_SUCCESS, Arguments, with_dates

A = TypeVar("A", bound=Arguments)


def dated(fleet: Context, spider: str, asked: A, times: Times) -> A:
    """With the dates of its own arguments and of the inventory's. Those that it has, it keeps."""
    written = asked.args_as_written
    texts = {**fleet.inventory.spider(spider).args, **written}.values()
    asked = with_dates_of(fleet, spider, asked, texts, times)
    if not asked.dates:
        return asked
    args = {name: with_dates(value, asked.dates) for name, value in written.items()}
    return replace(asked, args=args, written_args=written)


def dated_run(fleet: Context, run: Run, times: Times) -> Run:
    """Its `args` show the inventory's dated ones too, as the inventory can't tell their values."""
    run, written = dated(fleet, run.spider, run, times), fleet.inventory.spider(run.spider).args
    inherited = {
        name: with_dates(value, run.dates)
        for name, value in written.items()
        if not stays_out_of_redis(name, value)
    }
    shown = {name: value for name, value in inherited.items() if dates_in([written[name]])}
    return replace(run, args=shown | run.args, inherited_args=inherited)


def with_dates_of(fleet: Context, spider: str, asked: A, texts: Iterable[str], times: Times) -> A:
    """With a value for each placeholder in the texts, as of when it got its first."""
    if not (missing := [each for each in dates_in(texts) if each not in asked.dates]):
        return asked
    if asked.dated_at:
        then = datetime.fromisoformat(asked.dated_at)
        times = Times(then.timestamp(), then.tzinfo)
    if any(each.startswith(LAST_SUCCESS) for each in missing):
        seeded_from = asked.seeded_from if isinstance(asked, Run) else ""
        series = series_name(spider, asked.args_as_written)
        last, first = _progress(fleet.store, series, seeded_from)
        times = replace(times, last_success=last, first_run=first)
    now = datetime.fromtimestamp(times.now).astimezone(times.zone).isoformat()
    dates = asked.dates | {each: date_of(each, times) for each in missing}
    return replace(asked, dates=dates, dated_at=asked.dated_at or now)


def note_made(store: Store, run: Run) -> None:
    """Until a like run succeeds, later ones must reach back as far as this one does."""
    if run.last_successes:
        series = series_name(run.spider, run.args_as_written)
        if last := _progress(store, series, run.seeded_from)[0]:
            store.series.note_success(series + run.seeded_from, last)
        else:
            store.series.note_first_run(series + run.seeded_from, _as_of(run))


def note_success(store: Store, run: Run) -> None:
    if _has_everything(run):
        series = series_name(run.spider, run.args_as_written)
        store.series.note_success(series + run.seeded_from, _as_of(run))


def _progress(store: Store, series: str, seeded_from: str) -> tuple[float | None, float | None]:
    """Its last success and its first run. Runs of other start URLs say nothing of these ones."""
    last, first = store.series.progress(series + seeded_from)
    if last is None:  # An earlier fleet noted only which runs were good.
        good = store.runs.get(each.id for each in store.series.good_runs(series).latest).values()
        whole = (run for run in good if run.seeded_from == seeded_from and _has_everything(run))
        last = max(map(_as_of, whole), default=None)
    return last, first


def _has_everything(run: Run) -> bool:
    """A spider's own CloseSpider is left to the checks, as many raise it at old pages."""
    is_cut_short = run.outcome != "done" or (run.close_reason or "").startswith("closespider_")
    return run.is_good and run.has_fetched and run.is_whole and not (is_cut_short or run.unreplayed)


def _as_of(run: Run) -> float:
    """Not when it got a slot, or was repeated: its dates may end before that."""
    return datetime.fromisoformat(run.dated_at).timestamp() if run.dated_at else run.as_of
