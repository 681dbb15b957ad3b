"""Writing one run's items to its output: as they come, and only those of its last attempt."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import Event, Lock

from fleet.context import Context, this_process
from fleet.crawls.exporter import Exporter, Request, refuse_contradictions
from fleet.crawls.snapshot import take_snapshot
from fleet.listener import Agreeing, Listener, OnlyWarnings
from fleet.runs.crawl import crawl_of
from fleet.runs.destinations import is_file, local_file
from fleet.runs.files import RunFile
from fleet.store.project.runs import Output, Run
from fleet.store.project.spiders import FeedOptions, Keys

# Each batch costs a file several syncs, so a slow run's items are left to gather.
_GATHER_SECONDS = 0.5
_FIRST_ITEM_SECONDS = 0.2
_FULL_BATCH = 1000
# Runs may share a table, whose columns are added as they are needed.
_one_database_at_a_time = Lock()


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
                self._take_next_step(run, run.output)
        finally:
            self._lock.release()

    def _take_next_step(self, run: Run, output: Output) -> None:
        file = RunFile.of(run)
        if output.step == "drained":
            if file:
                file.publish(self._runs, self._feed(run), self._note_stamp)
            self._change(lambda latest: replace(latest, step="closed"))
        elif output.attempt != run.attempts:
            if file:
                file.empty()
            self._change(lambda latest: replace(latest, attempt=run.attempts))
        elif run.is_going:
            if is_file(output) or not (self._holds_back(run) or self._may_begin_again(run)):
                self._drain(run, output)
            if not is_file(output):
                self._closing.wait(_GATHER_SECONDS)
        else:
            self._finish(run, output, file)

    def _finish(self, run: Run, output: Output, file: RunFile | None) -> None:
        is_held = run.withholds_rows if run.ended_well else self._holds_back(run)
        is_wanted = (run.ended_well or run.items) and (is_file(output) or not is_held)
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
                else replace(latest, output=replace(drained, refused=latest.output.refused))
            ),
        )

    def _drain(self, run: Run, output: Output) -> str:
        """Returns the destination's name."""
        crawl = crawl_of(take_snapshot(self._fleet, ()), run)
        counts, own = crawl.counts, self._fleet.store.names.crawl(crawl.id).items
        items = crawl.records.item_list(crawl.keys.items or own)
        request = _request(run, replace(output, to=self._url or output.to))
        request = replace(request, follow=run.is_going and is_file(output))
        request = replace(request, feed=partial(self._feed, run))
        if run.kind == "start":
            if (earlier := run.base.get("items", 0) - counts.drained) > 0 and run.is_going:
                self._closing.wait(_GATHER_SECONDS)
                return ""
            request = _of_started_crawl(request, run, earlier, items.count())
            if not request.drain and (file := RunFile.of(run)):
                file.empty()  # A copy begins anew each time.

        def is_over() -> bool:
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
        elif items.count():
            with _one_database_at_a_time:
                refused = exporter.export().refused
            self._change(lambda latest: replace(latest, refused=latest.refused + refused))
        return exporter.result.destination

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


def _of_started_crawl(request: Request, run: Run, earlier: int, in_list: int) -> Request:
    """Its list may also hold items of `earlier` crawls, and of later ones. Those stay."""
    if run.is_going:
        return request
    left = max(0, (run.items or 0) + min(0, earlier))
    if earlier <= 0:
        return replace(request, limit=left)
    return replace(request, drain=False, latest=max(0, in_list - earlier), limit=left)


def _request(run: Run, output: Output) -> Request:
    # A path's variables have been expanded already.
    to = output.to.replace("${", "$${") if local_file(output) else output.to
    file = RunFile.of(run)
    return Request(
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
