"""How the rules of `throttle` and `exclude` reach runs.

A spider's rules are among its lasting crawl's records, and a run's own are in the run's record.
Workers follow only their crawl's, and on a Cluster each attempt is in another slot. So an attempt
gets a copy of both as it begins, and again whenever either changes.
"""

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.view import CrawlView, Mode, view_of_run
from fleet.errors import UsageError
from fleet.runs.lookup import chosen_crawl, find_run, latest_runs
from fleet.runs.record import runs_locked
from fleet.store.crawl.exclusions import Rule
from fleet.store.project.runs import Run


def limits_of(crawl: Crawl) -> dict[str, float]:
    """By domain. A run's own limit takes the place of its spider's."""
    of_spider = Crawl(crawl.fleet, crawl.name).records.rate_limits.throttled()
    return of_spider | (crawl.run.own_limits if crawl.run else {})


def exclusions_of(crawl: Crawl) -> set[Rule]:
    of_spider = Crawl(crawl.fleet, crawl.name).records.exclusions.rules()
    return {*of_spider, *map(Rule.of_field, crawl.run.own_exclusions if crawl.run else ())}


def copy_rules(attempt: Crawl) -> None:
    attempt.records.rate_limits.replace(limits_of(attempt))
    attempt.records.exclusions.replace(exclusions_of(attempt))


def crawl_to_steer(fleet: Context, spider: str | None, run: str | None) -> CrawlView:
    """A run's, or the lasting one, whose rules are the spider's."""
    fleet.require_own_project()
    view = chosen_crawl(fleet, spider, run)
    if run is not None and view.crawl.run is None:
        raise UsageError(
            f"That run was begun by `fleet start`, and has no rules but {view.name}'s.",
            f"Name {view.name} in place of --run.",
        )
    return view


def who_must_follow(view: CrawlView) -> list[CrawlView]:
    """The crawls that tell whether a new rule can hold. The latest run stands for those to come."""
    if run := view.crawl.run:
        if not run.is_going:
            raise UsageError(
                f"Run {run.id} has ended.", f"For later runs, name {view.name} in place of --run."
            )
        return [view]
    runs = latest_runs(view)
    running = [run for run in runs if run.outcome == "running"]
    views = [view_of_run(view.snapshot, run) for run in running or runs[-1:]]
    # `start` refuses rules that it can't enforce, so they need only suit the runs until then.
    return [view, *views] if view.workers or not (runs or view.is_only_for_runs) else views


def would_ignore_rules(view: CrawlView) -> bool:
    """A worker that has yet to load its spider finds out for itself, and then fetches nothing."""
    lacks_it = view.mode is Mode.PLAIN or not view.inventory.project.runtime
    return lacks_it or (view.mode.has_runtime and bool(view.plain_workers))


def pass_on_rules(view: CrawlView) -> list[CrawlView]:
    """Once the rules of the view's spider or run have changed. Returns every crawl that has them.

    The view's own is first.
    """
    fleet, only = view.crawl.fleet, view.crawl.run_id

    def going() -> list[Run]:
        runs = fleet.store.runs.going()
        return [run for run in runs if run.spider == view.name and only in (None, run.id)]

    views = []
    if going():
        with runs_locked(fleet, LOCK_WAIT_SECONDS):  # Or one could begin with the earlier rules.
            views = [view_of_run(view.snapshot, r) for r in going() if r.outcome == "running"]
            for each in views:
                copy_rules(each.crawl)
    if only:
        return views or [view_of_run(view.snapshot, find_run(fleet, None, only))]
    if views:
        fleet.listener.tell(f"This holds at once for {len(views):,} running run(s) of {view.name}.")
    return [view, *views]
