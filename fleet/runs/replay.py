"""Choosing the runs whose pages are to be replayed, and what a replay takes over from each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.errors import UsageError
from fleet.outputs.formats import destination_of
from fleet.placeholders import Times
from fleet.results import values_of
from fleet.runs.lookup import LAST, find_run
from fleet.runs.output import with_changes, with_output, without_password
from fleet.runs.pages import has_every_page, pages_of
from fleet.runs.record import has_seeds
from fleet.runs.report import label
from fleet.store.crawl.kept import KEEP_PAGES
from fleet.store.project.replay import REPLAY, TRIPWIRE, Replay
from fleet.store.project.runs import Changes, Output, Run
from fleet.store.project.spiders import KEEP_ITEMS, OUTPUT, Arguments
from fleet.store.trail import TRACKING

_KEEP_THEM = "Run it with --keep-pages, or set keep_pages = true in the inventory."
_NAMED = 5


@dataclass(frozen=True)
class ReplayOptions:
    """`run` is an id, or "last"."""

    run: str
    fetch_missing: bool = False
    pipelines: bool = False

    @classmethod
    def of(
        cls, run: str | None, *, fetch_missing: bool, pipelines: bool, is_trial: bool = False
    ) -> Self | None:
        if run is not None:
            return cls(run.strip(), fetch_missing, pipelines)
        if fetch_missing or (pipelines and not is_trial):
            flag = "--fetch-missing" if fetch_missing else "--pipelines"
            raise UsageError(f"{flag} is only for a replay.", "Add --replay last, or leave it out.")
        return None

    @property
    def is_last(self) -> bool:
        return self.run.lower() == LAST


def ended_runs(fleet: Context, spider: str) -> Iterator[Run]:
    """The latest first, without replays. The first few are usually enough."""
    ids = fleet.store.runs.ids(spider)
    for some in (ids[:_NAMED], ids[_NAMED:]):
        runs = fleet.store.runs.get(some).values()
        yield from (run for run in runs if not (run.is_going or run.replay))


def last_kept(fleet: Context, spider: str) -> list[Run]:
    """Its latest run that kept every page, after any others of its that the same command made."""
    for run in ended_runs(fleet, spider):
        if has_every_page(fleet, run):
            batch = (
                fleet.store.runs.of_batch(run.command, run.batch, spider) if run.siblings else []
            )
            return [r for r in batch if not r.is_going and has_every_page(fleet, r)] or [run]
    return []


def named_source(fleet: Context, spider: str | None, typed: str) -> Run:
    """A replay stands for the run that it replayed, unless it kept pages of its own."""
    run = find_run(fleet, spider, typed)
    if run.replay and not has_every_page(fleet, run):
        run = find_run(fleet, spider, run.replay.run)
    if run.is_going:
        raise UsageError(f"Run {run.id} is still going.", f"First run `fleet wait --run {run.id}`.")
    return run


def sources_for(fleet: Context, spiders: Sequence[str], options: ReplayOptions) -> list[Run]:
    """Of several spiders, those that have no pages are left out. The listener is told."""
    if not options.is_last:
        run = named_source(fleet, spiders[0] if len(spiders) == 1 else None, options.run)
        if spiders and run.spider not in spiders:
            raise UsageError(f"Run {run.id} is of the spider {run.spider}.", "Name that, or none.")
        if not has_every_page(fleet, run):
            raise UsageError(
                f"Run {run.id} did not keep its pages, or they were pruned.", _KEEP_THEM
            )
        return _fit(fleet, [run], options)
    found = {spider: last_kept(fleet, spider) for spider in spiders}
    if not (sources := [run for runs in found.values() for run in runs]):
        whose = spiders[0] if len(spiders) == 1 else "these spiders"
        raise UsageError(f"No run of {whose} has kept its pages.", _KEEP_THEM)
    if without := [spider for spider, runs in found.items() if not runs]:
        more = f" and {len(without) - _NAMED:,} more" * (len(without) > _NAMED)
        fleet.listener.warn(f"Left out, with no kept pages: {', '.join(without[:_NAMED])}{more}.")
    for spider, runs in found.items():
        if runs and (latest := next(ended_runs(fleet, spider))) not in runs:
            fleet.listener.warn(
                f"The latest run of {spider}, {latest.id}, did not keep its pages, so this replays "
                f"the earlier run {runs[-1].id}."
            )
    return _fit(fleet, sources, options)


def _fit(fleet: Context, sources: Sequence[Run], options: ReplayOptions) -> list[Run]:
    """One that can't be replayed holds up no other."""
    fit, errors = [], []
    for run in sources:
        (kept, lost), name = pages_of(fleet, run).count(), f"Run {run.id} of {label(run)}"
        name = fleet.inventory.redact(name)
        if not kept:
            cause = f"{name} has none of its pages left, as storage was full or down."
            errors.append(UsageError(cause, "Raise max_size under [storage], and crawl again."))
        else:
            fit.append(run)
            if lost:
                fate = "are fetched" if options.fetch_missing else "fail as not kept"
                fleet.listener.warn(
                    f"{name} lacks {lost:,} of its {kept + lost:,} pages, which were evicted or "
                    f"could not be stored. They {fate}."
                )
    if not fit:
        raise errors[0]
    for error in errors:
        fleet.listener.warn(f"{error.cause} It is left out.")
    return fit


def _lacks_seeds(fleet: Context, run: Run) -> bool:
    """A lasting crawl takes its seeds out of their key."""
    if run.kind == "start":
        info = Crawl.of_run(fleet, run).info
        return bool(info and info.keys.start)
    return bool(run.seeded_from) and not has_seeds(fleet.store, run)


def replaying(
    fleet: Context, run: Run, source: Run, options: ReplayOptions, only: Sequence[str] = ()
) -> Run:
    """`run` with the arguments of `source`, and with its settings beneath its own."""
    is_at_limit = (source.close_reason or "").startswith("closespider_")
    was_cut = is_at_limit or source.outcome == "page limit"
    limit = source.max_pages or source.pages if source.outcome == "page limit" else None
    replay = Replay(
        source.id,
        source.crawl,
        source.as_of,
        was_cut=was_cut and not options.fetch_missing,
        page_limit=None if options.fetch_missing else limit,
        fetches_missing=options.fetch_missing,
        has_pipelines=options.pipelines,
        is_raw=not options.pipelines and bool(_altered_by(fleet, source)),
        lacks_seeds=_lacks_seeds(fleet, source),
        only=list(only),
        seen_at=source.seen_at,
    )
    settings = {
        **_settings_of(fleet, source),
        KEEP_PAGES: "0",
        **run.settings,
        REPLAY: replay.dump(),
    }
    return replace(
        replace(run, **values_of(Arguments, source)),
        inherited_args=source.inherited_args,
        settings=settings | dict([TRIPWIRE]),
        seeded_from=source.seeded_from,
        is_resumed=source.is_resumed,
        own_exclusions=source.own_exclusions,
    )


def _altered_by(fleet: Context, run: Run) -> list[str]:
    """The pipelines that may have changed or dropped its items."""
    info = Crawl.of_run(fleet, run).info
    has_dropped = bool(run.stats.get("item_dropped_count"))
    return (info.may_alter_items if info else []) or ["a pipeline"] * has_dropped


def with_replayed_output(
    fleet: Context,
    run: Run,
    source: Run,
    typed: Output | None,
    changes: Changes | None,
    folder: Path,
) -> Run:
    """It is named for the day whose data it has, in that run's own zone."""
    zone = datetime.fromisoformat(source.dated_at).tzinfo if source.dated_at else None
    times = Times(source.as_of, zone)
    run = with_changes(fleet, with_output(fleet, run, typed, times, folder), changes, times, folder)
    if typed:
        _refuse_to_spoil_output(fleet, without_password(run), source, typed)
    if changes and run.replay and run.replay.is_raw:
        raise UsageError(
            f"Run {source.id} passed its items through {', '.join(_altered_by(fleet, source))}. "
            "A replay has pipelines off, so its changes would undo their work.",
            "Add --pipelines.",
        )
    return run


def _refuse_to_spoil_output(fleet: Context, run: Run, source: Run, typed: Output) -> None:
    """A replay must not mix other rows with good ones, add any twice, or take some away."""
    to, replay, old = destination_of(run, None), run.replay, source.output
    assert to and replay
    new, name = to.output, f"Run {source.id}"
    old = old if old and (old.to, old.table) == (new.to, new.table) else None
    if replay.is_raw and (old or "://" in new.to or Path(new.to).exists()):
        raise UsageError(
            f"{name} passed its items through {', '.join(_altered_by(fleet, source))}, which may "
            f"change or drop them. A replay has pipelines off, so {new.to} would get other rows.",
            "Add --pipelines. For the items as the spider yields them, write to a new file.",
        )
    if old is None:
        return
    has_its_rows = source.items and (old.written == old.to if to.is_staged else old.written)
    if new.append or not to.is_staged:
        if has_its_rows and not (new.key or typed.append):
            raise UsageError(
                f"{name} has added rows to {new.to} without --key, and this would add them again.",
                "Delete those rows if that matters, and add --append.",
            )
    elif old.append and not typed.overwrite:
        raise UsageError(
            f"{name} was to add to {new.to}, and this would replace all that is there.",
            "Add --append, or else --overwrite.",
        )
    elif has_its_rows and not replay.fetches_missing and pages_of(fleet, source).count()[1]:
        raise UsageError(
            f"{name} lacks some of its pages, so this would replace {new.to} with fewer rows.",
            "Add --fetch-missing, or write to a new file.",
        )


def _settings_of(fleet: Context, source: Run) -> Mapping[str, str]:
    """Without those that its output gave it. Only a lasting crawl's latest are on record."""
    asked = Crawl.of_run(fleet, source).latest_desired() if source.kind == "start" else source
    left_out = (TRACKING, KEEP_ITEMS, OUTPUT) if source.output else (TRACKING,)
    return {name: value for name, value in asked.settings.items() if name not in left_out}
