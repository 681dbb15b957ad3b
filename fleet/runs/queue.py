"""Queueing the runs that a command asks for: one for each spider and combination of arguments.

Those that the same command left unfinished are joined, and not made again.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from itertools import product
from operator import attrgetter
from pathlib import Path

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.crawls.crawl import SEEDS_ATTEMPT, Crawl
from fleet.crawls.dates import dated_run, note_made
from fleet.crawls.probe import with_current_info
from fleet.crawls.seeding import Seeder, target_for
from fleet.crawls.view import view_of_run
from fleet.errors import FleetError, UsageError
from fleet.inventory.spider_tables import is_glob, matching
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.names import fingerprint, new_run_id
from fleet.outputs.address import Address
from fleet.outputs.s3 import is_s3
from fleet.placeholders import Times
from fleet.runs.output import (
    by_output,
    check_outputs,
    destinations_of,
    has_password,
    is_within_reach,
    own_files,
    refuse_clashes,
    with_changes,
    with_output,
    without_password,
)
from fleet.runs.placement import FreeSlots, fit_hosts
from fleet.runs.record import like, runs_locked, schedule_command, schedule_of
from fleet.runs.replay import ReplayOptions, replaying, sources_for, with_replayed_output
from fleet.seeds import SeedInput, Spool
from fleet.specs import refuse_reserved_settings
from fleet.store.project.runs import Changes, Output, Run
from fleet.store.project.spiders import Keys, SpiderInfo

MAX_RUNS = 5000
# Keeps a batch in the order that it was asked for, and within one second.
APART_SECONDS = 1e-5
_SLOT_POLL_SECONDS = 1
# For so long, a run that has ended stands for the same command given again.
_JOINABLE_SECONDS = 3600


@dataclass(frozen=True)
class Occasion:
    """When runs are asked for, and from where. A `schedule` asks for the same ones again."""

    time: float
    folder: Path
    zone: tzinfo | None = None
    schedule: str | None = None

    @property
    def times(self) -> Times:
        return Times(self.time, self.zone)


@dataclass(frozen=True)
class RunOptions:
    """No `spiders` stands for all. They and `output` are as typed, with globs and placeholders."""

    spiders: Sequence[str]
    args: Mapping[str, str]
    settings: Mapping[str, str]
    each: Mapping[str, Sequence[str]]
    workers: int
    max_pages: int | None
    retries: int
    priority: int
    time_limit: int | None
    output: Output | None
    seeds: SeedInput
    replay: ReplayOptions | None = None
    changes: Changes | None = None


def plan_runs(fleet: Context, options: RunOptions, seeds: Spool, occasion: Occasion) -> list[Run]:
    """Nothing is stored or written."""
    refuse_reserved_settings(options.settings)
    replay, replayed = options.replay, _replayed(fleet, options)
    if replay:
        asked = [(run.spider, run.args) for run in replayed]
    else:
        spiders = chosen_spiders(fleet, options.spiders)
        asked = list(product(spiders, _combinations(options, len(spiders))))
    counts = Counter(spider for spider, _ in asked)
    hosts = chosen_hosts(fleet)
    command = _command(options, hosts, seeds, occasion, replayed)
    # Not the files' content: a list that changes every night is still the same crawl.
    sources = sorted([*options.seeds.urls, *(Path(file).name for file in options.seeds.files)])
    seeded_from = fingerprint(sources)[:16] if sources else ""
    runs = (
        Run(
            id=new_run_id(),
            spider=spider,
            created_at=occasion.time + number * APART_SECONDS,
            batch=occasion.time,
            command=command,
            args=args,
            settings=dict(options.settings),
            hosts=hosts,
            workers=options.workers,
            asked_workers=options.workers,
            max_pages=options.max_pages,
            retries=options.retries,
            priority=options.priority,
            time_limit=options.time_limit,
            siblings=counts[spider] - 1,
            seeded_from=seeded_from,
        )
        for number, (spider, args) in enumerate(asked)
    )
    alone = {spider: why_alone(fleet, spider) for spider in counts if options.workers > 1}
    runs = (
        replace(run, workers=1, why_alone=why) if (why := alone.get(run.spider)) else run
        for run in runs
    )
    output, changes, times, folder = (
        options.output,
        options.changes,
        occasion.times,
        occasion.folder,
    )
    if replay:
        return [
            with_replayed_output(
                fleet, replaying(fleet, run, old, replay), old, output, changes, folder
            )
            for run, old in zip(runs, replayed, strict=True)
        ]
    runs = (with_output(fleet, dated_run(fleet, run, times), output, times, folder) for run in runs)
    return [with_changes(fleet, run, changes, times, folder) for run in runs]


def _replayed(fleet: Context, options: RunOptions) -> list[Run]:
    if (replay := options.replay) is None:
        return []
    if options.args or options.each or options.seeds != SeedInput():
        raise UsageError(
            "A replay has the arguments and start URLs of the run that it replays.",
            "Leave out -a, --each, --url and --file. To replay one run of several, give its id.",
        )
    spiders = chosen_spiders(fleet, options.spiders) if options.spiders or replay.is_last else []
    runs = sources_for(fleet, spiders, replay)
    if len(runs) == 1:
        began = f"{datetime.fromtimestamp(runs[0].as_of):%b %d %H:%M}"
        fleet.listener.tell(f"Replaying run {runs[0].id} of {runs[0].spider}, from {began}.")
    return runs


def chosen_spiders(fleet: Context, typed: Sequence[str]) -> list[str]:
    """Among several names, one that is not deployed is kept, so that its run fails."""
    release, patterns = fleet.require_release(), list(dict.fromkeys(typed)) or ["*"]
    chosen, misses = [], []
    for pattern in patterns:
        if is_glob(pattern) and pattern not in release.spiders:
            found = matching(pattern, release.spiders)
            chosen += (enabled := [s for s in found if fleet.inventory.spider(s).enabled])
            if not enabled:
                but = ", except with enabled = false" * bool(found)
                misses.append(f"Release {release.name} has no spider like '{pattern}'{but}.")
            continue
        if len(patterns) == 1 or not pattern.strip():
            fleet.release_with(pattern)
        elif pattern not in release.spiders:
            misses.append(f"Release {release.name} has no spider '{pattern}', so its run fails.")
        chosen.append(pattern)
    if not chosen:
        raise UsageError(" ".join(misses), "`fleet status` lists the spiders.")
    for miss in misses:
        fleet.listener.warn(miss)
    return list(dict.fromkeys(chosen))


def chosen_hosts(fleet: Context) -> list[str]:
    """Empty for all. A whole pool goes by its name, so that a run may use a host that joins it."""
    whole = fleet.whole_pools
    names = (host.pool if host.pool in whole else host.name for host in fleet.hosts)
    return list(dict.fromkeys(names)) if fleet.narrowed else []


def why_alone(fleet: Context, spider: str) -> str | None:
    if fleet.inventory.spider(spider).share:
        return None
    return fleet.store.spiders.why_alone(spider, fleet.require_release().name)


def _combinations(options: RunOptions, spiders: int) -> list[dict[str, str]]:
    each = {name: list(dict.fromkeys(values)) for name, values in options.each.items()}
    for name, values in each.items():
        if name in options.args:
            raise UsageError(f"The argument {name} is in both -a and --each.", "Drop one.")
        if not values:
            raise UsageError(f"--each {name} has no values.", f"Write it as {name}=a,b,c.")
    if (count := spiders * math.prod(map(len, each.values()))) > MAX_RUNS:
        raise UsageError(
            f"That would be {count:,} runs, and one command makes at most {MAX_RUNS:,}.",
            "Split it, or have the spider take several values at once.",
        )
    return [
        {**options.args, **dict(zip(each, values, strict=True))}
        for values in product(*each.values())
    ]


def _command(
    options: RunOptions, hosts: list[str], seeds: Spool, occasion: Occasion, replayed: list[Run]
) -> str:
    """Equal for two commands that would crawl and write the same."""
    if occasion.schedule:
        return schedule_command(occasion.schedule)
    outputs = [
        (output.dump(), "" if is_s3(output.to) else str(occasion.folder))
        for output in filter(None, (options.output, options.changes))
    ]
    output = sum(outputs, ()) or None
    what = (options.spiders, options.args, options.settings, options.each, options.max_pages)
    replay = [vars(options.replay), [run.id for run in replayed]] if options.replay else []
    return fingerprint([what, hosts, output, [batch.name for batch in seeds.batches], *replay])[:16]


@dataclass(frozen=True)
class Submitted:
    """`joined` of the runs were there already. `urls` are outputs with a password, by run."""

    runs: list[Run]
    joined: int
    urls: dict[str, str]


def submit(fleet: Context, planned: Sequence[Run], seeds: Spool, *, attended: bool) -> Submitted:
    """Runs that are not `attended` are left to a supervisor."""
    fleet.require_fit_redis()
    fleet.require_storage_client()
    check_outputs(fleet, planned, attended=attended)
    infos = _seed_formats(fleet, planned) if seeds.count else {}
    with runs_locked(fleet, LOCK_WAIT_SECONDS):
        fleet.store.mark_format()
        going = list(_within_reach(fleet, planned[0].command))
        earlier = _to_join(fleet, planned, going, attended=attended)
        new = [run for run in planned if like(run) not in earlier]
        refuse_clashes(new, going)
        stored = {like(run): run for run in _store(fleet, new, seeds, infos)} | earlier
    runs = [stored[like(run)] for run in planned]
    if any(_differ(run, plan) for run, plan in zip(runs, planned, strict=True)):
        fleet.listener.warn(
            "Runs that are joined keep the --workers, --retries, --priority and --time-limit that "
            "they had."
        )
    return Submitted(runs, len(planned) - len(new), urls_with_passwords(runs, planned))


def _differ(run: Run, plan: Run) -> bool:
    has_other_workers = run.workers != plan.workers and not (run.why_alone or plan.why_alone)
    kept = attrgetter("retries", "priority", "time_limit")
    return has_other_workers or kept(run) != kept(plan)


def refuse_without_hosts(snapshot: Snapshot, run: Run) -> None:
    release = snapshot.fleet.require_release().name
    if not fit_hosts(snapshot, run, release):
        errors = {host.name: snapshot.why_unfit(host, release) for host in snapshot.fleet.hosts}
        causes = "".join(f"\n{name}: {error.cause}" for name, error in errors.items() if error)
        steps = dict.fromkeys(error.next_step for error in errors.values() if error)
        raise FleetError(f"No host can run {run.spider}.{causes}", " ".join(steps))


def urls_with_passwords(runs: Sequence[Run], planned: Sequence[Run]) -> dict[str, str]:
    """By the id of each of the runs' `by_output`. Only the command that planned them has these."""
    runs, planned = by_output(runs), by_output(planned)
    typed = (run.output.to for run in planned if run.output and has_password(run.output.to))
    urls = {Address.parse(url).name: url for url in typed}
    return {run.id: urls[run.output.to] for run in runs if run.output and run.output.to in urls}


def _within_reach(fleet: Context, command: str) -> Iterator[Run]:
    """The open runs, but none that only owes a file that this machine can never finish."""
    for run in fleet.store.runs.open():
        if run.is_going or is_within_reach(run, with_password=True):
            yield run
        elif run.command == command and not run.is_exported:
            fleet.listener.warn(
                f"Run {run.id} never wrote its output, and its hidden file is not here, so this "
                f"begins anew. `fleet items --run {run.id}` has what is left of its items, and "
                f"`fleet reset --run {run.id}` discards it."
            )


def _to_join(
    fleet: Context, planned: Sequence[Run], going: list[Run], *, attended: bool
) -> dict[str, Run]:
    """By what they crawl."""
    first = planned[0]
    batches = sorted({first.batch, *(run.batch for run in going if run.command == first.command)})
    runs = (run for at in batches for run in fleet.store.runs.of_batch(first.command, at))
    repeated = {run.repeat_of for run in planned if run.repeat_of}
    repeats = (run for run in going if run.repeat_of in repeated)  # Of another `run --broken`.
    same = filter(joinable(fleet, planned, attended=attended), runs)
    return {like(run): run for run in (*repeats, *same)}


def joinable(fleet: Context, planned: Sequence[Run], *, attended: bool) -> Callable[[Run], bool]:
    """An unattended command's own batch is a schedule's, which is being queued a second time."""
    release, since = fleet.require_release().name, fleet.store.now() - _JOINABLE_SECONDS
    first, plans = planned[0], {like(run): run for run in planned}
    differs = _fetches_other_days if schedule_of(first) else _is_outdated

    def is_joinable(run: Run) -> bool:
        if (plan := plans.get(like(run))) and differs(run, plan):
            return False
        is_fresh = attended and run.release == release and (run.ended_at or 0) >= since
        return run.command == first.command and (
            run.is_going or is_fresh or run.batch == first.batch
        )

    return is_joinable


def _fetches_other_days(run: Run, plan: Run) -> bool:
    """Whether a schedule that left the plan out, as the run is still going, would lose its data."""
    would_clash = set(own_files(plan)) & set(own_files(run))
    is_dated = plan.dates and not plan.last_successes
    return bool(is_dated and run.batch != plan.batch and run.args != plan.args and not would_clash)


def _is_outdated(run: Run, plan: Run) -> bool:
    """Whether it was made on an earlier day, and for other dates than are now asked for."""
    if not (plan.dated_at and run.dated_at):
        return False
    return run.dated_at[:10] != plan.dated_at[:10] and run.dates != plan.dates


def _store(
    fleet: Context, runs: list[Run], seeds: Spool, infos: dict[str, SpiderInfo]
) -> list[Run]:
    """Every file and seed is in place before any run can start."""
    with ExitStack() as undo:
        for run in runs:
            for to in destinations_of(fleet, run):
                to.reserve()
                undo.callback(to.release)
            if info := infos.get(run.spider):
                holder, first = (_with_info(fleet, run, n, info) for n in (SEEDS_ATTEMPT, 1))
                undo.callback(holder.delete)
                undo.callback(first.delete)
                Seeder(fleet, target_for(holder, seeds, None), seeds, once=False).run()
            elif run.seeded_from and (earlier := run.replay.run if run.replay else run.repeat_of):
                undo.callback(Crawl.of_run(fleet, run, SEEDS_ATTEMPT).delete)
                source = replace(run, id=earlier).crawl_of(SEEDS_ATTEMPT)
                fleet.store.runs.copy_seeds(source, run.crawl_of(SEEDS_ATTEMPT))
            if not run.replay:
                note_made(fleet.store, run)
        undo.pop_all()
    saved = [fleet.store.runs.save(without_password(run)) or run for run in runs]
    fleet.store.runs.make_durable()
    return saved


def _with_info(fleet: Context, run: Run, attempt: int, info: SpiderInfo) -> Crawl:
    """Its workers keep what the probe found, which spares the spider's next run another."""
    store, crawl = fleet.store, run.crawl_of(attempt)
    store.runs.save_info(crawl, replace(info, keys=Keys.of_run(store.names.crawl(crawl))))
    return Crawl.of_run(fleet, run, attempt)


def _seed_formats(fleet: Context, planned: Sequence[Run]) -> dict[str, SpiderInfo]:
    """Only a spider that has been built can tell whether it takes seeds, and in what form."""
    deployed = fleet.require_release().spiders
    by_spider = {run.spider: run for run in planned if run.spider in deployed}
    infos = {spider: _spider_info(fleet, run) for spider, run in by_spider.items()}
    for spider, info in infos.items():
        if info.keys.start is None:
            raise UsageError(
                f"{spider} reads no start URLs from Redis.",
                "Leave out --url and --file. If it takes a URL as an argument, give that with -a.",
            )
    return infos


def _spider_info(fleet: Context, run: Run) -> SpiderInfo:
    store = fleet.store
    view = view_of_run(take_snapshot(fleet), run, SEEDS_ATTEMPT)
    earlier = (store.runs.info(other.crawl) for other in store.runs.latest(run.spider, 1))
    probed = [info for info in (store.spiders.info(run.spider), *earlier) if info and info.inputs]
    if current := [info for info in probed if info.inputs == view.inputs]:
        return current[0]
    refuse_without_hosts(view.snapshot, run)
    while not FreeSlots(view.snapshot).has_any_on(view.fit_hosts):
        if probed and probed[-1].keys.start:  # A release seldom changes the form of its seeds.
            return probed[-1]
        fleet.listener.progress(f"Waiting for a free slot to load {run.spider} in")
        time.sleep(_SLOT_POLL_SECONDS)
        view = replace(view, snapshot=take_snapshot(fleet))
    try:
        if info := with_current_info(view).info:
            return info
    finally:
        view.crawl.delete()
    raise FleetError(f"{run.spider} did not say how it takes seeds.", "See `fleet logs`.")
