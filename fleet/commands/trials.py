"""`try`: the working folder's code, on a few pages of the site or of an earlier run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from fleet.commands.items import exporter_for
from fleet.commands.pages import spellings
from fleet.context import Context
from fleet.control.trial import (
    TrialOptions,
    crawl_to_the_end,
    least_busy_host,
    new_trial,
    upload,
    watched,
)
from fleet.crawls.crawl import Crawl
from fleet.crawls.failures import Reason, reasons_of
from fleet.crawls.view import view_of
from fleet.egg import Egg
from fleet.errors import Exit, FleetError, UsageError, suggest
from fleet.findings.table import Shown, warn_of_crawl
from fleet.inventory import Host
from fleet.jobs.log_reader import Filter
from fleet.jobs.logs import ErrorGroup, Query, Selection, group_errors
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.listener import Listener
from fleet.names import new_trial_name
from fleet.outputs.batch import Item
from fleet.outputs.exporter import Export
from fleet.releases.guards import refuse_exposed_servers
from fleet.results import Finding, Result
from fleet.runs.pages import pages_of
from fleet.runs.replay import ReplayOptions, ended_runs, named_source, replaying, sources_for
from fleet.runs.report import rounded, shown_findings
from fleet.runs.verdict import describe_misses
from fleet.seeds.urls import url_problem
from fleet.specs import refuse_reserved_settings
from fleet.storage.pages import listed_url
from fleet.store.project.runs import Check, Run, RunOutcome

MAX_ITEMS = 10_000
_LOG_BYTES = 16_000_000
_REDIRECTS = (301, 302, 303, 307, 308)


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
    findings: list[Finding]
    replay_of: str | None = None

    @classmethod
    def of(cls, fleet: Context, run: Run, crawl: Crawl) -> Self:
        items: list[Item] = []
        if crawl.keys.items:
            request = Export(run.spider, lambda batch: items.extend(batch.records), limit=MAX_ITEMS)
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
            findings=shown_findings(run),
            replay_of=run.replay.run if run.replay else None,
        )

    @property
    def exit(self) -> Exit:
        if self.outcome in ("failed", "stopped"):
            return Exit.FAILED
        return Exit.CHECK_FAILED if any(check.is_missed for check in self.checks) else Exit.OK

    @property
    def cause(self) -> str:
        """Why it did not pass."""
        return describe_misses(self.checks) or self.detail or f"The trial was {self.outcome}."

    def _errors(self) -> Iterator[FleetError]:
        yield FleetError(self.cause, "See its `failures` and `errors`.")


@dataclass(frozen=True)
class TriedAll(Result):
    """The spiders that were `skipped` have no kept pages."""

    trials: list[Tried]
    skipped: list[str]

    @property
    def exit(self) -> Exit:
        return Exit.CHECK_FAILED if any(trial.exit for trial in self.trials) else Exit.OK

    def _errors(self) -> Iterator[FleetError]:
        for trial in (trial for trial in self.trials if trial.exit):
            how = f"`fleet try {trial.spider} --replay last` shows more."
            yield FleetError(f"{trial.spider}: {trial.cause}", how)


def try_spider(
    fleet: Context, spider: str, egg: Egg, options: TrialOptions, replay: ReplayOptions | None
) -> Tried:
    for url in options.urls:
        if problem := url_problem(url):
            raise UsageError(f"--url is not a start URL: {problem}.", "Give a whole URL.")
    snapshot, host = _where_to_try(fleet, options, replay)
    own = replace(options, urls=()) if replay else options
    run = new_trial(snapshot, host, spider, own, new_trial_name())
    if replay and options.urls:
        source, page_ids = _kept_at(fleet, spider, replay, options.urls)
        run = replace(
            replaying(fleet, run, source, replay, page_ids), seeded_from="", max_pages=None
        )
    elif replay:
        run = replaying(fleet, run, sources_for(fleet, [spider], replay)[-1], replay)
    else:
        warn_of_crawl(view_of(snapshot, spider), Shown.RUN)
    with watched(fleet, run, has_upload=True):
        if spider not in (spiders := upload(snapshot, host, run, egg)):
            raise UsageError(f"The project has no spider '{spider}'.", suggest(spider, spiders))
        [tried] = _results(snapshot, host, [run], are_watched=True)
        return tried


def try_all(
    fleet: Context, egg: Egg, options: TrialOptions, replay: ReplayOptions | None
) -> TriedAll:
    if not (replay and replay.is_last) or options.urls:
        raise UsageError(
            "--all tries each spider on its own latest pages.", "Give --replay last, and no --url."
        )
    (snapshot, host), release = _where_to_try(fleet, options, replay), new_trial_name()
    with watched(fleet, holder := new_trial(snapshot, host, "", options, release), has_upload=True):
        spiders = upload(snapshot, host, holder, egg)
        spiders = [spider for spider in spiders if fleet.inventory.spider(spider).enabled]
        sources = {run.spider: run for run in sources_for(fleet, spiders, replay)}
        runs = [
            replaying(fleet, new_trial(snapshot, host, spider, options, release), source, replay)
            for spider, source in sources.items()
        ]
        trials = sorted(_results(snapshot, host, runs), key=lambda trial: trial.spider)
    return TriedAll(trials, [spider for spider in spiders if spider not in sources])


def _where_to_try(
    fleet: Context, options: TrialOptions, replay: ReplayOptions | None
) -> tuple[Snapshot, Host]:
    refuse_reserved_settings(options.settings)
    if replay and options.args:
        raise UsageError("A replay has the arguments of the run that it replays.", "Leave -a out.")
    fleet.require_own_project()
    snapshot = take_snapshot(fleet)
    refuse_exposed_servers(snapshot)
    return snapshot, least_busy_host(snapshot)


def _results(
    snapshot: Snapshot, host: Host, runs: Sequence[Run], *, are_watched: bool = False
) -> list[Tried]:
    quiet = replace(snapshot.fleet, hosts=(host,), listener=Listener())
    return crawl_to_the_end(snapshot, host, runs, partial(Tried.of, quiet), are_watched=are_watched)


def _kept_at(
    fleet: Context, spider: str, replay: ReplayOptions, urls: Sequence[str]
) -> tuple[Run, list[str]]:
    """The latest run that has a page for each URL, if only as a sample, and the ids of those."""
    runs = (
        ended_runs(fleet, spider) if replay.is_last else [named_source(fleet, spider, replay.run)]
    )
    lacking = None
    for run in runs:
        ids = {url: _page_for(fleet, run, url) for url in urls}
        if all(ids.values()):
            return run, list(dict.fromkeys(ids.values()))
        lacking = lacking or next(url for url in urls if not ids[url])
    which = f"No run of {spider} has" if replay.is_last else f"Run {replay.run} has not"
    raise UsageError(
        f"{which} kept a page of {fleet.inventory.redact(listed_url(lacking or urls[0]))}.",
        f"`fleet pages {spider}` lists what is kept.",
    )


def _page_for(fleet: Context, run: Run, url: str) -> str:
    """The one that a callback got, after any redirects. One that went wrong is preferred."""
    wanted = set(map(listed_url, spellings(fleet, url)))
    found = [
        (entry.status not in _REDIRECTS, entry.why is not None, entry.time, entry.id)
        for entry in pages_of(fleet, run).entries()
        if entry.has_claim and wanted & {entry.url, entry.first_url}
    ]
    return max(found)[-1] if found else ""
