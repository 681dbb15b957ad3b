"""Exporting the items that a run, or else the spider's own crawl, has in Redis."""

from dataclasses import replace

from fleet.context import Context
from fleet.crawls.exporter import Exported, Exporter, Request, refuse_contradictions
from fleet.crawls.items import item_list
from fleet.crawls.ownership import others_data, refuse_others_data
from fleet.crawls.snapshot import take_snapshot
from fleet.crawls.warnings import warn_of
from fleet.errors import Exit, UsageError
from fleet.jobs.probe import with_certain_keys
from fleet.runs.crawl import RunCrawl, chosen_crawl
from fleet.runs.looking import up_to_date
from fleet.store.project.runs import Run


def exporter_for(fleet: Context, request: Request, run: Run | None) -> Exporter:
    refuse_contradictions(request)
    if request.drain or run:  # A run that was exported may be pruned.
        fleet.require_own_project()
    if run:
        return _exporter_of_run(fleet, run, request)
    crawl = chosen_crawl(fleet, request.spider, None)
    request = replace(request, feed=crawl.latest_feed)
    if request.refused:
        return Exporter(fleet, request, crawl.records.refused_items())
    if request.drain and crawl.is_deployed:
        crawl = with_certain_keys(crawl, ["items"])
    if request.drain:
        refuse_others_data(crawl, ["items"])
    warn_of(fleet, others_data(crawl), about=crawl.name)
    return Exporter(fleet, request, item_list(crawl, may_guess=not request.drain))


def _exporter_of_run(fleet: Context, run: Run, request: Request) -> Exporter:
    if run.kind == "start":
        raise UsageError(
            f"Run {run.id} was begun by `fleet start`, whose crawls share one list of items.",
            f"Use `fleet items {run.spider}`.",
        )
    crawl = RunCrawl.of(take_snapshot(fleet, ()), run)
    request = replace(request, feed=crawl.latest_feed)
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
