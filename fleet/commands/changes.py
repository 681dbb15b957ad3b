"""`items --changes`: a copy of the changes that a run has published, or could not write."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fleet.arguments import File, ItemArguments
from fleet.changes.history import published_records
from fleet.changes.lines import LostLinesError
from fleet.commands.items import ItemOutput, read_items
from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context, this_process
from fleet.crawls.crawl import Crawl
from fleet.errors import FleetError, LockedError, UsageError
from fleet.outputs.exporter import Export, Exported
from fleet.outputs.formats import destination_for
from fleet.runs import changes
from fleet.runs.lookup import LAST, find_run, required
from fleet.runs.output import destinations_of
from fleet.runs.record import history_of
from fleet.storage import StorageError
from fleet.store.project.runs import Run

_FOR_ITEMS = ("fields", "key", "limit", "latest", "drain", "follow", "refused")


def read_changes(
    fleet: Context,
    spider: str | None,
    to: ItemOutput,
    output: ItemOutput | None,
    files: File | None,
    given: ItemArguments,
) -> Exported:
    """With an `output` or `files` too, the result is theirs."""
    run = find_run(fleet, spider if given["run"] else required(spider), given["run"] or LAST)
    has_items = output is not None or files is not None
    if not has_items and (flag := next(filter(given.get, _FOR_ITEMS), None)):
        raise UsageError(f"--{flag} is for items, and not for --changes.", "Leave it out.")
    place = to if callable(to) else os.fspath(to)
    export = Export(run.spider, place, overwrite=given["overwrite"], append=given["append"])
    if isinstance(place, str) and destination_for(place, fleet.inventory).is_shared:
        table = given["table"] if not has_items else None
        export = replace(export, table=table or f"{given['table'] or run.spider}_changes")
    elif not has_items:
        export = replace(export, table=given["table"])  # Which the export refuses.
    try:
        result = (_take_over if run.owes_changes else _copy)(fleet, run, export)
    except LostLinesError:
        raise FleetError(f"Storage no longer has the changes of run {run.id}.") from None
    except StorageError as error:
        raise FleetError(str(error)) from None
    if not has_items:
        return result
    fleet.listener.tell(f"Exported {result.items:,} change(s) to {result.destination}.")
    of_items = read_items(fleet, spider, output, files, given | {"run": run.id})
    assert isinstance(of_items, Exported)
    return of_items


def _copy(fleet: Context, run: Run, export: Export) -> Exported:
    if not (run.changes and run.changes.counts):
        raise UsageError(
            f"Run {run.id} has published no changes.",
            f"See `fleet runs --run {run.id}`."
            if run.changes
            else "Give --changes to `fleet run`.",
        )
    crawl, count = Crawl.of_run(fleet, run), run.changes.counts.records
    records = changes.Records(crawl, "", published_records(fleet, run.id), count)
    return changes.exporter_of(crawl, export, records).export()


def _take_over(fleet: Context, run: Run, export: Export) -> Exported:
    """The copy stands for the output that could not be written, so that later runs can go on."""
    fleet.require_own_project()
    lock = fleet.store.runs.lock_of(run.id, this_process())
    if holder := not run.is_going and lock.acquire(SHORT_LOCK_WAIT_SECONDS):
        raise LockedError(f"{holder} is writing the output of run {run.id}.", "Try again.")
    try:
        run, history = find_run(fleet, None, run.id), history_of(fleet, run)
        if not (run.changes and run.owes_changes):
            return _copy(fleet, run, export)
        if not (edition := history.pending_of(run.id)):
            raise UsageError(
                f"Run {run.id} has not been compared yet.",
                f"Run `fleet wait --run {run.id}` where it was begun. Otherwise the next run's "
                "changes will have its own.",
            )
        crawl, lines = Crawl.of_run(fleet, run), history.lines(edition.id, "records")
        records = changes.Records(crawl, edition.id, lines, edition.records)
        result = changes.exporter_of(crawl, export, records).export()
        to = destinations_of(fleet, run)[-1]
        own = (
            run.changes if run.changes.step != "open" else changes.with_counts(run.changes, edition)
        )
        own = replace(own, step=to.sealed_step, written=None, refused=result.refused)
        fleet.store.runs.update_output(to.run_id, lambda _: own)
        changes.publish_edition(fleet, run)
        with suppress(FleetError):
            to.release()
        changes.close(fleet, replace(run, changes=own))
        fleet.store.runs.update_output(to.run_id, partial(replace, written=result.destination))
        return result
    finally:
        lock.release()
