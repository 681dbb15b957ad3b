"""Writing one run's items to its output: as they come, and only those of its last attempt."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from threading import Event, Lock

from redis import RedisError

from fleet.context import Context, this_process
from fleet.crawls.view import CrawlView, view_of_run
from fleet.errors import FleetError
from fleet.fanout import Pool, in_background
from fleet.jobs.snapshot import take_snapshot
from fleet.listener import Agreeing, Listener, OnlyWarnings
from fleet.outputs.exporter import Export, Exporter, refuse_contradictions
from fleet.outputs.sources import WentBackError
from fleet.runs.files import RunFile
from fleet.runs.losses import give_up_attempt
from fleet.runs.output import is_delivered, is_file, local_file
from fleet.store.client.connection import is_outage
from fleet.store.crawl.items import ItemList
from fleet.store.project.runs import Output, Run
from fleet.store.project.spiders import FeedOptions, Keys

# Each batch costs a file several syncs, so a slow run's items are left to gather.
_GATHER_SECONDS = 0.5
_FIRST_ITEM_SECONDS = 0.2
_FULL_BATCH = 1000
# Runs may share a table, whose columns are added as they are needed.
_one_database_at_a_time = Lock()
_RETRY_SECONDS = 5
# Enough to finish a batch and release the locks, so that the next command need not wait for them.
_CLOSING_SECONDS = 3
# For runs that have ended. One that is running has its own, and the hosts' slots bound those.
_THREADS = 4


def check_output(fleet: Context, run: Run, output: Output, *, connect: bool) -> None:
    """Refuse now what could not be written later. It creates a database's table."""
    request = _request(run, output)
    request = replace(request, drain=False, append=not output.overwrite, overwrite=output.overwrite)
    refuse_contradictions(request)
    nothing = fleet.store.crawl(run.crawl, Keys()).refused_items()
    exporter = Exporter(replace(fleet, operator=Listener()), request, nothing)
    if connect:
        exporter.export()
    if is_file(output) and (file := RunFile.of(run)):
        file.refuse_to_harm(fleet.store.runs)


def close_unused_output(fleet: Context, run: Run) -> None:
    """For a run that ended before it began. It needs no lock, as there is nothing to write."""
    output = run.output and replace(run.output, step="closed")
    if file := RunFile.of(run):
        file.remove()
    fleet.store.runs.change(run, lambda latest: replace(latest, output=output))


class OutputWriter:
    """`url` is the database's URL with a password that Redis must not have."""

    def __init__(self, fleet: Context, run: Run, url: str | None, closing: Event) -> None:
        self._fleet, self._runs = fleet, fleet.store.runs
        self._quiet = replace(fleet, operator=Agreeing(OnlyWarnings(fleet.operator)))
        self._id, self._url, self._closing = run.id, url, closing
        self._lock = self._runs.lock_of(run.id, this_process())

    def write(self) -> None:
        """Returns when the output is closed, the run waits for a retry, or another writes it."""
        if self._lock.acquire():
            return
        try:
            while (run := self._latest()) and run.output and not self._closing.is_set():
                if not run.owes_output or run.outcome == "queued" or not self._lock.renew():
                    return
                file = RunFile.of(run)
                if file and run.output.step == "open" and not file.is_here:
                    return  # A new file would lack the items that it had.
                try:
                    self._take_next_step(run, run.output, file)
                except WentBackError:
                    self._give_up(run, run.output)
        finally:
            self._lock.release()

    def _take_next_step(self, run: Run, output: Output, file: RunFile | None) -> None:
        if output.step == "drained":
            if file:
                file.publish(self._runs, self._feed(run), self._note_stamp)
            self._change(lambda latest: replace(latest, step="closed"))
        elif output.attempt != run.attempts:
            # On a Cluster, the record may have gone back without the attempt's own keys.
            if file and not (run.kind == "run" and self._items_of(run)[0].counts.drained):
                file.empty()
            self._change(lambda latest: replace(latest, attempt=run.attempts))
        elif run.is_going:
            if is_file(output) or not (self._holds_back(run) or self._may_begin_again(run)):
                self._drain(run, output)
            if not is_file(output):
                self._closing.wait(_GATHER_SECONDS)
        else:
            self._finish(run, output, file)

    def _give_up(self, run: Run, output: Output) -> None:
        if (latest := self._latest()) is None or latest.is_lost:
            return
        if latest.output and latest.output.attempt == latest.attempts == run.attempts:
            give_up_attempt(self._fleet, latest, may_retry=is_file(output))

    def _finish(self, run: Run, output: Output, file: RunFile | None) -> None:
        is_held = run.withholds_rows if run.ended_well else self._holds_back(run)
        is_wanted = (run.ended_well or run.items) and (is_file(output) or not is_held)
        if run.is_lost:
            name, run = self._take_stock(run, output)
            file = RunFile.of(run)
        else:
            name = self._drain(run, output) if is_wanted else None
        if self._closing.is_set():
            return
        named = file.as_drained() if file and is_file(output) else replace(output, written=name)
        if is_file(output) and not (run.items or self._feed(run).store_empty):
            named = replace(named, written=None)
        drained = replace(named, step="drained")
        # Unless it has been reopened meanwhile.
        self._runs.update(
            run.id,
            lambda latest: (
                latest
                if latest.is_going or not latest.output
                else replace(
                    latest,
                    items=run.items if run.is_lost else latest.items,
                    output=replace(drained, refused=latest.output.refused),
                )
            ),
        )

    def _take_stock(self, run: Run, output: Output) -> tuple[str | None, Run]:
        """The destination's name, and the run with as many items as that has had."""
        _, items = self._items_of(run)
        exporter = Exporter(self._quiet, replace(self._request(run, output), limit=0), items)
        with _one_database_at_a_time:
            name, place = exporter.export().destination, exporter.found_at
        if run.kind == "start":  # Its list is also that of the schedule's later crawls.
            items.move_past(place)
        if place.drained:
            return name, replace(run, items=max(0, place.drained - run.base.get("items", 0)))
        return name, run if run.resumes else replace(run, items=None)

    def _drain(self, run: Run, output: Output) -> str:
        """Returns the destination's name."""
        view, items = self._items_of(run)
        counts, has_ended = view.counts, run.kind == "run" and not run.is_going
        if has_ended and (view.items_total or 0) < (run.items or 0):
            raise WentBackError("Redis has lost items that the run had counted.")
        request = replace(self._request(run, output), follow=run.is_going and is_file(output))
        if run.kind == "start":
            if (earlier := run.base.get("items", 0) - counts.drained) > 0 and run.is_going:
                self._closing.wait(_GATHER_SECONDS)
                return ""
            request = _of_started_crawl(request, run, earlier, items.count())
            if not request.drain and (file := RunFile.of(run)):
                file.empty()  # A copy begins anew each time.

        def is_over(_moved: int = 0) -> bool:
            latest = self._latest()
            return not latest or (latest.outcome, latest.attempts) != ("running", run.attempts)

        while request.follow and not items.count():  # Until then, its encoding may not be known.
            if is_over() or self._closing.wait(_FIRST_ITEM_SECONDS):
                return ""
        exporter = Exporter(self._quiet, request, items, is_over)
        if is_file(output):
            for _ in exporter.batches():
                is_slow = request.follow and items.count() < _FULL_BATCH and not is_over()
                if self._closing.wait(_GATHER_SECONDS * is_slow):
                    break
        elif items.count() or (has_ended and not run.ended_well):
            with _one_database_at_a_time:
                refused = exporter.export().refused
            self._change(lambda latest: replace(latest, refused=latest.refused + refused))
        if has_ended and exporter.found_at.drained > (run.items or 0):
            raise WentBackError("The destination has items that the run has not counted.")
        return exporter.result.destination

    def _items_of(self, run: Run) -> tuple[CrawlView, ItemList]:
        view = view_of_run(take_snapshot(self._fleet, ()), run)
        own = self._fleet.store.names.crawl(view.crawl.id).items
        return view, view.crawl.records.item_list(view.keys.items or own)

    def _request(self, run: Run, output: Output) -> Export:
        request = _request(run, replace(output, to=self._url or output.to))
        return replace(request, feed=partial(self._feed, run))

    def _holds_back(self, run: Run) -> bool:
        """Rows can't be taken back, so a database gets none while they may yet be discarded."""
        return bool(run.retries) or self._fleet.inventory.spider(run.spider).expect.can_be_missed

    def _feed(self, run: Run) -> FeedOptions:
        info = (self._runs if run.kind == "run" else self._fleet.store.spiders).info(run.crawl)
        return info.feed if info else FeedOptions()

    def _note_stamp(self, stamp: str) -> None:
        self._change(lambda latest: replace(latest, stamp=stamp))

    def _may_begin_again(self, run: Run) -> bool:
        info = self._runs.info(run.crawl)
        return run.workers > 1 and not run.resumes and (info is None or info.is_watched)

    def _latest(self) -> Run | None:
        return self._runs.find(self._id)

    def _change(self, change: Callable[[Output], Output]) -> None:
        self._runs.update(
            self._id, lambda run: replace(run, output=run.output and change(run.output))
        )


def _of_started_crawl(request: Export, run: Run, earlier: int, in_list: int) -> Export:
    """Its list may also hold items of `earlier` crawls, and of later ones. Those stay."""
    if run.is_going:
        return request
    left = max(0, (run.items or 0) + min(0, earlier))
    if earlier <= 0:
        return replace(request, limit=left)
    return replace(request, drain=False, latest=max(0, in_list - earlier), limit=left)


def _request(run: Run, output: Output) -> Export:
    # A path's variables have been expanded already.
    to = output.to.replace("${", "$${") if local_file(output) else output.to
    file = RunFile.of(run)
    return Export(
        run.spider,
        to,
        fields=tuple(output.fields),
        key=output.key,
        table=output.table,
        drain=True,
        append=True,
        hidden_as=file.role if file else None,
        is_feed=True,
    )


class WriterPool:
    """`urls` are those with a password, by run."""

    def __init__(self, fleet: Context, urls: Mapping[str, str] | None = None) -> None:
        self._fleet, self._urls = fleet, urls or {}
        self._writers: dict[str, Future[None]] = {}
        self._retry_at: dict[str, float] = {}
        self._closing, self._for_ended = Event(), Pool(_THREADS)
        self._problems: dict[str, str] = {}
        self._failed_at_end: set[str] = set()

    def attend_to(self, runs: Iterable[Run]) -> None:
        for run_id in [run_id for run_id, writer in self._writers.items() if writer.done()]:
            self._writers.pop(run_id).result()
        for run in runs:
            is_due = time.monotonic() >= self._retry_at.get(run.id, 0)
            is_idle = run.owes_output and run.outcome != "queued" and run.id not in self._writers
            if is_idle and is_due and self._can_write(run):
                start = in_background if run.is_going else self._for_ended.submit
                self._writers[run.id] = start(self._write, run)

    def will_finish(self, run: Run) -> bool:
        """Whether its output is worth waiting for. One that failed in mid-run gets another try."""
        if not run.owes_output or run.id in self._failed_at_end:
            return False
        try:  # The hidden file also goes when it gets its name, which only a later record tells.
            return self._can_write(run) or self._is_outdated(run)
        except RedisError:
            return True

    def await_writers(self, seconds: float | None) -> None:
        wait(self._writers.values(), seconds)

    def close(self) -> None:
        self._closing.set()
        self._for_ended.close()
        self.await_writers(_CLOSING_SECONDS)

    def _can_write(self, run: Run) -> bool:
        if run.output is None or is_delivered(run.output):
            return True
        if file := RunFile.of(run):
            return file.is_here
        return run.id in self._urls or not run.output.needs_password

    def _is_outdated(self, run: Run) -> bool:
        return (self._fleet.store.runs.find(run.id) or run).revision != run.revision

    def _write(self, run: Run) -> None:
        try:
            if not (run.attempts or run.is_going):
                close_unused_output(self._fleet, run)
            elif not self._closing.is_set():
                OutputWriter(self._fleet, run, self._urls.get(run.id), self._closing).write()
        except RedisError as error:
            if is_outage(error):
                self._retry_at[run.id] = time.monotonic() + 1
            else:
                self._failed(run, self._fleet.explain(error))
        except FleetError as error:
            self._failed(run, error)
        else:
            self._retry_at.pop(run.id, None)
            self._problems.pop(run.id, None)
            self._failed_at_end.discard(run.id)

    def _failed(self, run: Run, error: FleetError) -> None:
        if str(error) != self._problems.get(run.id):
            self._fleet.operator.warn(f"Run {run.id} of {run.spider}: {error.cause}")
        self._retry_at[run.id] = time.monotonic() + _RETRY_SECONDS
        self._problems[run.id] = str(error)
        if not run.is_going:
            self._failed_at_end.add(run.id)
