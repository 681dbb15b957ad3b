"""`run`, `runs` and `try`: crawls that have an end."""

import csv
import shlex
from collections.abc import Sequence
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.commands.failures import by_reason
from fleet.cli.item_view import ItemView
from fleet.cli.main import example
from fleet.cli.options import (
    export_options,
    fleet_command,
    input_options,
    option,
    run_option,
    scrapy_options,
    spider_argument,
    timeout_option,
    with_options,
)
from fleet.cli.run_view import (
    MANY_RUNS,
    RunProgress,
    broken_list,
    change,
    changes_of,
    check_results,
    coverage,
    ended_runs,
    live_warnings,
    notes,
    outcome,
    repeats,
    runs_table,
    savings,
    started,
)
from fleet.cli.terminal import Terminal
from fleet.cli.text import Lines, counted, duration, note, number, plain, table, warning
from fleet.commands.runs import Ran, RunList
from fleet.commands.trials import Tried, TriedAll
from fleet.jobs.logs import abridge
from fleet.local.process import unwinding_on_signals
from fleet.outputs.batch import Batch
from fleet.runs.report import RunStatus
from fleet.runs.verdict import describe

SHOWN_RUNS = 20
SHOWN_ITEMS = 20
SHOWN_ERRORS = 3


def _values(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    each: dict[str, list[str]] = {}
    for name, sign, text in (pair.partition("=") for pair in given):
        if not (name and sign):
            raise click.BadParameter("write it as NAME=A,B,C.")
        rows = csv.reader(text.splitlines(), skipinitialspace=True)
        each.setdefault(name, []).extend(value for row in rows for value in row if value)
    return each


_replay_options = with_options(
    option(
        "--replay",
        metavar="ID",
        shell_complete=completion.runs,
        help="Take the pages that this run kept, or `last`, and send no request.",
    ),
    option("--fetch-missing", help="In a replay, fetch the pages that were not kept."),
)


@click.command(
    "run",
    epilog=example(
        "fleet run books -o books.csv",
        "fleet run --all -o 'out/{spider}/{date}.jsonl'",
        "fleet run prices --each region=eu,us,jp --retries 2 -o '{region}.csv'",
        "fleet run books --workers 6 -o books.csv",
        "fleet run --broken",
        "fleet run books --replay last -o books.csv",
        "fleet run books --changes 'changes/{date}.jsonl'",
    ),
)
@click.argument("spiders", nargs=-1, metavar="[SPIDER]...", shell_complete=completion.spiders)
@option("--all", help="Run every spider that is enabled.")
@option("--broken", help="Repeat the runs that `fleet runs --broken` lists, just as they were.")
@option(
    "-o",
    "--output",
    metavar="DEST",
    help="A file, s3:// URL or database, as for `fleet items`. It can have {spider}, {run}, "
    "{date}, {time} and any argument's name in braces.",
)
@option(
    "--changes",
    metavar="DEST",
    help="Write the items that were added, changed or removed since the last run, as for -o.",
)
@scrapy_options()
@option(
    "--each",
    multiple=True,
    metavar="NAME=A,B",
    callback=_values,
    help="Make a run for each of these values of an argument.",
)
@option("--workers", help="Share each run among N workers in all.")
@option("--max-pages", help="End each run after N pages.")
@option(
    "--retries",
    help="Try again up to N times if a run crashes, loses its host or has no page succeed.",
)
@option("--priority", help="Runs with a higher one get a slot first.")
@option("--time-limit", metavar="TIME", help="Fail a run that takes longer than this, such as 2h.")
@option("--keep-pages", help="Keep every response, for `fleet pages`.")
@option("--full", help="Fetch every page, even for a spider that is incremental.")
@_replay_options
@option("--pipelines", help="In a replay, keep the project's pipelines and feeds on.")
@option("--detach", help="Return at once, and leave the runs to a supervisor.")
@timeout_option
@export_options
@option("--overwrite", help="Replace the file even if no run wrote it.")
@option("--append", help="Add to the file, once the run is done.")
@input_options
@fleet_command(Fleet.run)
def run_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Ran:
    """Run each SPIDER to its end on the least busy host, and wait.

    SPIDER may be a glob, in quotes. Any spider that works under `scrapy crawl` can be run. The
    exit status is 0 if all runs are done, 3 if some are, and 1 if none is. It is 5 if one is
    rejected by a check. Ctrl-C leaves them going, and the same command joins them again.
    """
    result = fleet.run(on_progress=RunProgress(terminal), **options)
    return terminal.show(result, render_run, terminal.width, options["spiders"])


def render_run(result: Ran, width: int, spiders: Sequence[str] = ()) -> Lines:
    if not result.runs:
        whose = f" of {', '.join(spiders)}" * bool(spiders)
        yield f"No run{whose} is broken, so nothing was run."
    elif result.detached:
        if len(result.runs) <= MANY_RUNS:
            yield runs_table(result.runs, width)
        which = result.runs[0].id if len(result.runs) == 1 else "ID"
        yield f"Queued {counted(len(result.runs), 'run')}. `fleet wait --run {which}` waits."
    else:
        yield from ended_runs(result.runs, width)


@click.command("runs", epilog=example("fleet runs --broken", "fleet runs books --run last"))
@spider_argument
@run_option("Show this run, with its fields, checks and stats.")
@option(
    "--accept",
    metavar="ID",
    shell_complete=completion.runs,
    help="Publish this run's rejected output, and compare later runs with it.",
)
@option("--broken", help="Only the latest run of each spider and arguments, if that is broken.")
@option(
    "--since",
    metavar="WHEN",
    help="Only runs that began, or broke, since then: 12h, yesterday or 2026-01-31.",
)
@option("--schedule", metavar="NAME", help="Only this schedule's runs.")
@option("--dismiss", help="With --run or --broken, stop counting those runs as broken.")
@option("-n", "--limit", help=f"Runs to list. Default: {SHOWN_RUNS}; with --json or --broken, all.")
@fleet_command(Fleet.runs)
def runs_command(fleet: Fleet, terminal: Terminal, limit: int | None, **options: Any) -> RunList:
    """List the runs of SPIDER, which may be a glob, or of all spiders, latest first.

    The Change column compares a run's items with the last good run of that spider and arguments.
    +/~/- counts the items that --changes found added, changed and removed, and Same counts the
    pages that were unchanged. A narrow terminal gets fewer columns.
    """
    is_whole = terminal.as_json or options["broken"]
    result = fleet.runs(limit=limit or (None if is_whole else SHOWN_RUNS), **options)
    if options["dismiss"]:
        return terminal.show(result, lambda done: [f"Dismissed {counted(len(done.runs), 'run')}."])
    is_filtered = options["since"] is not None or options["schedule"] is not None
    if options["broken"]:
        return terminal.show(result, render_broken, terminal.width, options["spider"], is_filtered)
    if options["accept"] is not None:
        return terminal.show(result, lambda listed: render_accepted(listed.runs[0], terminal.width))
    if options["run"] is not None:
        return terminal.show(result, lambda listed: render_one_run(listed.runs[0]))
    return terminal.show(result, render_runs, terminal.width, is_filtered=is_filtered)


def render_accepted(run: RunStatus, width: int) -> Lines:
    if any(check.is_missed for check in run.checks):
        yield from ended_runs([run], width)
    else:
        yield from notes([run])
        yield f"Run {run.id} was not rejected, so it had nothing to publish."


def render_broken(result: RunList, width: int, spider: str | None, is_filtered: bool) -> Lines:
    if not result.runs:
        yield "No such run is broken." if spider or is_filtered else "No run is broken."
        return
    yield from broken_list(result.runs, width)
    more = f" {result.older:,} more are not shown (see --limit)." * bool(result.older)
    again = shlex.join(["fleet", "run", "--broken", *filter(None, [spider])])
    yield f"{counted(len(result.runs), 'broken run')}.{more} After a fix, run `{again}`."
    yield "For one that needs no repeat, run `fleet runs --run ID --dismiss`."


def render_runs(result: RunList, width: int, *, is_filtered: bool = False) -> Lines:
    if result.runs:
        yield runs_table(result.runs, width, history=True)
        yield from live_warnings(result.runs)
        latest_by_spider = {run.spider: run for run in reversed(result.runs)}
        for run in latest_by_spider.values():
            if run.reason:
                yield plain(f"{run.id}: {run.reason}", "red")
    elif is_filtered:
        yield "There are no such runs."
    else:
        yield "There are no runs yet. Begin one with `fleet run`."
    if result.older:
        yield note(f"{counted(result.older, 'older run')} not shown (see --limit).")


def render_one_run(run: RunStatus) -> Lines:
    since = f" ({change(run)} since run {run.previous})" if run.items_change is not None else ""
    has_begun = run.started_at is not None
    facts: dict[str, str | Text | None] = {
        "Run": f"{run.id}, begun by `fleet {run.command}`",
        "Spider": run.label,
        "Outcome": outcome(run),
        "Replay of": run.replay_of,
        "Repaired by": run.repaired_by,
        "Release": run.release,
        "Hosts": ", ".join(run.hosts),
        "Started": started(run, "%Y-%m-%d %H:%M:%S"),
        "Time": duration(run.seconds) if has_begun else None,
        "Pages": number(run.pages) if has_begun else None,
        "Unchanged": savings([run]) if run.builds_on and has_begun else None,
        "Not trusted": ", ".join(run.distrusted),
        "Items": number(run.items) + since if has_begun else None,
        "Repeats": f"{run.repeated:,} dropped by unique" if run.repeated else None,
        "Failed": number(run.failed) if has_begun else None,
        "Output": run.output,
        "Changes": "\n".join(changes_of(run)),
        "Feeds": "\n".join(run.feeds),
        "Files": "\n".join(run.files_in),
        "Files left": run.files_left.where if run.files_left else "",
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, fact in facts.items():
        if fact:
            grid.add_row(name, plain(fact) if isinstance(fact, str) else fact)
    yield grid
    yield from live_warnings([run]) if run.is_going else notes([run])
    yield from check_results(run.checks)
    yield from coverage(run.fields, run.previous, run.previous_fields)
    if run.stats:
        yield Text()
        yield table(("Scrapy's stat", "Value"), ((name, _stat(v)) for name, v in run.stats.items()))


def _stat(value: object) -> str:
    return number(value) if type(value) is int or type(value) is float else str(value)


@click.command(
    "try",
    epilog=example(
        "fleet try books --url https://example.com/book/1 --pages 1",
        "fleet try --all --replay last",
    ),
)
@spider_argument
@option("--all", help="With --replay last, try every spider that has kept pages.")
@option(
    "--url",
    "urls",
    multiple=True,
    metavar="URL",
    help="Start here, in place of its own start. With --replay, take only this page.",
)
@option("--pages", help="Pages to crawl.")
@scrapy_options()
@option("--pipelines", help="Keep its pipelines, feeds and extensions on.")
@_replay_options
@fleet_command(Fleet.try_)
def try_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Tried | TriedAll:
    """Run SPIDER from the working folder for a few pages on one host, and show what it gave.

    It makes no release and touches no other crawl. The exit status is 1 if no page succeeded, and
    5 if too many failed or a field is empty too often. A replay also exits 5 if the code raises.
    """
    with unwinding_on_signals():
        result = fleet.try_(**options)
    terminal.end_progress()
    if isinstance(result, TriedAll):
        return terminal.show(result, render_all_tried)
    if not terminal.as_json:
        view = ItemView(terminal.out)
        view.show(Batch("", result.items[:SHOWN_ITEMS]))
        if view.hidden:
            terminal.tell(f"No room for: {', '.join(view.hidden)}. --json has every field.")
    return terminal.show(result, render_try)


def render_try(result: Tried) -> Lines:
    yield from coverage(result.fields, result.previous, result.previous_fields)
    yield from check_results(result.checks)
    if result.failures:
        yield from (Text(), *by_reason(result.failures))
    for group in result.errors[:SHOWN_ERRORS]:
        yield from (Text(), plain(f"{group.count:,} x {group.summary}", "red"))
        yield abridge(group.example.text)
    if more := len(result.errors[SHOWN_ERRORS:]):
        yield f"--json has {counted(more, 'more kind')} of error."
    yield Text()
    yield from map(warning, result.warnings)
    yield from (plain(describe(check), "red") for check in result.checks if check.is_missed)
    if result.detail:
        yield plain(result.detail, "red" if result.outcome == "failed" else "yellow")
    yield from repeats(result.repeated)
    figures = {"page": result.pages, "item": result.items_total, "failure": result.failed}
    known = ", ".join(counted(n, noun) for noun, n in figures.items() if n is not None)
    first = f" The first {SHOWN_ITEMS} items are shown." * (len(result.items) > SHOWN_ITEMS)
    source = f", with the pages of run {result.replay_of}" * bool(result.replay_of)
    yield f"Tried {result.spider} on {result.host}{source}: {known}.{first}"


def render_all_tried(result: TriedAll) -> Lines:
    broken = [trial for trial in result.trials if trial.exit]
    for trial in broken:
        yield plain(f"{trial.spider}: {trial.cause}", "red")
        yield from (plain(f"  {group.summary}") for group in trial.errors[:1])
    if broken:
        yield f"`fleet try {broken[0].spider} --replay last` shows more."
    passed, skipped = len(result.trials) - len(broken), len(result.skipped)
    left_out = f" Skipped {skipped:,} with no kept pages." * bool(skipped)
    tried = counted(len(result.trials), "spider")
    yield f"Tried {tried}: {passed:,} passed, {len(broken):,} did not.{left_out}"
