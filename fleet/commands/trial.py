"""Run the working folder's code for a few pages on one host, and show what it gave."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from fleet.commands.items import exporter_for
from fleet.context import Context
from fleet.control.trial import TrialOptions, crawl_to_the_end, least_busy_host, trial, upload
from fleet.crawls.crawl import Crawl
from fleet.crawls.exporter import Request
from fleet.crawls.failures import Reason, reasons_of
from fleet.crawls.starting import refuse_reserved_settings
from fleet.egg import Egg
from fleet.errors import Exit, FleetError, UsageError
from fleet.jobs.log_reader import Filter
from fleet.jobs.logs import ErrorGroup, Query, Selection, group_errors
from fleet.jobs.snapshot import take_snapshot
from fleet.listener import Listener
from fleet.outputs import Record
from fleet.releases.guards import refuse_exposed_servers
from fleet.results import Result
from fleet.runs.report import rounded
from fleet.runs.verdict import describe_misses
from fleet.seeds.urls import url_problem
from fleet.store.project.runs import Check, Run, RunOutcome

MAX_ITEMS = 10_000
_LOG_BYTES = 16_000_000


@dataclass(frozen=True)
class Tried(Result):
    """`previous_fields` are those of the run `previous`. `errors` are the log's, by kind."""

    spider: str
    host: str
    outcome: RunOutcome
    detail: str | None
    pages: int | None
    items: list[dict[str, Any]]
    items_total: int | None
    repeated: int
    fields: dict[str, float]
    previous: str | None
    previous_fields: dict[str, float]
    checks: list[Check]
    failed: int | None
    failures: list[Reason]
    errors: list[ErrorGroup]
    warnings: list[str]

    @classmethod
    def of(cls, fleet: Context, run: Run, crawl: Crawl) -> Self:
        items: list[Record] = []
        if crawl.keys.items:
            request = Request(
                run.spider, lambda batch: items.extend(batch.records), limit=MAX_ITEMS
            )
            exporter_for(fleet, request, run).export()
        query = Query(run.spider, None, True, Filter.parse("ERROR", None), _LOG_BYTES, run)
        return cls(
            spider=run.spider,
            host=fleet.hosts[0].name,
            outcome=run.outcome,
            detail=run.detail,
            pages=run.pages,
            items=items,
            items_total=run.items,
            repeated=run.repeated,
            fields=rounded(run.fields),
            previous=run.previous.id if run.previous else None,
            previous_fields=rounded(run.previous.fields) if run.previous else {},
            checks=run.checks,
            failed=run.failed,
            failures=reasons_of(crawl),
            errors=group_errors(Selection(fleet, query)),
            warnings=run.warnings,
        )

    @property
    def exit(self) -> Exit:
        if self.outcome in ("failed", "stopped"):
            return Exit.FAILED
        return Exit.CHECK_FAILED if any(check.is_missed for check in self.checks) else Exit.OK

    def _errors(self) -> Iterator[FleetError]:
        cause = describe_misses(self.checks) or self.detail or f"The trial was {self.outcome}."
        yield FleetError(cause, "See its `failures` and `errors`.")


def try_spider(fleet: Context, spider: str, egg: Egg, options: TrialOptions) -> Tried:
    refuse_reserved_settings(options.settings)
    for url in options.urls:
        if problem := url_problem(url):
            raise UsageError(f"--url is not a start URL: {problem}.", "Give a whole URL.")
    fleet.require_own_project()
    snapshot = take_snapshot(fleet)
    refuse_exposed_servers(snapshot)
    host = least_busy_host(snapshot)
    with trial(snapshot, host, spider, options) as run:
        upload(fleet, host, run, egg.data)
        run, crawl = crawl_to_the_end(snapshot, host, run)
        return Tried.of(replace(fleet, hosts=(host,), operator=Listener()), run, crawl)
