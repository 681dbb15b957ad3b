"""Finding the run or the crawl that an operator means."""

from collections.abc import Iterable, Sequence

from fleet.context import Context
from fleet.crawls.view import CrawlView, find_crawl, view_of_run
from fleet.errors import UsageError
from fleet.jobs.snapshot import take_snapshot
from fleet.runs.broken import why_broken
from fleet.runs.report import label, outcomes_of
from fleet.store.project.runs import Run

LAST = "last"


def find_run(fleet: Context, spider: str | None, typed: str) -> Run:
    """By its id, or the spider's last."""
    runs = fleet.store.runs
    if typed.lower() == LAST:
        if latest := runs.latest(spider, 1):
            return latest[0]
        whose = find_crawl(fleet, spider).name if spider else fleet.inventory.project.name
        raise UsageError(f"{whose} has no runs yet.", "Begin one with `fleet run`.")
    run = runs.find(typed.lower())
    if run is None or not runs.is_kept(run):
        raise UsageError(
            f"There is no run '{typed}'.",
            "`fleet runs` lists those that were neither pruned nor lost in a restart of Redis.",
        )
    if spider not in (None, run.spider):
        raise UsageError(
            f"Run {run.id} is of the spider {run.spider}, not {spider}.", "Leave the spider out."
        )
    return run


def latest_runs(view: CrawlView) -> list[Run]:
    """Those that the last `fleet run` of the view's spider made, and those of its that are going.

    The oldest is first. A `start` puts the ones that have ended in the past, until it is reset.
    """
    fleet = view.crawl.fleet
    return latest_runs_of(fleet, [view], fleet.store.runs.going())[view.name]


def latest_runs_of(
    fleet: Context, views: Sequence[CrawlView], going: Iterable[Run]
) -> dict[str, list[Run]]:
    """`latest_runs` by spider, in a few calls for them all."""
    stored = fleet.store.runs
    batches, by_id = stored.last_batches([view.name for view in views]), dict[str, Run]()
    for view in views:
        runs = batches.get(view.name, [])
        if runs and runs[0].kind == "start":
            earlier = stored.latest(view.name) if view.is_vacant else []
            last = next((run for run in earlier if run.kind == "run"), None)
            runs = stored.of_batch(last.command, last.batch, view.name) if last else []
        by_id |= {run.id: run for run in runs}
    by_id |= {run.id: run for run in going}
    found: dict[str, list[Run]] = {view.name: [] for view in views}
    for run in sorted(by_id.values(), key=lambda run: run.created_at):
        found.get(run.spider, []).append(run)
    return found


def broken_among(fleet: Context, runs: Iterable[Run], *, named: bool = False) -> list[Run]:
    """Unless their spider was `named`, without those that are no longer meant to be run."""
    now, release = fleet.store.now(), fleet.store.releases.current()

    def is_retired(run: Run) -> bool:
        # One that never had a release may have failed for the very lack of its spider.
        is_removed = release and run.release and run.spider not in release.spiders
        return bool(is_removed) or not fleet.inventory.spider(run.spider).enabled

    return [run for run in runs if why_broken(run, now) and (named or not is_retired(run))]


def chosen_crawl(fleet: Context, spider: str | None, run: str | None) -> CrawlView:
    """What SPIDER and --run name, as Redis alone shows it."""
    if run is None:
        return find_crawl(fleet, required(spider))
    found = find_run(fleet, spider, run)
    if found.kind == "run":
        return view_of_run(take_snapshot(fleet, ()), found)
    current = fleet.store.runs.of_crawl(found.spider)
    if current is None or current.id != found.id:
        raise UsageError(
            f"Run {found.id} was begun by `fleet start`, and only its counts outlive its crawl.",
            f"`fleet runs --run {found.id}` shows them. Leave --run out for today's crawl.",
        )
    return find_crawl(fleet, found.spider)


def shown_crawl(
    fleet: Context, spider: str | None, run: str | None, *, for_failures: bool = False
) -> CrawlView:
    """For a command that only looks. A spider with no lasting crawl stands for its latest run."""
    view = chosen_crawl(fleet, spider, run)
    runs = latest_runs(view) if run is None else []
    if runs and view.is_vacant:
        return view_of_run(view.snapshot, run_to_show(fleet, runs, for_failures=for_failures))
    point_to_runs(view, runs)
    return view


def point_to_runs(view: CrawlView, runs: Sequence[Run]) -> None:
    """A lasting crawl that has no workers can be mistaken for the later `runs`."""
    if runs and not view.workers:
        told = f"This is {view.name}'s lasting crawl. For its latest run, add --run last."
        view.crawl.fleet.listener.tell(told)


def run_to_show(fleet: Context, runs: Sequence[Run], *, for_failures: bool = False) -> Run:
    """Of a spider's latest, preferably one that has something to show. The listener is told."""
    among = [run for run in runs if for_failures and run.failed] or runs
    run = max(among, key=lambda run: (run.outcome == "running", run.attempts > 0, run.created_at))
    others = ""
    if len(runs) > 1:
        tally = ", ".join(f"{count:,} {name}" for name, count in outcomes_of(runs).items())
        others = f" `fleet runs {run.spider}` lists its {len(runs):,} latest: {tally}."
    fleet.listener.tell(f"This is run {run.id} of {fleet.inventory.redact(label(run))}.{others}")
    return run


def refuse_without_run(view: CrawlView, command: str) -> None:
    """For a command that removes or changes data, which never takes a spider to mean a run."""
    if view.is_vacant and latest_runs(view):
        raise UsageError(
            f"{view.name} has only runs, and no lasting crawl. Nothing was changed.",
            f"Name a run, as in `fleet {command} --run last`.",
        )


def required(spider: str | None) -> str:
    if spider is None:
        raise UsageError("No spider was named.", "Name one, or give --run ID.")
    return spider
