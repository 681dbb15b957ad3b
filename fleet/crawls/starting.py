"""Getting a crawl ready for its workers: its desired state, its dupefilter and its seeds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from fleet.crawls.crawl import Crawl, refuse_wrong_types
from fleet.crawls.dupefilters import dupefilter_concerns, refuse_unfit_dupefilter
from fleet.crawls.ownership import claim_keys, shares_frontier
from fleet.crawls.seeding import Seeded, Seeder, Target, target_for
from fleet.crawls.view import CrawlView, given_count, look_again
from fleet.crawls.warnings import missing_guarantees, warn_of
from fleet.errors import UsageError
from fleet.inventory.hosts import Workers
from fleet.inventory.settings import RESERVED_SETTINGS
from fleet.redaction import MASK, is_secret
from fleet.seeds import SeedInput, Spool
from fleet.specs import wanted_dupefilter
from fleet.store.advice import cannot_keep_unique, unenforceable
from fleet.store.project.runs import Run
from fleet.store.project.spiders import DesiredState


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


def refuse_reserved_settings(settings: Mapping[str, str]) -> None:
    for name in settings.keys() & RESERVED_SETTINGS:
        raise UsageError(
            f"-s {name} is refused: fleet sets it from the inventory.", RESERVED_SETTINGS[name]
        )


def as_asked(view: CrawlView, options: StartOptions) -> CrawlView:
    """With the desired state that the options ask for. What they leave out stays as it was."""
    before, tell = view.desired, view.crawl.fleet.operator.tell
    if options.fresh and view.workers:
        raise UsageError(
            f"--fresh would clear the crawl under {len(view.workers)} running worker(s).",
            f"Run `fleet stop {view.name}` first.",
        )
    last = DesiredState() if options.fresh else before
    kept_args = last.args if options.args is None else {}
    kept_settings = last.settings if options.settings is None else {}
    hosts, count = [host.name for host in view.crawl.fleet.hosts], options.workers_per_host
    pools = {
        pool: sorted({*members, *before.pools.get(pool, ())})
        for pool, members in view.crawl.fleet.whole_pools.items()
    }
    last_counts: dict[str, Workers] = {**before.workers, **dict.fromkeys(before.auto_hosts, "auto")}
    counts = last_counts | ({} if count is None else dict.fromkeys([*hosts, *pools], count))
    desired = DesiredState(
        args=dict(options.args or kept_args),
        settings=dict(options.settings or kept_settings),
        workers=before.workers | {host: n for host, n in counts.items() if n != "auto"},
        started_hosts=sorted({*before.started_hosts, *hosts}),
        auto_hosts=sorted(host for host, n in counts.items() if n == "auto"),
        pools=before.pools | pools,
    )
    if view.workers and (desired.args, desired.settings) != (before.args, before.settings):
        running_with = _as_flags(before.args, before.settings) or "no -a or -s"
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


def begins_anew(view: CrawlView, earlier: Run | None, *, has_seeds: bool) -> bool:
    """Whether this start follows a crawl that is over, of a project that keeps none.

    Scrapy-Redis would have cleared it as it closed. fleet leaves that until there is something new
    to crawl, so that the failures can still be listed and retried.
    """
    info, counts = view.info, view.counts
    if info is None or info.persists or view.workers or view.config.recrawl_after:
        return False
    if not (counts.finished or counts.all_pages):  # Its dupefilter is then someone else's work.
        return False
    if view.crawl.records.failures.are_being_retried() or shares_frontier(view):
        return False
    if counts.close_limit or view.state() == "done":
        return has_seeds or info.starts_once
    # Start URLs may have been added since it was done.
    was_done = earlier is not None and earlier.outcome == "done"
    return was_done and 0 < counts.remaining == counts.seeds


def prepare(
    view: CrawlView, options: StartOptions, seeds: Spool, *, is_new_run: bool
) -> tuple[Seeded, bool]:
    """Check everything first, and then clear, seed and set the crawl's end as asked.

    Also returns whether this resumes a crawl that had paused or ended.
    """
    fleet, records = view.crawl.fleet, view.crawl.records
    target = target_for(view.crawl, seeds, options.priority) if seeds.count else None
    _refuse_unfit(view, options)
    claim_keys(view)
    warn_of(fleet, missing_guarantees(view, view.workers), about=view.name)
    for pipeline in view.info.doubted_pipelines if view.info else ():
        fleet.operator.tell(
            f"{pipeline} stores exactly once the items that it passes to super().process_item(). "
            "If it writes to Redis directly, a crash may store an item twice."
        )
    warn_of(fleet, rules_in_force(view.crawl))

    if options.fresh:
        records.start_over()
    elif not any(worker.foreign for worker in view.workers):
        records.restore_frontier()  # After a `stop` that was interrupted.
    records.use_dupefilter(wanted_dupefilter(view.config))
    view = look_again(view)
    warn_of(fleet, dupefilter_concerns(view), about=view.name)

    reopened = not view.has_work and _reopen(view, target)
    is_at_work = view.workers and view.has_work
    resumes = not (reopened or is_at_work) and records.skips_earlier_pages(view.counts)
    if not view.workers:
        records.never_end()
        records.forget_close_reasons(view.counts)
    if view.counts.close_limit or not view.workers:
        records.restart_close_limits(view.counts)
    records.note_start(view.counts)
    if is_new_run:  # Before the seeds, as idle workers take them at once.
        records.coverage.clear()
    seeded = Seeder(fleet, target, seeds, once=True).run() if target else Seeded(view.name)
    starts_over = not (view.keys.queue or view.workers)  # Its queue ended with its workers.
    if reopened or starts_over or (seeded.added and not view.has_work):
        records.begin_round(view.counts)
        records.forget_deaths(view.counts, [worker.job for worker in view.workers])
    # After the seeds, or workers that are idle now would close at once.
    records.end_when(done=options.close_when_done, more_pages=options.max_pages)
    view.crawl.save_desired(view.desired)
    return seeded, resumes


def refuse_unenforceable(view: CrawlView) -> None:
    for refusal in unenforceable_rules(view):
        raise UsageError(*refusal)


def unenforceable_rules(view: CrawlView) -> Iterator[tuple[str, str]]:
    """For each host. A worker checks too, as its host may differ from the one that was probed."""
    if view.info is None:
        return
    steered_by = view.crawl.records.steered_by()
    for spec in map(view.spec_for, view.crawl.fleet.hosts):
        settings = spec.settings | spec.secret_settings
        if refusal := unenforceable(view.name, view.info, settings, steered_by):
            yield refusal


def rules_in_force(crawl: Crawl) -> Iterator[str]:
    """The rules and limits that were set by hand outlive even --fresh, and hold for every run."""
    if count := len(crawl.records.exclusions.rules()):
        yield f"{count:,} rule(s) set by `fleet exclude {crawl.name}` are still in force."
    if crawl.records.rate_limits.throttled():
        yield f"Limits set by `fleet throttle {crawl.name}` are still in force."


def _refuse_unfit(view: CrawlView, options: StartOptions) -> None:
    if view.info and not view.mode.has_runtime and (options.close_when_done or options.max_pages):
        raise UsageError(
            f"--close-when-done and --max-pages need the worker runtime. {view.info.warnings[0]}",
            f"Use `fleet wait {view.name} && fleet stop {view.name}`.",
        )
    refuse_unenforceable(view)
    if view.config.unique and view.info and (exposed := view.info.gets_repeats(is_lone=False)):
        raise UsageError(
            f"{cannot_keep_unique(exposed)} in a lasting crawl.",
            f"Use `fleet run {view.name}`, or remove unique under [spiders.{view.name}].",
        )
    _refuse_repeated_crawl(view)
    refuse_wrong_types(view.counts)
    refuse_unfit_dupefilter(view, fresh=options.fresh)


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
    operator, counts, age = view.crawl.fleet.operator, view.counts, view.config.recrawl_after
    if age and (target or (view.info and view.info.starts_once)) and view.crawl.records.reopen(age):
        operator.tell("Its last round is older than recrawl_after, so a new one begins.")
        return True
    if view.workers and not target:
        return False
    if counts.dupefilter != 0 and view.keys.dupefilter:
        held = f"{counts.dupefilter:,} request(s)" if counts.dupefilter else "the requests"
        operator.warn(
            f"The dupefilter {view.keys.dupefilter} holds {held} of an earlier crawl and the "
            "queue is empty, so this crawl may fetch almost nothing. --fresh starts over."
        )
    elif counts.has_begun:
        operator.warn("Its start requests have already run. --fresh starts over.")
    return False


def _as_flags(args: Mapping[str, str], settings: Mapping[str, str]) -> str:
    return " ".join(
        f"{flag} {name}={MASK if is_secret(name, value) else value}"
        for flag, values in (("-a", args), ("-s", settings))
        for name, value in values.items()
    )
