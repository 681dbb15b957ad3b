"""List runs, latest first, show one, or accept one. Looking changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.snapshot import find_crawl
from fleet.errors import Exit, FleetError
from fleet.results import Result
from fleet.runs.crawl import find_run
from fleet.runs.looking import snapshot_for, up_to_date, with_details_so_far
from fleet.runs.report import RunStatus, report
from fleet.runs.started import expects_no_workers, settle
from fleet.runs.steering import accept, record_endings


@dataclass(frozen=True)
class RunList(Result):
    """`older` runs are kept too, beyond the limit."""

    runs: list[RunStatus]
    older: int = 0


class AcceptedRun(RunList):
    @property
    def exit(self) -> Exit:
        return Exit.OK if self.runs[0].is_done else Exit.FAILED

    def _errors(self) -> Iterator[FleetError]:
        yield from filter(None, [self.runs[0].problem])


def list_runs(fleet: Context, spider: str | None, limit: int | None) -> RunList:
    ids = fleet.store.runs.ids(spider)
    if spider and not ids:
        find_crawl(fleet, spider)  # Which refuses a misspelled name.
    stored = list(fleet.store.runs.get(ids[:limit]).values())
    runs = up_to_date(snapshot_for(fleet, stored), stored)
    return RunList(report(fleet, runs), len(ids) - len(runs))


def show_run(fleet: Context, spider: str | None, typed: str) -> RunList:
    stored = [find_run(fleet, spider, typed)]
    snapshot = snapshot_for(fleet, stored)
    [run] = up_to_date(snapshot, stored)
    return RunList(report(fleet, [with_details_so_far(snapshot, run)], with_stats=True))


def accept_run(fleet: Context, spider: str | None, typed: str) -> RunList:
    fleet.require_own_project()
    run = find_run(fleet, spider, typed)
    if run.kind == "start":
        crawl = find_crawl(fleet, run.spider)
        settle(crawl, is_deserted=expects_no_workers(crawl))
    accept(fleet, *record_endings(fleet, [run]))
    return AcceptedRun(report(fleet, record_endings(fleet, [find_run(fleet, spider, run.id)])))
