"""Stream, copy or drain a spider's items."""

from collections.abc import Iterator
from dataclasses import replace

from fleet.context import Context
from fleet.crawls.exporter import Exported, Request
from fleet.outputs import Batch, Record
from fleet.runs.items import exporter_for, note_export
from fleet.store.project.runs import Run


def export(fleet: Context, request: Request, run: Run | None = None) -> Exported:
    result = exporter_for(fleet, request, run).export()
    note_export(fleet, run, request, result)
    return result


def stream(fleet: Context, request: Request, run: Run | None = None) -> Iterator[Record]:
    """The request is checked at once. Items are read a batch at a time, as they are asked for."""
    ready: list[Batch] = []
    exporter = exporter_for(fleet, replace(request, output=ready.append), run)

    def records() -> Iterator[Record]:
        with fleet.explaining_redis():
            for _ in exporter.batches():
                yield from ready.pop().records if ready else ()
        if exporter.result.interrupted:  # Or the caller would take it for the crawl's end.
            raise KeyboardInterrupt
        note_export(fleet, run, request, exporter.result)

    return records()
