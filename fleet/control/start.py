"""Getting a lasting crawl ready for its workers: its desired state, its seeds and its run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleet.crawls.crawl import refuse_wrong_types
from fleet.crawls.dates import dated_run, note_made
from fleet.crawls.ownership import begins_anew, claim_keys
from fleet.crawls.seeding import Seeded, Seeder, Target, target_for
from fleet.crawls.view import CrawlView, given_count, look_again
from fleet.errors import FleetError, UsageError
from fleet.findings.keys import earlier_crawl
from fleet.findings.table import refuse_unfit, warn_of
from fleet.inventory.hosts import Workers
from fleet.names import new_run_id
from fleet.placeholders import Times
from fleet.redaction import MASK, is_secret
from fleet.results import values_of
from fleet.runs.record import keep_pages_for, prune, totals, with_counts
from fleet.seeds import SeedInput, Spool
from fleet.specs import wanted_dupefilter
from fleet.store.advice import cannot_keep_unique
from fleet.store.project.runs import Run
from fleet.store.project.spiders import Arguments, DesiredState


@dataclass(frozen=True)
class StartOptions:
    """None for the workers, the arguments or the settings stands for those of the last start."""

    seeds: SeedInput
    priority: int | None
    workers_per_host: Workers | None
    args: Mapping[str, str] | None
    settings: Mapping[str, str] | None
    fresh: bool
    close_when_done: bool
    max_pages: int | None
    due: Times | None = None  # What a schedule's dates go by.


def as_asked(view: CrawlView, options: StartOptions) -> CrawlView:
    """With the desired state that the options ask for. What they leave out stays as it was."""
    before, tell = view.desired, view.crawl.fleet.listener.tell
    if options.fresh and view.workers:
        raise UsageError(
            f"--fresh would clear the crawl under {len(view.workers)} running worker(s).",
            f"Run `fleet stop {view.name}` first.",
        )
    last = DesiredState() if options.fresh else before
    kept_args = last.args_as_written if options.args is None else {}
    kept_settings = last.settings if options.settings is None else {}
    hosts, count = [host.name for host in view.crawl.fleet.hosts], options.workers_per_host
    pools = {
        pool: sorted({*members, *before.pools.get(pool, ())})
        for pool, members in view.crawl.fleet.whole_pools.items()
    }
    last_counts: dict[str, Workers] = {**before.workers, **dict.fromkeys(before.auto_hosts, "auto")}
    counts = last_counts | ({} if count is None else dict.fromkeys([*hosts, *pools], count))
    desired = replace(
        _with_args(view, options.args or kept_args, options),
        settings=dict(options.settings or kept_settings),
        workers=before.workers | {host: n for host, n in counts.items() if n != "auto"},
        started_hosts=sorted({*before.started_hosts, *hosts}),
        auto_hosts=sorted(host for host, n in counts.items() if n == "auto"),
        pools=before.pools | pools,
    )
    asked = desired.args_as_written, desired.settings
    if view.workers and asked != (before.args_as_written, before.settings):
        running_with = _as_flags(before.args_as_written, before.settings) or "no -a or -s"
        raise UsageError(
            f"Workers are already running with {running_with}. All workers of a crawl share the "
            "same arguments and settings.",
            f"Change them with `fleet restart`, or after `fleet stop {view.name}`.",
        )
    if kept := _as_flags(kept_args, kept_settings):
        tell(f"Keeping {kept} from the last start.")
    if count is None and (same := {str(n) for host, n in counts.items() if host in hosts}):
        tell(f"Keeping -n {', '.join(sorted(same))} from the last start.")
    return replace(view, desired=desired)


def _with_args(view: CrawlView, written: Mapping[str, str], options: StartOptions) -> DesiredState:
    """A crawl keeps its dates for as long as it has workers, or is paused."""
    fleet, before = view.crawl.fleet, view.desired
    anew = view.desired_with(written, options.due or Times(view.snapshot.now))
    if options.fresh or not before.dates or written != before.args_as_written:
        return anew
    run = fleet.store.runs.of_crawl(view.name)
    if not (view.workers or (_is_paused(view) and run and run.outcome != "done")):
        return anew
    if anew.dates != before.dates:
        fleet.listener.tell(f"Keeping the dates from the start on {before.dated_at!s:.10}.")
    return view.desired_with(written)


def _is_paused(view: CrawlView) -> bool:
    return bool(view.counts.remaining and not view.counts.close_limit)


def begin(
    before: CrawlView, view: CrawlView, options: StartOptions, seeds: Spool
) -> tuple[Run, Seeded]:
    """Begin the run that this start belongs to. The last one must have been settled."""
    fleet = view.crawl.fleet
    earlier = fleet.store.runs.of_crawl(view.name)
    # With requests in flight, its workers died, and this resumes it.
    may_be_over = not (options.fresh or before.counts.in_flight)
    if may_be_over and begins_anew(view, earlier, has_seeds=seeds.count > 0):
        fleet.listener.tell("A new crawl begins, as its project does not persist the last one.")
        options = replace(options, fresh=True)
    run = _next_run(view, earlier, fresh=options.fresh)
    seeded, resumes = _prepare(view, options, seeds, run)
    run = replace(run, is_resumed=run.is_resumed or resumes)
    _record_start(view, run)
    warn_of(fleet, prune(fleet, [view.name]))
    return run, seeded


def _prepare(view: CrawlView, options: StartOptions, seeds: Spool, run: Run) -> tuple[Seeded, bool]:
    """Check everything first, and then clear, seed and set the crawl's end as asked.

    Also returns whether this resumes a crawl that had paused or ended.
    """
    fleet, records = view.crawl.fleet, view.crawl.records
    target = target_for(view.crawl, seeds, options.priority) if seeds.count else None
    _refuse(view, options)
    claim_keys(view)
    for pipeline in view.info.doubted_pipelines if view.info else ():
        fleet.listener.tell(
            f"{pipeline} stores exactly once the items that it passes to super().process_item(). "
            "If it writes to Redis directly, a crash may store an item twice."
        )

    if options.fresh:
        records.start_over()
    elif not any(worker.foreign for worker in view.workers):
        records.restore_frontier()  # After a `stop` that was interrupted.
    records.use_dupefilter(wanted_dupefilter(view.config))
    view = look_again(view)

    reopened = not view.has_work and _reopen(view, target)
    is_at_work = view.workers and view.has_work
    resumes = not (reopened or is_at_work) and records.skips_earlier_pages(view.counts)
    if not view.workers:
        records.never_end()
        records.forget_close_reasons(view.counts)
    if view.counts.close_limit or not view.workers:
        records.restart_close_limits(view.counts)
    records.note_start(view.counts)
    if not run.revision:  # A new one. Before the seeds, as idle workers take them at once.
        records.coverage.clear()
    keep_pages_for(view.crawl, run, is_new=not run.revision)
    seeded = Seeder(fleet, target, seeds, once=True).run() if target else Seeded(view.name)
    starts_over = not (view.keys.queue or view.workers)  # Its queue ended with its workers.
    if reopened or starts_over or (seeded.added and not view.has_work):
        records.begin_round(view.counts)
        records.forget_deaths(view.counts, [worker.job for worker in view.workers])
    # After the seeds, or workers that are idle now would close at once.
    records.end_when(done=options.close_when_done, more_pages=options.max_pages)
    view.crawl.save_desired(view.desired)
    return seeded, resumes


def _refuse(view: CrawlView, options: StartOptions) -> None:
    if view.info and not view.mode.has_runtime and (options.close_when_done or options.max_pages):
        raise UsageError(
            f"--close-when-done and --max-pages need the worker runtime. {view.info.warnings[0]}",
            f"Use `fleet wait {view.name} && fleet stop {view.name}`.",
        )
    if view.config.unique and view.info and (exposed := view.info.gets_repeats(is_lone=False)):
        raise UsageError(
            f"{cannot_keep_unique(exposed)} in a lasting crawl.",
            f"Use `fleet run {view.name}`, or remove unique under [spiders.{view.name}].",
        )
    _refuse_repeated_crawl(view)
    refuse_wrong_types(view.counts)
    refuse_unfit(view, fresh=options.fresh)


def _refuse_repeated_crawl(view: CrawlView) -> None:
    hosts = [host for host in view.crawl.fleet.hosts if view.wanted_on(host)]
    count = len({*(host.name for host in hosts), *(worker.host for worker in view.workers)})
    is_asked_for = view.crawl.fleet.are_hosts_named or all(
        given_count(view.desired, h) for h in hosts
    )
    if view.is_ordinary and count > 1 and not is_asked_for:
        raise UsageError(
            f"{view.name} has no queue in Redis, so each of {count} hosts would crawl all of it.",
            f"`fleet run {view.name}` crawls it once, and can share it with --workers. To start "
            "it anyway, name its hosts with --host, or give -n.",
        )


def _reopen(view: CrawlView, target: Target | None) -> bool:
    """Begin a new round of a finished crawl if recrawl_after allows it, and otherwise warn."""
    fleet, age = view.crawl.fleet, view.config.recrawl_after
    if age and (target or (view.info and view.info.starts_once)) and view.crawl.records.reopen(age):
        fleet.listener.tell("Its last round is older than recrawl_after, so a new one begins.")
        return True
    if target or not view.workers:
        warn_of(fleet, earlier_crawl(view), view.name)
    return False


def _next_run(view: CrawlView, earlier: Run | None, *, fresh: bool) -> Run:
    """The run that a `start` belongs to. Call it before anything is cleared or seeded."""
    asked = view.desired
    if earlier and not fresh and (earlier.is_going or _is_paused(view) or earlier.pages == 0):
        run = earlier
    else:
        base = {name: total or 0 for name, total in totals(view).items()}
        if fresh:  # Which keeps only the item list.
            base = {"items": view.counts.items_total or 0}
        now = view.crawl.fleet.store.now()
        run = Run(new_run_id(), view.name, now, "start", attempts=1, started_at=now, base=base)
    run = replace(run, **values_of(Arguments, asked))
    return replace(
        dated_run(view.crawl.fleet, run, Times(view.snapshot.now)),
        outcome="running",
        is_dismissed=False,
        detail=None,
        ended_at=None,
        release=view.release,
        placement=dict.fromkeys({*run.placement, *asked.started_hosts}, 0),
    )


def _record_start(view: CrawlView, run: Run) -> None:
    runs = view.crawl.fleet.store.runs
    if run.revision:
        runs.update(run.id, lambda last: replace(run, revision=last.revision, output=last.output))
    else:
        for other in runs.open():
            if (other.kind, other.spider) == ("start", run.spider) and other.is_going:
                runs.save(replace(other, outcome="stopped", ended_at=run.started_at))
        view.crawl.records.stats.clear()
        runs.save(run)
    runs.attach(run)
    note_made(view.crawl.fleet.store, run)


def record_failed_start(view: CrawlView, run: Run, error: FleetError) -> None:
    failed = replace(with_counts(run, view), outcome="failed", detail=error.cause)
    view.crawl.fleet.store.runs.update(
        run.id, lambda last: replace(failed, revision=last.revision, ended_at=last.started_at)
    )


def _as_flags(args: Mapping[str, str], settings: Mapping[str, str]) -> str:
    return " ".join(
        f"{flag} {name}={MASK if is_secret(name, value) else value}"
        for flag, values in (("-a", args), ("-s", settings))
        for name, value in values.items()
    )
