"""Writing each run's items to its output, and its files beside that: as they come, and only the
items of its last attempt. Then its changes, by the same steps."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Event

from redis import RedisError

from fleet.context import Context, this_process
from fleet.crawls.crawl import Crawl
from fleet.errors import FleetError, LockedError
from fleet.fanout import Pool, in_background
from fleet.listener import Agreeing, OnlyWarnings, Reminders
from fleet.outputs.destination import Destination
from fleet.outputs.exporter import Export, Exporter
from fleet.outputs.formats import destination_at, destination_of
from fleet.outputs.sources import WentBackError
from fleet.runs import changes
from fleet.runs.files import Collector, collector_for
from fleet.runs.losses import give_up_attempt
from fleet.runs.output import (
    destinations_of,
    export_of,
    is_superseded,
    is_within_reach,
    next_output,
)
from fleet.runs.record import wrap_up
from fleet.storage import StorageError
from fleet.store.client.connection import is_outage
from fleet.store.crawl.items import ItemList
from fleet.store.project.changes import Edition
from fleet.store.project.runs import Changes, Run

# Each batch costs a file several syncs, so a slow run's items are left to gather.
_GATHER_SECONDS = 0.5
_FULL_BATCH = 1000
_RETRY_SECONDS = 5
# Enough to finish a batch and release the locks, so that the next command need not wait for them.
_CLOSING_SECONDS = 3
# For runs that have ended. One that is running has its own, and the hosts' slots bound those.
_THREADS = 4


class OutputWriter:
    """Each step goes by the run's record, so another process can take over after any of them.

    `urls` are those with a password that Redis must not have, by the ids of `Run.by_output`.
    """

    def __init__(self, fleet: Context, run: Run, urls: Mapping[str, str], closing: Event) -> None:
        self._fleet, self._runs = fleet, fleet.store.runs
        self._quiet = replace(fleet, listener=Agreeing(OnlyWarnings(fleet.listener)))
        self._id, self._urls, self._closing = run.id, urls, closing
        self._lock = self._runs.lock_of(run.id, this_process())
        self._files: Collector | None = None

    def write(self) -> None:
        """Returns when the output is closed, the run waits for a retry, or another writes it."""
        if self._lock.acquire():
            return
        try:
            while (run := self._runs.find(self._id)) and _is_ready(run, self._urls):
                owed, crawl = next_output(run), Crawl.of_run(self._fleet, run)
                to = destination_of(owed, self._fleet.inventory, self._urls.get(owed.id))
                if self._closing.is_set() or not (to and self._lock.renew()):
                    return
                try:
                    if isinstance(to.output, Changes):
                        self._take_step_for_changes(run, crawl, to, to.output)
                    else:
                        self._take_next_step(run, crawl, to)
                except WentBackError:
                    self._give_up(run, to)
        finally:
            if self._files:
                self._files.close()
            self._lock.release()

    def _take_next_step(self, run: Run, crawl: Crawl, to: Destination) -> None:
        if to.output.step == to.sealed_step:
            to.publish(run, self._runs, crawl.latest_feed(), self._fleet.listener.warn)
            to.release()
            wrap_up(self._fleet, replace(run, output=replace(to.output, step="closed")))
            self._runs.update_output(run.id, lambda output: replace(output, step="closed"))
        elif to.output.attempt != run.attempts:
            # A lost run's record may be older than its rows. So may any on a Cluster, where it can
            # go back without the attempt's own keys.
            if not (run.is_lost or (run.kind == "run" and crawl.records.measure().drained)):
                to.discard()
            self._runs.update_output(run.id, lambda output: replace(output, attempt=run.attempts))
        elif run.is_going:
            # Until there is an item, the spider's export settings may not be known.
            if _items_of(crawl).count() and not to.holds_back(run, crawl.config.expect, crawl.info):
                self._drain(run, crawl, to)
            if not (self._take_files(crawl, to) or self._is_over(run)):
                self._closing.wait(_GATHER_SECONDS)
        else:
            self._finish(run, crawl, to)

    def _take_step_for_changes(self, run: Run, crawl: Crawl, to: Destination, own: Changes) -> None:
        if own.step == to.sealed_step:
            to.publish(
                run.for_changes, self._runs, changes.feed_of(crawl), self._fleet.listener.warn
            )
            changes.publish_edition(self._fleet, run)
            to.release()
            changes.close(self._fleet, run)
        elif not run.is_good:
            self._publish_nothing(run, to)
        else:
            try:
                self._write_changes(run, to, own, changes.pending_edition(self._fleet, run))
            except LockedError:  # A like run is being compared.
                self._closing.wait(_GATHER_SECONDS)
            except changes.NotComparableError as error:
                self._publish_nothing(run, to, f"It has published no changes. {error}")

    def _write_changes(self, run: Run, to: Destination, own: Changes, edition: Edition) -> None:
        if edition.run != run.id:
            self._let_go_first(edition.run, own)
        elif own.edition != edition.id:
            own = changes.with_edition(self._fleet, run, own, edition)
            own = replace(own, fields=[] if edition.records else list(changes.COLUMNS))
            to.discard()  # It fails on a machine that would reserve a place at another service.
            (new := destination_at(own, to.run_id, inventory=self._fleet.inventory)).reserve()
            self._runs.update_output(to.run_id, lambda _: own)
            if new.is_staged and own.append != to.output.append:  # Its rows are staged elsewhere.
                to.release()
        else:
            exporter = changes.edition_exporter(self._quiet, run, edition, to)
            with to.turn:
                for _ in exporter.batches():
                    if self._closing.is_set():
                        break
            own = replace(own, refused=own.refused + exporter.result.refused)
            if not self._closing.is_set():
                sealed = to.sealed(run.for_changes, exporter.result.destination)
                own = replace(own, step=to.sealed_step, written=sealed.written, stamp=sealed.stamp)
                own = changes.with_counts(own, edition)
            self._runs.update_output(to.run_id, lambda _: own)

    def _let_go_first(self, run_id: str, own: Changes) -> None:
        """Finish the changes that this run's follow from, or wait for whoever is at them."""
        if not ((other := self._runs.find(run_id)) and other.changes):
            return
        url = self._urls.get(replace(other, id=self._id).for_changes.id)
        urls = {other.for_changes.id: url} if url and other.changes.to == own.to else {}
        if self._runs.lock_of(run_id, "").holder():
            self._closing.wait(_GATHER_SECONDS)
        elif _is_ready(other, urls):
            OutputWriter(self._fleet, other, urls, self._closing).write()
        elif (latest := self._runs.find(run_id)) and latest.owes_changes:
            raise FleetError(
                f"Its changes come after those of run {run_id}, which can't be written from here. "
                f"Run `fleet wait --run {run_id}` where that was begun, or take them with "
                f"`fleet items --run {run_id} --changes DEST`."
            )

    def _publish_nothing(self, run: Run, to: Destination, problem: str | None = None) -> None:
        """It is released last, as an open output is then out of everybody's reach."""
        changes.close(self._fleet, run, problem=problem)
        to.release()

    def _finish(self, run: Run, crawl: Crawl, to: Destination) -> None:
        sink, is_wanted = None, run.ended_well or run.items
        if run.is_lost:
            sink, run = self._take_stock(run, crawl, to)
        elif is_wanted and not to.holds_back(run, crawl.config.expect, crawl.info):
            sink = self._drain(run, crawl, to)
        files = self._collector(crawl, to)
        files_left = files.finish(self._closing.is_set) if files else run.files_left
        files_in = files.folders() if files else []
        if self._closing.is_set():
            return
        store_empty, superseded = crawl.latest_feed().store_empty, is_superseded(self._fleet, run)
        sealed = to.sealed(run, sink, store_empty=store_empty, is_superseded=superseded)
        # A drain that was cut short has not counted those that it set aside.
        set_aside = crawl.records.refused_items().count() if run.kind == "run" else 0

        def drained(latest: Run) -> Run:
            if latest.is_going or not latest.output:  # It has been reopened meanwhile.
                return latest
            refused = max(latest.output.refused, set_aside)
            output = replace(sealed, step=to.sealed_step, refused=refused)
            latest = replace(latest, files_in=files_in, files_left=files_left)
            return replace(latest, items=run.items if run.is_lost else latest.items, output=output)

        self._runs.update(run.id, drained)

    def _drain(self, run: Run, crawl: Crawl, to: Destination) -> str | None:
        """Returns the sink's name."""
        items, counts = _items_of(crawl), crawl.records.measure()
        has_ended = run.kind == "run" and not run.is_going
        if has_ended and (counts.items_total or 0) < (run.items or 0):
            raise WentBackError("Redis has lost items that the run had counted.")
        export = replace(export_of(run, to), follow=run.is_going and not to.is_shared)
        if run.kind == "start":
            # Its list may also hold items of earlier crawls, and of later ones.
            earlier = run.base.get("items", 0) - counts.drained
            if not run.is_going:
                export = self._own_share(export, run, to, earlier)
            elif earlier > 0 or to.output.is_copy:
                return None
        is_over = partial(self._is_over, run)
        exporter = Exporter(self._quiet, export, items, crawl.latest_feed, lambda _: is_over())
        # With no item left, staged rows must still be completed, and a failed run's be compared.
        if items.count() or to.is_staged or (has_ended and not run.ended_well):
            with to.turn:
                for _ in exporter.batches():
                    if export.follow:
                        self._gather(run, crawl, to, items)
                    if self._closing.is_set():
                        break
        if more := exporter.result.refused:
            self._runs.update_output(run.id, lambda old: replace(old, refused=old.refused + more))
        if has_ended and exporter.found_at.drained > (run.items or 0):
            raise WentBackError("The destination has items that the run has not counted.")
        return exporter.result.destination

    def _gather(self, run: Run, crawl: Crawl, to: Destination, items: ItemList) -> None:
        """Take files until the next batch is worth writing."""
        deadline = time.monotonic() + to.gather_seconds
        while True:
            pause = 0 if self._take_files(crawl, to) else _GATHER_SECONDS
            is_due = items.count() >= _FULL_BATCH or self._is_over(run)
            if is_due or self._closing.wait(pause) or time.monotonic() >= deadline:
                return

    def _collector(self, crawl: Crawl, to: Destination) -> Collector | None:
        """For the attempt that the run is at, if its output has a folder."""
        if to.folder and not (self._files and self._files.crawl.id == crawl.id):
            if self._files:
                self._files.close()
            self._files = collector_for(replace(crawl, fleet=self._quiet), to.folder)
        return self._files

    def _take_files(self, crawl: Crawl, to: Destination) -> bool:
        files = self._collector(crawl, to)
        return files is not None and files.take()

    def _own_share(self, export: Export, run: Run, to: Destination, earlier: int) -> Export:
        """Its items in a list that begins with `earlier` ones of other crawls, which must stay.

        `earlier` is negative once some of its own have been drained.
        """
        end = earlier + (run.items or 0)
        if not to.output.is_copy:
            if earlier <= 0:
                return replace(export, limit=max(0, end))
            to.discard()  # An earlier fleet may have copied some, with no checkpoint.
            # It must stay a copy, as a drain would not know what has been written.
            self._runs.update_output(run.id, lambda output: replace(output, is_copy=True))
        return replace(export, part=range(earlier, end))

    def _take_stock(self, run: Run, crawl: Crawl, to: Destination) -> tuple[str, Run]:
        """The sink's name, and the lost run with as many items as that has had."""
        items, export = _items_of(crawl), replace(export_of(run, to), limit=0)
        exporter = Exporter(self._quiet, export, items, crawl.latest_feed)
        with to.turn:
            name, place = exporter.export().destination, exporter.found_at
        if run.kind == "start":  # Its list is also that of the schedule's later crawls.
            items.move_past(place)
        if place.drained:
            return name, replace(run, items=max(0, place.drained - run.base.get("items", 0)))
        return name, run if run.resumes else replace(run, items=None)

    def _give_up(self, run: Run, to: Destination) -> None:
        if (latest := self._runs.find(run.id)) is None or latest.is_lost:
            return
        if latest.output and latest.output.attempt == latest.attempts == run.attempts:
            give_up_attempt(self._fleet, latest, may_retry=to.is_staged)

    def _is_over(self, run: Run) -> bool:
        """Whether the attempt that `run` shows has ended since."""
        latest = self._runs.find(run.id)
        return not latest or (latest.outcome, latest.attempts) != ("running", run.attempts)


class WriterPool:
    """Keeps a writer at work for each run that owes its output.

    `urls` are those with a password.
    """

    def __init__(self, fleet: Context, urls: Mapping[str, str] | None = None) -> None:
        self._fleet, self._urls = fleet, urls or {}
        self._writers: dict[str, Future[None]] = {}
        self._packers: dict[str, Future[None]] = {}
        self._retry_at: dict[str, float] = {}
        self._closing, self._for_ended = Event(), Pool(_THREADS)
        self._reminders = Reminders(fleet.listener)
        self._failed_at_end: set[str] = set()

    def attend_to(self, runs: Iterable[Run]) -> None:
        for tasks in (self._writers, self._packers):
            for run_id in [run_id for run_id, task in tasks.items() if task.done()]:
                tasks.pop(run_id).result()
        for run in runs:
            if run.changes and run.outcome == "running" and run.id not in self._packers:
                self._packers[run.id] = in_background(self._pack, run)
            is_due = time.monotonic() >= self._retry_at.get(run.id, 0)
            if is_due and run.id not in self._writers and _is_ready(run, self._urls):
                start = in_background if run.is_going else self._for_ended.submit
                self._writers[run.id] = start(self._write, run)

    def will_finish(self, run: Run) -> bool:
        """Whether its output is worth waiting for. One that failed in mid-run gets another try."""
        if not run.owes_output or run.id in self._failed_at_end:
            return False
        try:  # The hidden file also goes when it gets its name, which only a later record tells.
            return _is_ready(run, self._urls) or self._is_outdated(run)
        except RedisError:
            return True

    def await_writers(self, seconds: float | None) -> None:
        wait(self._writers.values(), seconds)

    def close(self) -> None:
        self._closing.set()
        self._for_ended.close()
        self.await_writers(_CLOSING_SECONDS)

    def _is_outdated(self, run: Run) -> bool:
        return (self._fleet.store.runs.find(run.id) or run).revision != run.revision

    def _write(self, run: Run) -> None:
        try:
            if not (run.attempts or run.is_going):
                self._close_unused(run)
            elif not self._closing.is_set():
                OutputWriter(self._fleet, run, self._urls, self._closing).write()
        except RedisError as error:
            if is_outage(error):
                self._retry_at[run.id] = time.monotonic() + 1
            else:
                self._failed(run, self._fleet.explain(error))
        except FleetError as error:
            self._failed(run, error)
        except StorageError as error:
            self._failed(run, FleetError(str(error)))
        else:
            self._retry_at.pop(run.id, None)
            self._reminders.clear(run.id)
            self._failed_at_end.discard(run.id)

    def _pack(self, run: Run) -> None:
        """What stays unpacked is compared all the same."""
        with suppress(RedisError):
            changes.pack_trail(self._fleet, run)
        self._closing.wait(_GATHER_SECONDS)

    def _close_unused(self, run: Run) -> None:
        """For a run that ended before it began. It needs no lock, as there is nothing to write."""
        for to in destinations_of(self._fleet, run):
            to.release()
            self._fleet.store.runs.update_output(to.run_id, partial(replace, step="closed"))

    def _failed(self, run: Run, error: FleetError) -> None:
        self._reminders.warn(f"Run {run.id} of {run.spider}: {error.cause}", run.id)
        self._retry_at[run.id] = time.monotonic() + _RETRY_SECONDS
        if not run.is_going:
            self._failed_at_end.add(run.id)
            cause = self._fleet.inventory.redact(error.cause)
            with suppress(RedisError):
                self._fleet.store.runs.update(run.id, partial(replace, write_error=cause))


def _is_ready(run: Run, urls: Mapping[str, str]) -> bool:
    """Whether a writer here has work to do for it."""
    is_owed = run.outcome != "queued" if run.owes_items else run.owes_changes and not run.is_going
    return is_owed and is_within_reach(run, with_password=next_output(run).id in urls)


def _items_of(crawl: Crawl) -> ItemList:
    own = crawl.fleet.store.names.crawl(crawl.id).items
    return crawl.records.item_list(crawl.keys.items or own)
