"""Stream, copy or drain a spider's items."""

from collections.abc import Iterator
from dataclasses import replace

from fleet.context import Context
from fleet.crawls.exporter import Exported, Exporter, Request, refuse_contradictions
from fleet.crawls.items import item_list
from fleet.crawls.ownership import others_data, refuse_others_data
from fleet.crawls.warnings import warn_of
from fleet.export import Batch, Record
from fleet.jobs.probe import with_certain_keys
from fleet.runs.crawl import chosen_crawl
from fleet.runs.items import exporter_for, note_export
from fleet.store.project.runs import Run


def export(fleet: Context, request: Request, run: Run | None = None) -> Exported:
    result = _exporter(fleet, request, run).export()
    note_export(fleet, run, request, result)
    return result


def stream(fleet: Context, request: Request, run: Run | None = None) -> Iterator[Record]:
    """The request is checked at once. Items are read a batch at a time, as they are asked for."""
    ready: list[Batch] = []
    exporter = _exporter(fleet, replace(request, output=ready.append), run)

    def records() -> Iterator[Record]:
        with fleet.explaining_redis():
            for _ in exporter.batches():
                yield from ready.pop().records if ready else ()
        if exporter.result.interrupted:  # Or the caller would take it for the crawl's end.
            raise KeyboardInterrupt
        note_export(fleet, run, request, exporter.result)

    return records()


def _exporter(fleet: Context, request: Request, run: Run | None) -> Exporter:
    refuse_contradictions(request)
    if run:
        return exporter_for(fleet, run, request)
    crawl = chosen_crawl(fleet, request.spider, None)
    if request.refused:
        return Exporter(fleet, request, crawl.records.refused_items())
    if request.drain and crawl.is_deployed:
        crawl = with_certain_keys(crawl, ["items"])
    if request.drain:
        refuse_others_data(crawl, ["items"])
    warn_of(fleet, others_data(crawl), about=crawl.name)
    return Exporter(fleet, request, item_list(crawl, may_guess=not request.drain))
