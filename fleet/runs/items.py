"""Exporting the items that a run has in Redis."""

from dataclasses import replace

from fleet.context import Context
from fleet.crawls.exporter import Exported, Exporter, Request
from fleet.crawls.snapshot import take_snapshot
from fleet.errors import Exit, UsageError
from fleet.runs.crawl import RunCrawl
from fleet.runs.looking import up_to_date
from fleet.store.project.runs import Run


def exporter_for(fleet: Context, run: Run, request: Request) -> Exporter:
    if run.kind == "start":
        raise UsageError(
            f"Run {run.id} was begun by `fleet start`, whose crawls share one list of items.",
            f"Use `fleet items {run.spider}`.",
        )
    crawl = RunCrawl.of(take_snapshot(fleet, ()), run)
    if request.refused:
        return Exporter(fleet, request, crawl.records.refused_items())
    if crawl.keys.items is None:
        raise UsageError(
            f"Run {run.id} kept no items, as the project has pipelines or feeds to store them.",
            f"Give `fleet run` an -o, or set keep_items = true under [spiders.{run.spider}].",
        )
    if run.output and run.owes_output and request.drain:
        raise UsageError(
            f"Run {run.id} is writing its items to {run.output.to}, which would lack these.",
            "Leave --drain out.",
        )
    if run.output and (where := run.output.to if run.owes_output else run.output.written):
        fleet.operator.tell(f"Run {run.id} moves its items from Redis to {where}.")

    def is_over() -> bool:
        latest = up_to_date(take_snapshot(fleet, ()), fleet.store.runs.get([run.id]).values())
        return not any(each.is_going and each.crawl == crawl.id for each in latest)

    return Exporter(fleet, request, crawl.records.item_list(crawl.keys.items), is_over)


def note_export(fleet: Context, run: Run | None, request: Request, result: Exported) -> None:
    """Once all of its items have been copied, pruning may delete them."""
    is_whole = not (request.refused or request.latest) and result.items >= result.in_redis
    if run and is_whole and result.exit is Exit.OK and (request.follow or not run.is_going):
        fleet.store.runs.update(run.id, lambda latest: replace(latest, is_exported=True))
