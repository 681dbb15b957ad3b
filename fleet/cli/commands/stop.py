"""`stop` and `reset`: the end of a crawl's workers, and of what it has stored."""

from typing import Any

import click

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option, run_option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import UNKNOWN, Lines, counted, green_or_red, plain, problems, table
from fleet.commands.stop import Reset, Stopped
from fleet.errors import Exit
from fleet.jobs.stopping import FORCE_SECONDS, STOP_SECONDS
from fleet.names import run_of


@click.command("stop", epilog=example("fleet stop fbs --host a"))
@spider_argument
@run_option("Only this run.")
@option(
    "--timeout", help=f"Seconds to wait. Default: {STOP_SECONDS}; with --force, {FORCE_SECONDS}."
)
@option(
    "--job",
    metavar="ID",
    shell_complete=completion.open_jobs,
    help="Only this job. The end of its id is enough.",
)
@option("--force", help="Kill the jobs that still run after the timeout.")
@fleet_command(Fleet.stop)
def stop_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Stopped:
    """Stop SPIDER's runs and lasting crawl, or those of all spiders.

    Workers finish the pages that they have begun. `fleet start` resumes a lasting crawl.
    """
    narrowed = fleet.select(options["hosts"], options["groups"]).narrowed
    one_job = options["job"] is not None
    return terminal.show(fleet.stop(**options), render_stop, one_job=one_job, narrowed=narrowed)


def render_stop(result: Stopped, *, one_job: bool = False, narrowed: bool = False) -> Lines:
    rows = [
        (end.host or UNKNOWN, end.spider, end.job, green_or_red(end.outcome, ok=end.gone))
        for end in result.jobs
    ]
    if rows:
        yield table(("Host", "Spider", "Job", "Result"), rows)
    yield from problems(result.hosts)
    if late := sum(end.outcome == "still running" for end in result.jobs):
        yield (
            f"Still running: {counted(late, 'job')}. Run `fleet stop` again to wait longer, "
            "or add --force to kill."
        )
    elif gone := sum(end.gone and not run_of(end.job) for end in result.jobs):
        runs = f" and {counted(len(result.runs), 'run')}" * bool(result.runs)
        yield f"Stopped {counted(gone, 'job')}{runs}. {_what_next(result, one_job, narrowed)}"
    elif result.runs:
        yield f"Stopped {counted(len(result.runs), 'run')}. See `fleet runs`."
    elif result.jobs:
        yield "`fleet runs` shows how their runs stand. A shared one goes on while it has a worker."
    elif result.exit is Exit.OK:
        nothing = "Nothing was running on these hosts." if narrowed else "Nothing was running."
        yield "That job was not running." if one_job else nothing


def _what_next(result: Stopped, one_job: bool, narrowed: bool) -> str:
    if names := ", ".join(result.not_resumable):
        return f"Redis holds no queue for {names}, so fleet has nothing to resume from."
    if one_job:
        return "`fleet start` replaces it."
    return "Any workers on other hosts go on." if narrowed else "`fleet start` resumes the crawl."


@click.command("reset", epilog=example("fleet reset fbs", "fleet reset fbs --dupefilter --yes"))
@spider_argument
@run_option("Discard this run, with its items.")
@option("--seeds", help="Clear the start URLs that still wait.")
@option("--queue", help="Clear the queued requests.")
@option("--dupefilter", help="Clear the dupefilter.")
@option("--failed", help="Clear the list of failures.")
@option("--items", help="Clear the scraped items.")
@option("--all", help="Clear all of these, items too.")
@option("--changes", help="Only forget the items that --changes compares runs with.")
@option("--ignore-unreachable", help="Go on even if a host does not answer.")
@fleet_command(Fleet.reset)
def reset_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Reset:
    """Clear SPIDER's lasting crawl: its seeds, queue, dupefilter and failures.

    With options, it clears only the parts that they name. It shows the counts and asks first, and
    refuses while workers run.
    """
    return terminal.show(fleet.reset(**options), render_reset)


def render_reset(result: Reset) -> Lines:
    outcomes = ((result.cleared, plain("cleared", "green")), (result.kept, plain("kept")))
    rows = [
        (size.part, size.count, outcome, size.key or "")
        for sizes, outcome in outcomes
        for size in sizes
    ]
    yield table(("Part", ">Entries", "Result", "Key"), rows)
