"""Taking the hosts batch by batch, until all are moved or one batch fails."""

from dataclasses import replace

from fleet.errors import FleetError
from fleet.operations.context import Fleet
from fleet.operations.fanout import fan_out
from fleet.operations.keys import current_profile, reported_crawl
from fleet.operations.recovery import hand_back_dead
from fleet.operations.restart.checks import keep_dupefilter, refuse_another_crawl
from fleet.operations.restart.former_orders import former_orders
from fleet.operations.restart.model import HostRestart, Restarted, RestartOptions
from fleet.operations.restart.swap import Swap
from fleet.operations.roll_call import roll_call
from fleet.operations.start import LOCK_PATIENCE_SECONDS, refuse_reserved_settings
from fleet.operations.survey import take_survey
from fleet.scrapyd import HostError
from fleet.store.project.slots import Rejection
from fleet.store.project.spiders import DesiredState


def restart(fleet: Fleet, spider: str, options: RestartOptions) -> Restarted:
    refuse_reserved_settings(options.settings)
    with fleet.locked(f"restart {spider}", LOCK_PATIENCE_SECONDS):
        release = fleet.release_with(spider).name
        kept = fleet.store.spiders.desired_states().get(spider, DesiredState())
        plan = replace(
            kept, args={**kept.args, **options.args}, settings={**kept.settings, **options.settings}
        )
        survey = roll_call(fleet)
        former = former_orders(fleet, survey, spider, release, kept, plan)
        return _roll_out(Swap(fleet, survey, spider, release, plan, options, former))


def _roll_out(swap: Swap) -> Restarted:
    fleet, spider = swap.fleet, swap.spider
    rows = {host.name: swap.before(host) for host in fleet.hosts if swap.wanted(host)}
    if not rows:
        raise FleetError(f"{spider} has no workers.", f"Run `fleet start {spider}`.")
    due = [h for h in fleet.hosts if h.name in rows and rows[h.name].outcome == "not reached"]
    before = fleet.store.spiders.infos().get(spider)
    if due:
        _put_on_trial(swap)
        # A probe shows a broken constructor or moved keys before any worker is stopped.
        after = current_profile(fleet, swap.survey, spider, swap.release, swap.plan)
        refuse_another_crawl(fleet, spider, before, after)
    keep_dupefilter(fleet, spider, before)
    size = swap.options.batch or max(1, len(rows) // 4)
    halted = False
    while due and not halted:
        batch, due = due[:size], due[size:]
        activity = f"Restarting {spider} on {', '.join(host.name for host in batch)}"
        for name, result in fan_out(fleet, batch, swap.on_host, activity).items():
            if isinstance(result, HostError):
                result = HostRestart(name, "failed", None, result)
            rows[name] = result
        halted = not all(rows[host.name].ok for host in batch)
        if not halted:
            _save_plan(swap)
        hand_back_dead(fleet, take_survey(fleet, batch), spider)
        reported_crawl(fleet, spider).rate_limits.reconsider()
    if not halted and any(row.ok for row in rows.values()):
        _save_plan(swap)  # An interrupted run may have moved the workers, and not saved it.
        fleet.store.slots.accept_release(spider)
    return Restarted(spider, swap.release, halted, _retry_failures(swap), list(rows.values()))


def _put_on_trial(swap: Swap) -> None:
    """Until this restart succeeds, a supervisor replaces workers with the code they had."""
    seats = swap.fleet.store.slots
    had = {worker.release for worker in swap.survey.workers_of(swap.spider)}
    if earlier := seats.rejections().get(swap.spider):  # That release never passed its trial.
        had = had - {earlier.release} | {earlier.before}
    if others := [release for release in had if release and release != swap.release]:
        seats.reject_release(swap.spider, Rejection(swap.release, max(others)))


def _save_plan(swap: Swap) -> None:
    plan = replace(swap.latest_plan(), args=swap.plan.args, settings=swap.plan.settings)
    swap.fleet.store.spiders.save_desired_state(swap.spider, plan)


def _retry_failures(swap: Swap) -> int:
    """What the bad workers failed is not the pages' fault."""
    if not swap.bad_jobs:
        return 0
    failures = reported_crawl(swap.fleet, swap.spider).failures
    return failures.retry([key for key, f in failures.listed() if f.job in swap.bad_jobs])
