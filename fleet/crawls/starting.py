"""Getting a crawl ready for its workers: its desired state, its dupefilter and its seeds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from fleet.crawls.clearing import shares_frontier
from fleet.crawls.crawl import Crawl, refuse_wrong_types
from fleet.crawls.dupefilters import dupefilter_concerns, refuse_unfit_dupefilter
from fleet.crawls.ownership import claim_keys
from fleet.crawls.seed_target import Target, target_for
from fleet.crawls.seeding import Seeded, Seeder
from fleet.crawls.warnings import missing_guarantees, warn_of
from fleet.errors import UsageError
from fleet.inventory.load import RESERVED_SETTINGS
from fleet.inventory.workers import Workers
from fleet.redaction import MASK, is_secret
from fleet.seeds import SeedInput, Spool
from fleet.specs import wanted_dupefilter
from fleet.store.advice import cannot_keep_unique, unenforceable
from fleet.store.project.runs import Run
from fleet.store.project.spiders import DesiredState


@dataclass(frozen=True)
class StartOptions(SeedInput):
    """With `keep_args`, empty `args` stand for those of the last start. So for settings."""

    priority: int | None = None
    workers_per_host: Workers | None = None
    args: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    fresh: bool = False
    close_when_done: bool = False
    max_pages: int | None = None
    keep_args: bool = True
    keep_settings: bool = True


def refuse_reserved_settings(settings: Mapping[str, str]) -> None:
    for name in settings.keys() & RESERVED_SETTINGS:
        raise UsageError(
            f"-s {name} is refused: fleet sets it from the inventory.", RESERVED_SETTINGS[name]
        )


def as_asked(crawl: Crawl, options: StartOptions) -> Crawl:
    """With the desired state that the options ask for. What they leave out stays as it was."""
    before, tell = crawl.desired, crawl.fleet.operator.tell
    if options.fresh and crawl.workers:
        raise UsageError(
            f"--fresh would clear the crawl under {len(crawl.workers)} running worker(s).",
            f"Run `fleet stop {crawl.name}` first.",
        )
    last = DesiredState() if options.fresh else before
    kept_args = last.args if options.keep_args and not options.args else {}
    kept_settings = last.settings if options.keep_settings and not options.settings else {}
    hosts, count = [host.name for host in crawl.fleet.hosts], options.workers_per_host
    pools = {
        pool: sorted({*members, *before.pools.get(pool, ())})
        for pool, members in crawl.fleet.whole_pools.items()
    }
    last_counts: dict[str, Workers] = {**before.workers, **dict.fromkeys(before.auto_hosts, "auto")}
    counts = last_counts | ({} if count is None else dict.fromkeys([*hosts, *pools], count))
    desired = DesiredState(
        args=kept_args or dict(options.args),
        settings=kept_settings or dict(options.settings),
        workers=before.workers | {host: n for host, n in counts.items() if n != "auto"},
        started_hosts=sorted({*before.started_hosts, *hosts}),
        auto_hosts=sorted(host for host, n in counts.items() if n == "auto"),
        pools=before.pools | pools,
    )
    if crawl.workers and (desired.args, desired.settings) != (before.args, before.settings):
        running_with = _as_flags(before.args, before.settings) or "no -a or -s"
        raise UsageError(
            f"Workers are already running with {running_with}. All workers of a crawl share the "
            "same arguments and settings.",
            f"Change them with `fleet restart`, or after `fleet stop {crawl.name}`.",
        )
    if kept := _as_flags(kept_args, kept_settings):
        tell(f"Keeping {kept} from the last start.")
    if count is None and (same := {str(n) for host, n in counts.items() if host in hosts}):
        tell(f"Keeping -n {', '.join(sorted(same))} from the last start.")
    return replace(crawl, desired=desired)


def begins_anew(crawl: Crawl, earlier: Run | None, *, has_seeds: bool) -> bool:
    """Whether this start follows a crawl that is over, of a project that keeps none.

    Scrapy-Redis would have cleared it as it closed. fleet leaves that until there is something new
    to crawl, so that the failures can still be listed and retried.
    """
    info, counts = crawl.info, crawl.counts
    if info is None or info.persists or crawl.workers or crawl.config.recrawl_after:
        return False
    if not (counts.finished or counts.all_pages):  # Its dupefilter is then someone else's work.
        return False
    if crawl.records.failures.are_being_retried() or shares_frontier(crawl):
        return False
    if counts.close_limit or crawl.state() == "done":
        return has_seeds or info.starts_once
    # Start URLs may have been added since it was done.
    was_done = earlier is not None and earlier.outcome == "done"
    return was_done and 0 < counts.remaining == counts.seeds


def prepare(
    crawl: Crawl, options: StartOptions, seeds: Spool, *, is_new_run: bool
) -> tuple[Seeded, bool]:
    """Check everything first, and then clear, seed and set the crawl's end as asked.

    Also returns whether this resumes a crawl that had paused or ended.
    """
    fleet, records = crawl.fleet, crawl.records
    target = target_for(crawl, seeds, options.priority) if seeds.count else None
    _refuse_unfit(crawl, options)
    claim_keys(crawl)
    warn_of(fleet, missing_guarantees(crawl, crawl.workers), about=crawl.name)
    for pipeline in crawl.info.doubted_pipelines if crawl.info else ():
        fleet.operator.tell(
            f"{pipeline} stores exactly once the items that it passes to super().process_item(). "
            "If it writes to Redis directly, a crash may store an item twice."
        )
    warn_of(fleet, _steering(crawl))

    if options.fresh:
        records.start_over()
    elif not any(worker.foreign for worker in crawl.workers):
        records.restore_frontier()  # After a `stop` that was interrupted.
    records.use_dupefilter(wanted_dupefilter(crawl.config))
    crawl = replace(crawl)  # Its counts have changed.
    warn_of(fleet, dupefilter_concerns(crawl), about=crawl.name)

    reopened = not crawl.has_work and _reopen(crawl, target)
    is_at_work = crawl.workers and crawl.has_work
    resumes = not (reopened or is_at_work) and records.skips_earlier_pages(crawl.counts)
    if not crawl.workers:
        records.never_end()
        records.forget_close_reasons(crawl.counts)
    if crawl.counts.close_limit or not crawl.workers:
        records.restart_close_limits(crawl.counts)
    records.note_start(crawl.counts)
    if is_new_run:  # Before the seeds, as idle workers take them at once.
        records.coverage.clear()
    seeded = Seeder(fleet, target, seeds, once=True).run() if target else Seeded(crawl.name)
    starts_over = not (crawl.keys.queue or crawl.workers)  # Its queue ended with its workers.
    if reopened or starts_over or (seeded.added and not crawl.has_work):
        records.begin_round(crawl.counts)
        records.forget_deaths(crawl.counts, [worker.job for worker in crawl.workers])
    # After the seeds, or workers that are idle now would close at once.
    records.end_when(done=options.close_when_done, more_pages=options.max_pages)
    crawl.save_desired()
    return seeded, resumes


def refuse_unenforceable(crawl: Crawl) -> None:
    for refusal in unenforceable_rules(crawl):
        raise UsageError(*refusal)


def unenforceable_rules(crawl: Crawl) -> Iterator[tuple[str, str]]:
    """For each host. A worker checks too, as its host may differ from the one that was probed."""
    if crawl.info is None:
        return
    steered_by = crawl.records.steered_by()
    for spec in map(crawl.spec_for, crawl.fleet.hosts):
        settings = spec.settings | spec.secret_settings
        if refusal := unenforceable(crawl.name, crawl.info, settings, steered_by):
            yield refusal


def _steering(crawl: Crawl) -> Iterator[str]:
    """The rules and limits that were set by hand outlive even --fresh."""
    if count := len(crawl.records.exclusions.rules()):
        yield f"{count:,} rule(s) set by `fleet exclude {crawl.name}` are still in force."
    if crawl.records.rate_limits.throttled():
        yield f"Limits set by `fleet throttle {crawl.name}` are still in force."


def _refuse_unfit(crawl: Crawl, options: StartOptions) -> None:
    if crawl.info and not crawl.has_leases and (options.close_when_done or options.max_pages):
        raise UsageError(
            f"--close-when-done and --max-pages need the worker runtime. {crawl.info.warnings[0]}",
            f"Use `fleet wait {crawl.name} && fleet stop {crawl.name}`.",
        )
    refuse_unenforceable(crawl)
    if crawl.config.unique and crawl.info and (exposed := crawl.info.gets_repeats(is_lone=False)):
        raise UsageError(
            f"{cannot_keep_unique(exposed)} in a lasting crawl.",
            f"Use `fleet run {crawl.name}`, or remove unique under [spiders.{crawl.name}].",
        )
    _refuse_repeated_crawl(crawl)
    refuse_wrong_types(crawl.counts)
    refuse_unfit_dupefilter(crawl, fresh=options.fresh)


def _refuse_repeated_crawl(crawl: Crawl) -> None:
    hosts = [host for host in crawl.fleet.hosts if crawl.wanted_on(host)]
    count = len({*(host.name for host in hosts), *(worker.host for worker in crawl.workers)})
    is_asked_for = crawl.fleet.are_hosts_named or all(map(crawl.given_count, hosts))
    if crawl.is_ordinary and count > 1 and not is_asked_for:
        raise UsageError(
            f"{crawl.name} has no queue in Redis, so each of {count} hosts would crawl all of it.",
            f"`fleet run {crawl.name}` crawls it once, and can share it with --workers. To start "
            "it anyway, name its hosts with --host, or give -n.",
        )


def _reopen(crawl: Crawl, target: Target | None) -> bool:
    """Begin a new round of a finished crawl if recrawl_after allows it, and otherwise warn."""
    operator, counts, age = crawl.fleet.operator, crawl.counts, crawl.config.recrawl_after
    if age and (target or (crawl.info and crawl.info.starts_once)) and crawl.records.reopen(age):
        operator.tell("Its last round is older than recrawl_after, so a new one begins.")
        return True
    if crawl.workers and not target:
        return False
    if counts.dupefilter != 0 and crawl.keys.dupefilter:
        held = f"{counts.dupefilter:,} request(s)" if counts.dupefilter else "the requests"
        operator.warn(
            f"The dupefilter {crawl.keys.dupefilter} holds {held} of an earlier crawl and the "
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
