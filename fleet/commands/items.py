"""`items`: what a spider has scraped, streamed, copied or drained."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from redis import RedisError

from fleet.arguments import File, ItemArguments, build, field_names
from fleet.context import Context
from fleet.control.loop import CrawlFollower, up_to_date
from fleet.crawls.crawl import Crawl, refuse_wrong_types
from fleet.crawls.ownership import refuse_others_data
from fleet.crawls.probe import with_certain_keys
from fleet.crawls.view import CrawlView, find_crawl
from fleet.egg.contents import some_of
from fleet.errors import Exit, FleetError, UsageError
from fleet.fanout import in_background
from fleet.findings.table import Shown, warn_of_crawl
from fleet.inventory.variables import with_home
from fleet.jobs.snapshot import take_snapshot
from fleet.outputs.batch import Batch, Item
from fleet.outputs.exporter import Export, Exported, Exporter
from fleet.outputs.formats import destination_of
from fleet.runs.files import Collector
from fleet.runs.lookup import (
    chosen_crawl,
    find_run,
    latest_runs,
    refuse_without_run,
    required,
    run_to_show,
)
from fleet.runs.record import wrap_up
from fleet.store.advice import how_to_keep_items
from fleet.store.crawl.items import ItemList
from fleet.store.project.runs import Run
from fleet.store.project.spiders import Keys

ItemOutput = File | Callable[[Batch], None]
_LOOK_SECONDS = 1
_FILES_POLL_SECONDS = 0.2


def read_items(
    fleet: Context,
    spider: str | None,
    output: ItemOutput | None,
    files: File | None,
    given: ItemArguments,
) -> Exported | Iterator[Item]:
    to = output if callable(output) else os.fspath(output or "")
    run = None if given["run"] is None else find_run(fleet, spider, given["run"])
    spider = run.spider if run else required(spider)
    request = build(Export, given, spider=spider, output=to, fields=field_names(given))
    if files is not None:
        return _export_with_files(fleet, request, run, _folder(files))
    return (_stream if output is None else _export)(fleet, request, run)


def _export(fleet: Context, request: Export, run: Run | None) -> Exported:
    result = exporter_for(fleet, request, run).export()
    note_export(fleet, run, request, result)
    return result


def _folder(typed: File) -> Path:
    folder = with_home(os.fspath(typed)).absolute()
    if (
        not os.fspath(typed)
        or "://" in os.fspath(typed)
        or (folder.exists() and not folder.is_dir())
    ):
        raise UsageError("--files must name a folder on this machine.", "For example: --files .")
    return folder


def _export_with_files(fleet: Context, request: Export, run: Run | None, to: Path) -> Exported:
    """Without an output, only the files."""
    fleet.require_own_project()
    source = run or _run_in_place_of(chosen_crawl(fleet, request.spider, None), request)
    crawl = Crawl.of_run(fleet, source) if source else Crawl(fleet, request.spider).reloaded()
    own = destination_of(source, fleet.inventory) if source and source.is_going else None
    if source and own and own.folder:
        raise UsageError(
            f"Run {source.id} is writing its files to {own.folder}, which would lack these.",
            f"`fleet wait --run {source.id}` gets them.",
        )
    with closing(Collector(crawl, to)) as files:
        if request.output:
            exporter = exporter_for(fleet, request, source)
            for _ in exporter.batches():
                files.take()
            note_export(fleet, run, request, result := exporter.result)
        else:
            result = Exported(request.spider, str(to), drained=False)
            is_over = _watcher_of(crawl, request)
            while request.follow and (files.take() or not is_over(files.arrived)):
                time.sleep(_FILES_POLL_SECONDS)
        result.files_left = None if result.interrupted else files.finish()
        result.files, result.files_in = files.arrived, files.folders() if files.arrived else []
    if source and source.files_in and not (result.files or result.files_left):
        fleet.listener.tell(
            f"Run {source.id} has delivered its files to {some_of(source.files_in)}."
        )
    if source and not source.is_going and not result.interrupted:
        noted = fleet.store.runs.update(source.id, partial(replace, files_left=result.files_left))
        if noted and source.lacks_files:
            wrap_up(fleet, noted)
    return result


def _stream(fleet: Context, request: Export, run: Run | None) -> Iterator[Item]:
    """The request is checked at once. Items are read a batch at a time, as they are asked for."""
    ready: list[Batch] = []
    exporter = exporter_for(fleet, replace(request, output=ready.append), run)

    def records() -> Iterator[Item]:
        with fleet.explaining_redis():
            for _ in exporter.batches():
                yield from ready.pop().records if ready else ()
        if exporter.result.interrupted:  # Or the caller would take it for the crawl's end.
            raise KeyboardInterrupt
        note_export(fleet, run, request, exporter.result)

    return records()


def exporter_for(fleet: Context, request: Export, run: Run | None) -> Exporter:
    if request.drain or run:  # A run that was exported may be pruned.
        fleet.require_own_project()
    if run:
        return _exporter_of_run(fleet, run, request)
    view = chosen_crawl(fleet, request.spider, None)
    if latest := _run_in_place_of(view, request):
        return _exporter_of_run(fleet, latest, request)
    feed = view.crawl.latest_feed
    is_over = _watcher_of(view.crawl, request)
    if request.refused:
        return Exporter(fleet, request, view.crawl.records.refused_items(), feed, is_over)
    if request.drain and view.is_deployed:
        view = with_certain_keys(view, ["items"])
    if request.drain:
        refuse_others_data(view, ["items"])
    warn_of_crawl(view, Shown.ITEMS)
    items = _item_list(view.crawl, may_guess=not request.drain)
    return Exporter(fleet, request, items, feed, is_over)


def _item_list(crawl: Crawl, *, may_guess: bool) -> ItemList:
    spider, store = crawl.name, crawl.fleet.store
    key = crawl.keys.items if crawl.info or crawl.config.items_key else None
    if key is None:
        key = store.names.spider_key(f"{spider}:items", spider)
        if not may_guess:
            raise UsageError(
                f"{spider} has not reported a key for its items, and a drain does not guess.",
                f"{how_to_keep_items(spider)} If a pipeline of yours fills a list, name it there: "
                f'items_key = "{key}".',
            )
        crawl.fleet.listener.tell(f"{spider} has not reported a key for its items: assuming {key}.")
        if not store.client.exists(key):
            crawl.fleet.listener.warn(_why_no_items(crawl))
    refuse_wrong_types(store.crawl(crawl.id, Keys(items=key)).measure())
    return crawl.records.item_list(key)


def _why_no_items(crawl: Crawl) -> str:
    if crawl.config.keep_items:
        return f"Redis holds no items: no worker of {crawl.name} has run with keep_items yet."
    return f"Redis holds no items. Without a RedisPipeline, {how_to_keep_items(crawl.name)}"


def _run_in_place_of(view: CrawlView, request: Export) -> Run | None:
    """For a copy, if the spider has only runs. As nobody named it, it is not noted as exported."""
    fleet, name = view.crawl.fleet, view.name
    if not (runs := latest_runs(view)) or view.workers:
        return None
    # A drain may have to finish an earlier one, and refused items were drained too.
    has_items = view.counts.items_total if request.drain or request.refused else view.counts.items
    # Runs with a RedisPipeline fill the spider's list.
    is_filled = (info := Crawl.of_run(fleet, runs[-1]).info) and info.delivers_items
    if not view.is_vacant or has_items or (is_filled and (request.drain or request.follow)):
        fleet.listener.tell(f"This is {name}'s own list. Add --run last for its last run's items.")
    elif request.follow and (request.drain or not any(run.is_going for run in runs)):
        fleet.listener.warn(
            f"{name} has only runs, so this waits for `fleet start {name}`. "
            "For the items of its last run, add --run last."
        )
    elif request.drain:
        refuse_without_run(view, f"items {name} --drain")
    else:
        return run_to_show(fleet, runs)
    return None


def _exporter_of_run(fleet: Context, run: Run, request: Export) -> Exporter:
    if run.kind == "start":
        raise UsageError(
            f"Run {run.id} was begun by `fleet start`, whose crawls share one list of items.",
            f"Use `fleet items {run.spider}`.",
        )
    crawl = Crawl.of_run(fleet, run)
    if request.refused:
        return Exporter(fleet, request, crawl.records.refused_items(), crawl.latest_feed)
    if crawl.keys.items is None:
        raise UsageError(
            f"Run {run.id} kept no items, as the project has pipelines or feeds to store them.",
            f"Give `fleet run` an -o, or set keep_items = true under [spiders.{run.spider}].",
        )
    if run.output and run.owes_items and request.drain:
        raise UsageError(
            f"Run {run.id} is writing its items to {run.output.to}, which would lack these.",
            "Leave --drain out.",
        )
    items = crawl.records.item_list(crawl.keys.items)
    if run.output and (where := run.output.to if run.owes_items else run.output.written):
        moves = "is moving" if run.owes_items else "has moved"
        told = f"Run {run.id} {moves} its items from Redis to {where}."
        if isinstance(request.output, str) and run.items and not (run.owes_items or items.count()):
            raise UsageError(f"{told} An export would be empty.", "Take them from there.")
        fleet.listener.tell(told)
    elif not request.drain and (gone := crawl.records.measure().drained):
        fleet.listener.warn(f"This lacks {gone:,} of the run's items, which left Redis earlier.")
    if lacking := _in_hidden_file(run, items.count()):
        fleet.listener.warn(
            f"{lacking:,} of its {run.items:,} items are only in the hidden file there, so this "
            "export lacks them. If that file is gone, crawl them again with `fleet run --broken`."
        )
    return Exporter(fleet, request, items, crawl.latest_feed, _watcher_of(crawl, request))


def _in_hidden_file(run: Run, in_redis: int) -> int:
    """How many items of a run that has ended had left Redis for a file that is still unwritten."""
    to = destination_of(run, None) if run.owes_items and not run.is_going else None
    return max(0, (run.items or 0) - in_redis) if to and to.is_staged else 0


def _watcher_of(crawl: Crawl, request: Export) -> Callable[[int], bool]:
    """It says whether the crawl is over."""
    fleet, run = crawl.fleet, crawl.run
    if run is None:
        return _CrawlWatcher(fleet, crawl.name, drains=request.drain).is_over

    def is_over(_moved: int) -> bool:
        latest = up_to_date(take_snapshot(fleet, ()), fleet.store.runs.get([run.id]).values())
        return not any(each.is_going and each.crawl == crawl.id for each in latest)

    return is_over


def note_export(fleet: Context, run: Run | None, request: Export, result: Exported) -> None:
    """Once all of its items have been copied, pruning may delete them."""
    is_whole = not (request.refused or request.latest) and result.items >= result.in_redis
    if not (run and is_whole) or _in_hidden_file(run, result.in_redis):
        return
    if result.exit is Exit.OK and (request.follow or not run.is_going):
        fleet.store.runs.update(run.id, lambda latest: replace(latest, is_exported=True))


class _CrawlWatcher:
    """Tells an export that follows a crawl when that is over, without holding up the items.

    For a drain that has moved nothing, a crawl that was over from the first look does not count. It
    is between two crawls, and follows the next.
    """

    def __init__(self, fleet: Context, spider: str, *, drains: bool) -> None:
        self._operator, self._drains = fleet.listener, drains
        self._has_seen_it_go = self._has_told = False
        self._fleet = Context(fleet.inventory, fleet.inventory.hosts)  # It shows no progress.
        self._spider = spider
        self._look: Future[bool] | None = None

    def is_over(self, moved: int) -> bool:
        if self._look and self._look.done():
            if not self._look.result():
                self._has_seen_it_go = True
            elif self._has_seen_it_go or moved or not self._drains:
                return True
            elif not self._has_told:
                self._has_told = True
                self._operator.tell(
                    f"{self._spider}'s last crawl is over and left no items. Following the next."
                )
        if self._look is None or self._look.done():
            self._look = in_background(self._look_later)
        return False

    def _look_later(self) -> bool:
        time.sleep(_LOOK_SECONDS)
        try:
            counts = find_crawl(self._fleet, self._spider).counts
            # Items alone don't show that a crawl has begun, so one can follow before `start`.
            has_begun = counts.finished or counts.dupefilter
            if not counts.at_limit and (counts.remaining or not has_begun):
                return False
            follower = CrawlFollower(self._fleet, self._spider)
            follower.advance()
            return follower.ending is not None
        except (RedisError, FleetError):
            return False
