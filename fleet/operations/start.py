"""Seed a crawl and bring each host to its number of workers. Running it again doubles nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fleet.errors import Exit, UsageError
from fleet.inventory.load import RESERVED_SETTINGS
from fleet.operations.context import Fleet
from fleet.operations.crew import Crew, HostStart
from fleet.operations.dupefilters import (
    dupefilter_concerns,
    refuse_unfit_dupefilter,
    wanted_dupefilter,
)
from fleet.operations.keys import current_profile, keys_for, refuse_wrong_types
from fleet.operations.recovery import hand_back_dead
from fleet.operations.roll_call import roll_call
from fleet.operations.seed import Seeded, seed_once
from fleet.operations.seed_target import target_for
from fleet.operations.survey import Worker
from fleet.operations.verdict import has_work
from fleet.operations.warnings import (
    guarantee_warnings,
    older_politeness,
    proxy_warnings,
    unused_tables,
    warn_of_older_code,
)
from fleet.redaction import MASK, is_secret
from fleet.seeds import SeedInput, Spool, read_seeds
from fleet.store.crawl.records import Counts, CrawlRecords
from fleet.store.project.spiders import DesiredState, SpiderInfo

# Long enough for another operator's whole start or deploy.
LOCK_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class StartOptions(SeedInput):
    priority: int | None = None
    workers_per_host: int | None = None
    args: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    fresh: bool = False
    close_when_done: bool = False
    max_pages: int | None = None


@dataclass(frozen=True)
class Started:
    spider: str
    release: str
    hosts: list[HostStart]
    seeded: int = 0
    skipped: int = 0
    already_waiting: int = 0
    repeats: int = 0
    invalid: int = 0

    @property
    def exit(self) -> Exit:
        some_alive = [True] if any(host.workers for host in self.hosts) else []
        return Exit.across_hosts([host.error is None for host in self.hosts] + some_alive)


def start(fleet: Fleet, spider: str, options: StartOptions) -> Started:
    refuse_reserved_settings(options.settings)
    with (
        read_seeds(options, fleet.operator) as spool,
        fleet.locked(f"start {spider}", LOCK_PATIENCE_SECONDS),
    ):
        current = fleet.release_with(spider)
        release = current.name
        for warning in unused_tables(fleet.inventory, current):
            fleet.operator.warn(warning)
        fleet.operator.progress("Looking at the hosts")
        survey = roll_call(fleet, fleet.inventory.hosts if options.fresh else None)
        previous = fleet.store.spiders.desired_states().get(spider, DesiredState())
        plan = _next_plan(fleet, previous, options, survey.workers_of(spider))

        crew = Crew(fleet, survey, spider, release, plan)
        if not crew.has_a_fit_host:
            return Started(spider, release, crew.muster())

        hand_back_dead(fleet, survey, spider)
        profile = current_profile(fleet, survey, spider, release, plan)
        seeded = _prepare_crawl(fleet, spider, profile, spool, options, survey.workers_of(spider))
        fleet.store.spiders.save_desired_state(spider, plan)
        if fleet.store.crawl(spider, profile.keys).rate_limits.throttled():
            fleet.operator.tell(f"Limits set by `fleet throttle {spider}` are still in force.")
        rows = crew.muster()
        warn_of_older_code(fleet, crew.kept, release)
        for warning in older_politeness(fleet.inventory, spider, crew.kept):
            fleet.operator.warn(warning)
        started = Started(
            spider,
            release,
            rows,
            seeded=seeded.added,
            skipped=seeded.skipped,
            already_waiting=seeded.already_waiting,
            repeats=spool.repeats,
            invalid=spool.invalid,
        )
        if started.exit is Exit.FAILED and not survey.workers_of(spider):
            fleet.store.spiders.save_desired_state(spider, previous)
        return started


def refuse_reserved_settings(settings: Mapping[str, str]) -> None:
    for name in settings.keys() & RESERVED_SETTINGS:
        raise UsageError(
            f"-s {name} is refused: fleet sets it from the inventory.", RESERVED_SETTINGS[name]
        )


def _next_plan(
    fleet: Fleet, previous: DesiredState, options: StartOptions, workers: list[Worker]
) -> DesiredState:
    if options.fresh and workers:
        raise UsageError(
            f"--fresh would clear the crawl under {len(workers)} running worker(s).",
            f"Run `fleet stop {workers[0].spider}` first.",
        )
    kept = replace(previous, args={}, settings={}) if options.fresh else previous
    names = [host.name for host in fleet.hosts]
    count = options.workers_per_host
    plan = DesiredState(
        args=dict(options.args) or kept.args,
        settings=dict(options.settings) or kept.settings,
        workers=kept.workers | ({} if count is None else dict.fromkeys(names, count)),
        started_hosts=sorted({*kept.started_hosts, *names}),
    )
    if workers and (plan.args, plan.settings) != (previous.args, previous.settings):
        running_with = _flags(previous.args, previous.settings) or "no -a or -s"
        raise UsageError(
            f"Workers are running with {running_with}, and a crawl has one set of them.",
            f"Change them with `fleet restart`, or after `fleet stop {workers[0].spider}`.",
        )
    if repeated := _flags(
        {} if options.args else plan.args, {} if options.settings else plan.settings
    ):
        fleet.operator.tell(f"Keeping {repeated} from the last start.")
    if count is None and (counts := {plan.workers[name] for name in names if name in plan.workers}):
        fleet.operator.tell(
            f"Keeping -n {', '.join(map(str, sorted(counts)))} from the last start."
        )
    return plan


def _flags(args: Mapping[str, str], settings: Mapping[str, str]) -> str:
    return " ".join(
        f"{flag} {name}={MASK if is_secret(name, value) else value}"
        for flag, values in (("-a", args), ("-s", settings))
        for name, value in values.items()
    )


def _prepare_crawl(
    fleet: Fleet,
    spider: str,
    profile: SpiderInfo,
    spool: Spool,
    options: StartOptions,
    workers: list[Worker],
) -> Seeded:
    crawl = fleet.store.crawl(spider, keys_for(fleet.inventory.spider(spider), profile))
    target = target_for(fleet, spider, profile, spool, options.priority) if spool.count else None
    if not profile.leases and (options.close_when_done or options.max_pages):
        raise UsageError(
            f"--close-when-done and --max-pages need the worker runtime. {profile.warnings[0]}",
            f"Use `fleet wait {spider} && fleet stop {spider}`.",
        )
    refuse_wrong_types(crawl.measure())
    refuse_unfit_dupefilter(
        fleet, spider, profile, crawl, is_running=bool(workers), fresh=options.fresh
    )
    for warning in guarantee_warnings(profile, workers) + proxy_warnings(fleet, spider, profile):
        fleet.operator.warn(f"{spider}: {warning}")
    if options.fresh:
        crawl.start_over()
    elif not any(worker.foreign for worker in workers):
        crawl.restore_frontier()  # After a `stop` that was interrupted.
    dupefilter = wanted_dupefilter(fleet.inventory.spider(spider))
    crawl.use_dupefilter(dupefilter)
    before = crawl.measure()
    for concern in dupefilter_concerns(
        fleet.inventory.spider(spider), profile, before, is_running=False
    ):
        fleet.operator.warn(f"{spider}: {concern}")
    had_work = has_work(before, profile)
    may_reopen = dupefilter.kind == "expiring" and not had_work and (target or profile.starts_once)
    reopened = bool(may_reopen) and crawl.reopen(dupefilter.recrawl_after)
    if reopened:
        fleet.operator.tell("Its last round is older than recrawl_after, so a new one begins.")
    elif not had_work and (target or not workers):
        _warn_of_finished_crawl(fleet, crawl, before)
    if not workers:
        crawl.never_end()

    seeded = seed_once(fleet, target, spool) if target else Seeded(spider)
    if reopened or (seeded.added and not had_work):
        crawl.begin_round(before)
    # After the seeds, or workers that are idle now would close at once.
    crawl.end_when(done=options.close_when_done, more_pages=options.max_pages)
    return seeded


def _warn_of_finished_crawl(fleet: Fleet, crawl: CrawlRecords, counts: Counts) -> None:
    if counts.dupefilter != 0 and crawl.keys.dupefilter:
        held = f"{counts.dupefilter:,} request(s)" if counts.dupefilter else "the requests"
        fleet.operator.warn(
            f"The dupefilter {crawl.keys.dupefilter} holds {held} of an earlier crawl and the "
            "queue is empty, so this crawl may fetch almost nothing. --fresh starts over."
        )
    elif counts.has_begun:
        fleet.operator.warn("Its start requests have already run. --fresh starts over.")
