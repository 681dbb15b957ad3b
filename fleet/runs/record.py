"""A run's record: what it keeps of its crawl, and forgetting it when it is old."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from redis import ResponseError

from fleet.changes.history import History, forget_abandoned, forget_records
from fleet.context import LOCK_WAIT_SECONDS, Context, this_process
from fleet.crawls.crawl import SEEDS_ATTEMPT, Crawl
from fleet.crawls.dates import note_success
from fleet.crawls.view import CrawlView, view_of_run
from fleet.errors import FleetError, LockedError
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.workers import feed_files
from fleet.names import is_trial, series_name
from fleet.outputs.formats import destination_of
from fleet.results import Finding
from fleet.runs.broken import is_output_overdue, why_broken
from fleet.runs.pages import (
    has_every_page,
    in_use,
    pages_of,
    prune_pages,
    runs_to_keep,
    sampled_urls,
)
from fleet.runs.verdict import checked_fields, checks_of_replayed_trial, judged, remembering
from fleet.store import Store
from fleet.store.crawl.failures import RETRIED
from fleet.store.lock import Lock
from fleet.store.project.replay import FILLED_NOW, FILLED_THEN, NOT_KEPT
from fleet.store.project.runs import Run
from fleet.store.project.series import Baseline, GoodRuns
from fleet.store.project.spiders import KEEP_ITEMS
from fleet.store.project.trust import SAVED_BYTES, UNCHANGED

# Scrapy's stats that say how far a figure went, which no sum of workers does.
_PEAKS = ("max", "elapsed_time_seconds", "finish_time", "memusage/startup")
_SCHEDULE, _REPLAYS = "schedule ", "-"
_WARNED_SPIDERS = 3
_MANY_RECORDS = 2000
# The seeds of any earlier run go when it is pruned.
_SEARCHED_RUNS = 100


@contextmanager
def runs_locked(fleet: Context, patience: float) -> Iterator[Lock]:
    lock = fleet.store.runs.lock(this_process())
    if holder := lock.acquire(patience):
        raise LockedError(f"{holder} is busy with the project's runs.", "Try again.")
    try:
        yield lock
    finally:
        lock.release()


def ask_to_stop(fleet: Context, runs: Sequence[Run]) -> list[Run]:
    """From then on they get no new worker, and queued ones have ended. Returns them as they are."""
    now = fleet.store.now()

    def stopping(run: Run) -> Run:
        if run.outcome == "queued":
            return replace(run, stop_asked=True, outcome="stopped", ended_at=now)
        return replace(run, stop_asked=run.is_going)

    return [fleet.store.runs.change(run, stopping) or run for run in runs]


def with_counts(run: Run, view: CrawlView) -> Run:
    counts = view.counts
    own = {
        name: None if total is None else max(0, total - run.base.get(name, 0))
        for name, total in totals(view).items()
    }
    return replace(
        run,
        pages=own["pages"],
        items=own["items"],
        failed=own["failed"],
        retried=own["retried"] or 0,
        remaining=counts.remaining,
        unchanged_pages=counts.counters.get(UNCHANGED, 0),
        saved_bytes=counts.counters.get(SAVED_BYTES, 0),
    )


def totals(view: CrawlView) -> dict[str, int | None]:
    failed = view.counts.failed + view.counts.by_workers.failed
    retried = view.counts.counters.get(RETRIED, 0)
    return {"pages": view.pages, "items": view.items_total, "failed": failed, "retried": retried}


def with_details(run: Run, view: CrawlView) -> Run:
    coverage = view.crawl.records.coverage.whole()
    baseline = run.previous or _baseline_for(view.crawl.fleet.store, run)
    return replace(
        run,
        previous=baseline if baseline and baseline.id != run.id else None,
        fields=coverage.shares,
        counted_items=coverage.items,
        repeated=view.counts.repeated,
        stats=summed_stats(view.crawl.records.stats.by_job().values()),
    )


def _baseline_for(store: Store, run: Run) -> Baseline | None:
    if not run.replay:
        return store.series.baseline(like(run))
    return next((each for each in _good_runs_for(store, run).latest if not each.page_limit), None)


def _good_runs_for(store: Store, run: Run) -> GoodRuns:
    """A replay is not compared with the runs that came after the one that it replays."""
    good = store.series.good_runs(like(run))
    return good.until(run.as_of) if run.replay else good


def with_details_so_far(snapshot: Snapshot, run: Run) -> Run:
    """A run that has ended has them on record."""
    return with_details(run, view_of_run(snapshot, run)) if run.outcome == "running" else run


def with_verdict(run: Run, view: CrawlView) -> Run:
    """What is kept of a run that has ended. It must have its outcome and its counts."""
    redact, run = view.inventory.redact, with_details(run, view)

    pages = pages_of(view.crawl.fleet, run)
    kept, unkept = pages.count()

    def lacking(name: str) -> list[str]:
        """Those that were kept come first, as they can be looked at."""
        urls = [*sampled_urls(pages, name), *view.crawl.records.coverage.lacking(name)]
        return list(dict.fromkeys(map(redact, urls)))

    run = replace(run, kept_pages=kept, unkept_pages=unkept)
    if run.replay:
        run = replace(run, unreplayed=view.crawl.records.failures.count_of(NOT_KEPT))
    run = replace(run, checks=[], built_in=[], failed_pages=_failed_pages(run, view))
    if run.ended_well and run.has_fetched:
        store = view.crawl.fleet.store
        good, since = _good_runs_for(store, run), _empty_since(store, run)
        run = judged(run, view.config.expect, good, lacking, since)
        if run.replay and is_trial(run.release or ""):
            run = _judged_by_its_pages(run, view, store.runs.find(run.replay.run) or run)
    failures = view.crawl.records.failures.commonest_reasons(1) if run.failed else []
    jobs = [slot.record for slot in view.slots if slot.record and slot.host in run.placement]
    return replace(
        run,
        feeds=list(dict.fromkeys(f"{feed.host}: {feed.uri}" for feed in feed_files(jobs))),
        files_in=[],
        files_left=view.crawl.records.files.left(),
        may_lack_rows=view.may_lack_rows if run.ended_well else [],
        commonest_failure=next((redact(reason) for reason, _ in failures), None),
        has_item_list=run.kind == "run" and view.keys.items is not None,
    )


def keep_pages_for(crawl: Crawl, run: Run, *, is_new: bool) -> None:
    """Before its workers have any work."""
    checked = checked_fields(crawl.config.expect, crawl.fleet.store.series.good_runs(like(run)))
    crawl.records.kept.keep_for(run.id, checked, is_new=is_new)


def _judged_by_its_pages(trial: Run, view: CrawlView, source: Run) -> Run:
    """The same pages tell more than the shares of whole runs, which had their pipelines on. But
    they tell nothing of a field that `source` had lost too, or of links no longer found."""
    reasons = view.crawl.records.failures.commonest_reasons(trial.failed) if trial.failed else []
    raised = sum(count for reason, count in reasons if " raised " in reason)
    then, now = map(view.counts.counters_of, (FILLED_THEN, FILLED_NOW))
    is_whole = trial.outcome == "done" and not (trial.replay and trial.replay.only)
    if is_whole and source.items and not (trial.items or then):
        then = {name: round(n * source.items) for name, n in (source.fields | {"": 1}).items()}
    replaced = {name for name in trial.built_in if name.startswith("filled")} - source.missed
    checks = [check for check in trial.checks if check.name not in replaced]
    return replace(trial, checks=checks + checks_of_replayed_trial(raised, then, now))


def like(run: Run) -> str:
    """Equal for runs that are compared with each other."""
    return series_name(run.spider, run.args_as_written)


def history_of(fleet: Context, run: Run) -> History:
    return History(fleet, run.spider, like(run))


def schedule_command(name: str) -> str:
    """The `command` of the runs that a schedule makes."""
    return _SCHEDULE + name


def schedule_of(run: Run) -> str | None:
    return run.command.removeprefix(_SCHEDULE) if run.command.startswith(_SCHEDULE) else None


class Series:
    """The kept runs by spider and arguments, from an index, as their records are slow to read.

    Pruning adds to the index, so only the records of newer runs are read. What they tell is put in
    `unnoted`, which a reader can keep for its next look. `commands` has each run's, by id.
    """

    def __init__(
        self, store: Store, spider: str | None = None, unnoted: Mapping[str, str] | None = None
    ) -> None:
        self._runs, self._now, notes = store.runs, store.now(), store.runs.series(spider)
        self.unnoted = {i: note for i, note in (unnoted or {}).items() if notes.get(i) == ""}
        unknown = [run_id for run_id, note in (notes | self.unnoted).items() if not note]
        self._read: dict[str, Run] = {}
        for first in reversed(range(0, len(unknown), _MANY_RECORDS)):  # The latest stay in memory.
            self._read = self._runs.get(unknown[first : first + _MANY_RECORDS])
            self.unnoted |= {
                run.id: f"{_series_of(run)} {run.command}" for run in self._read.values()
            }
        self._ids: dict[str, list[str]] = defaultdict(list)
        self.commands: dict[str, str] = {}
        for run_id, note in (notes | self.unnoted).items():
            if note:
                alike, _, self.commands[run_id] = note.partition(" ")
                self._ids[alike].append(run_id)

    def latest(self, command: str | None = None) -> list[Run]:
        """Of each series, or of those that `command` has had a run in. The latest first.

        A run that was stopped has repaired nothing, so it gives way to a broken one before it.
        A replay counts only in place of the run that it has repaired.
        """
        crawled = (ids for series, ids in self._ids.items() if series != _REPLAYS)
        ids = [i[0] for i in crawled if command in (None, *map(self.commands.get, i))]
        self._read |= self._runs.get(run_id for run_id in ids if run_id not in self._read)

        def standing(run: Run) -> Run:
            before = self.last_result(run) if run.outcome == "stopped" else None
            run = before if before and why_broken(before, self._now) else run
            return (run.repaired_by and self._runs.find(run.repaired_by)) or run

        return [standing(self._read[run_id]) for run_id in ids if run_id in self._read]

    def last_result(self, run: Run) -> Run | None:
        """The latest run like this one that came to an end by itself."""
        for run_id in self._ids.get(like(run), ()):
            found = self._read.get(run_id) or self._runs.find(run_id)
            if found and (found.ended_well or found.outcome == "failed"):
                return found
        return None

    def alike(self, run: Run) -> list[Run]:
        """The latest first."""
        return list(self._runs.get(self._ids.get(like(run), ())).values())

    def save_index(self) -> None:
        if self.unnoted:
            with suppress(ResponseError):  # A full or read-only Redis only makes this slower.
                self._runs.note_series(self.unnoted)


def _series_of(run: Run) -> str:
    return _REPLAYS if run.replay else like(run)


def _empty_since(store: Store, run: Run) -> float | None:
    """New arguments go by their spider, or one that gets new ones each night would never miss."""
    return store.series.empty_since(like(run)) or store.series.empty_since(run.spider)


def note_as_baseline(store: Store, run: Run) -> None:
    if not (run.is_good and run.has_fetched) or _is_partial_replay(run):
        return
    alike = like(run)
    store.series.save_good_runs(alike, remembering(store.series.good_runs(alike), run))
    last = store.series.baseline(alike) if run.replay else None
    if run.outcome == "done" and not (last and last.at > run.as_of):
        store.series.save_baseline(alike, Baseline(run.id, run.items, run.fields, at=run.as_of))
    first = _empty_since(store, run) or run.started_at or run.created_at
    found_at = (run.as_of if run.replay else run.ended_at or 0) if run.items else 0
    for series in (alike, run.spider):
        store.series.save_empty_since(
            series, max(store.series.empty_since(series) or first, found_at)
        )


def _is_partial_replay(run: Run) -> bool:
    """Its own --max-pages ended it, so it has not seen all that the replayed run did."""
    return bool(run.replay and run.max_pages and run.outcome == "page limit")


def _note_repair(store: Store, run: Run, replayed: str) -> None:
    """`retry` may have opened the replay again since it passed."""
    has_passed = run.is_good and run.has_fetched and run.is_whole and not _is_partial_replay(run)
    if has_passed:
        store.runs.update(replayed, lambda old: replace(old, repaired_by=run.id))
    else:
        store.runs.update(
            replayed,
            lambda old: replace(old, repaired_by=None) if old.repaired_by == run.id else old,
        )


def wrap_up(fleet: Context, run: Run) -> None:
    """Once it has ended, and again when its output is written or it is accepted."""
    note_success(fleet.store, run)
    if run.replay:
        _note_repair(fleet.store, run, run.replay.run)
    if not run.is_going and (keep := runs_to_keep(fleet, run)):
        prune_pages(fleet, Series(fleet.store, run.spider).alike(run), keep)
    if run.is_going or run.kind == "start":
        return
    spent = [] if _may_be_repeated(run) and not run.replay else [run]
    # Only a series' latest run is repeated, but any that has its pages may be replayed.
    if run.seeded_from and run.outcome != "stopped" and not run.replay:
        ids = fleet.store.runs.ids(run.spider, _SEARCHED_RUNS, until=run.created_at)
        earlier = fleet.store.runs.get(each for each in ids if each != run.id).values()
        spent += (r for r in earlier if like(r) == like(run) and has_seeds(fleet.store, r))
    for each in spent:
        if not (each.is_going or (each.seeded_from and has_every_page(fleet, each))):
            Crawl.of_run(fleet, replace(each, placement={}), SEEDS_ATTEMPT).delete()


def _may_be_repeated(run: Run) -> bool:
    return run.outcome == "failed" or run.is_rejected or not run.is_whole


def has_seeds(store: Store, run: Run) -> bool:
    return bool(run.seeded_from) and store.runs.has_seeds(run.crawl_of(SEEDS_ATTEMPT))


def summed_stats(by_worker: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    values: dict[str, list[Any]] = defaultdict(list)
    for stats in by_worker:
        for name, value in stats.items():
            if value is not None:
                values[name].append(value)
    return {name: _combined(name, values[name]) for name in sorted(values)}


def _failed_pages(run: Run, view: CrawlView) -> int | None:
    failed = run.failed or 0
    if view.mode.has_runtime:
        beyond = run.unreplayed if run.replay and run.replay.was_cut else 0
        return failed and max(0, failed - view.crawl.records.failures.count_files() - beyond)
    # Such workers count only the pages that raised, which can show a bad run but never a good one.
    return failed if failed * 2 > (run.pages or 0) else None


def _combined(name: str, values: list[Any]) -> Any:
    are_numbers = all(type(value) in (int, float) for value in values)
    if name.endswith(_PEAKS):
        return max(values, key=None if are_numbers else str)
    if are_numbers:
        return sum(values)
    if name == "start_time":
        return min(values, key=str)
    distinct = [value for number, value in enumerate(values) if value not in values[:number]]
    return distinct[0] if len(distinct) == 1 else distinct


def prune(fleet: Context, spiders: Iterable[str]) -> Iterator[Finding]:
    """Yields warnings of the spiders that keep more runs than they should."""
    runs, series, now = fleet.store.runs, Series(fleet.store), fleet.store.now()
    series.save_index()
    forget_abandoned(fleet)
    # Running the same command again reports on all of its runs.
    owed = (run for run in runs.open() if not is_output_overdue(run, now))
    unfinished, unexported = {(run.command, run.batch) for run in owed}, {}
    used = in_use(fleet.store)
    for spider in dict.fromkeys(spiders):
        keep = fleet.inventory.spider(spider).keep_runs or fleet.inventory.project.keep_runs
        if not (old := runs.get(runs.ids(spider)[keep:]).values()):
            continue
        # So does `status` on those of the last command, however many it made.
        last = {(run.command, run.batch) for run in runs.latest(spider, 1) if run.siblings}
        over = [run for run in old if (run.command, run.batch) not in unfinished | last]
        over = [run for run in over if run.id not in used]
        kept = [run for run in over if _has_unexported(fleet, run)]
        # What is broken stays listed until it is repaired, and so does the run that repairs it.
        results = ((r, series.last_result(r)) for r in old if why_broken(r, now))
        needed = {end.id for r, end in results if end and (end == r or r in kept or r not in over)}
        for run in over:
            if run not in kept and run.id not in needed and _release(fleet, run):
                forget_run(fleet, run)
        if kept:
            unexported[spider] = kept
    if len(unexported) > _WARNED_SPIDERS:
        every = [run for kept in unexported.values() for run in kept]
        unexported = {f"{len(unexported):,} spiders": every}
    for whose, kept in unexported.items():
        oldest = min(kept, key=lambda run: run.created_at)
        yield Finding(
            "warning",
            "unexported-runs",
            f"spider {oldest.spider}",
            f"{len(kept):,} old run(s) of {whose} are kept beyond keep_runs, as nobody has "
            "exported their items.",
            f"Export the oldest with `fleet items --run {oldest.id} -o FILE`, or discard "
            f"them with `fleet reset --run {oldest.id}`.",
        )


def _release(fleet: Context, run: Run) -> bool:
    """Remove what an unwritten output has staged. False if that must wait."""
    try:
        for each in run.by_output:
            if each.owes_output and (to := destination_of(each, fleet.inventory)) and to.is_here:
                to.release()
    except FleetError:
        return False
    return True


def _has_unexported(fleet: Context, run: Run) -> bool:
    """Those of an output that was never written may be in its hidden file."""
    if run.owes_items and run.items != 0 and not run.is_exported:
        return True
    if run.changes and run.owes_changes and run.changes.edition:  # Some may have been written.
        return True
    return run.kind == "run" and unexported_items(Crawl.of_run(fleet, run), run) > 0


def unexported_items(crawl: Crawl, run: Run) -> int:
    records = crawl.records
    listed = records.item_list(crawl.keys.items).count() if crawl.keys.items else 0
    was_asked_for = KEEP_ITEMS in run.settings or crawl.config.keep_items
    is_delivered = (crawl.info and crawl.info.delivers_items) or (
        run.changes and run.changes.counts
    )
    is_only_a_copy = is_delivered and not was_asked_for
    is_elsewhere = run.is_exported or is_only_a_copy
    return records.refused_items().count() + (0 if is_elsewhere else listed)


def forget_run(fleet: Context, run: Run) -> None:
    """Its record goes last, so that an interruption leaves no key that nothing names."""
    if run.owes_changes and (history := history_of(fleet, run)).pending_of(run.id):
        with history.locked(LOCK_WAIT_SECONDS):
            history.withdraw(run.id)
    if run.changes:
        forget_records(fleet, run.id)
    for attempt in range(max(1, run.attempts) + 1) if run.kind == "run" else ():
        Crawl.of_run(fleet, run, attempt).delete()
    if run.kind == "start":
        pages_of(fleet, run).delete()
    fleet.store.runs.forget(run)
