"""Move running workers to the current release a few hosts at a time, while the crawl goes on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from fleet.errors import Exit, FleetError, UsageError
from fleet.inventory import Host
from fleet.operations.context import Fleet
from fleet.operations.dupefilters import refuse_unfit_dupefilter, wanted_dupefilter
from fleet.operations.ending import STOP_SECONDS, Ending
from fleet.operations.fanout import fan_out
from fleet.operations.former_orders import former_orders
from fleet.operations.keys import current_profile, reported_crawl
from fleet.operations.launch import await_start, schedule, why_unfit
from fleet.operations.orders import order_for
from fleet.operations.probation import is_proven, watch_new_workers
from fleet.operations.recovery import hand_back_dead
from fleet.operations.roll_call import roll_call
from fleet.operations.start import LOCK_PATIENCE_SECONDS, refuse_connection_settings
from fleet.operations.survey import Survey, Worker, take_survey
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.jobs import Order
from fleet.store.seats import Rejection
from fleet.store.spiders import Plan, Profile

Outcome = Literal["restarted", "up to date", "put back", "failed", "left out", "not reached"]


@dataclass(frozen=True)
class RestartOptions:
    args: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    batch: int | None = None
    observe: float = 15
    timeout: float = STOP_SECONDS
    force: bool = False
    even_if_current: bool = False


@dataclass(frozen=True)
class HostRestart:
    name: str
    outcome: Outcome
    workers: int | None
    error: HostError | None = None

    @property
    def ok(self) -> bool:
        return self.outcome in ("restarted", "up to date")


@dataclass(frozen=True)
class Restarted:
    spider: str
    release: str
    halted: bool
    retried: int
    hosts: list[HostRestart]

    @property
    def exit(self) -> Exit:
        return Exit.FAILED if self.halted else Exit.across_hosts(host.ok for host in self.hosts)


def restart(fleet: Fleet, spider: str, options: RestartOptions) -> Restarted:
    refuse_connection_settings(options.settings)
    with fleet.locked(f"restart {spider}", LOCK_PATIENCE_SECONDS):
        release = fleet.release_with(spider).name
        kept = fleet.store.spiders.plans().get(spider, Plan())
        plan = replace(
            kept, args={**kept.args, **options.args}, settings={**kept.settings, **options.settings}
        )
        survey = roll_call(fleet)
        former = former_orders(fleet, survey, spider, release, kept, plan)
        return _Rollout(fleet, survey, spider, release, plan, options, former).run()


@dataclass(frozen=True)
class _Rollout:
    fleet: Fleet
    survey: Survey
    spider: str
    release: str
    plan: Plan
    options: RestartOptions
    former: Mapping[str, Order]
    bad_jobs: set[str] = field(default_factory=set)

    def run(self) -> Restarted:
        fleet = self.fleet
        rows = {host.name: self._before(host) for host in fleet.hosts if self._wanted(host)}
        if not rows:
            raise FleetError(f"{self.spider} has no workers.", f"Run `fleet start {self.spider}`.")
        due = [h for h in fleet.hosts if h.name in rows and rows[h.name].outcome == "not reached"]
        before = fleet.store.spiders.profiles().get(self.spider)
        if due:
            self._put_on_trial()
            self._check_same_crawl(before)
        self._keep_dupefilter(before)
        size = self.options.batch or max(1, len(rows) // 4)
        halted = False
        while due and not halted:
            batch, due = due[:size], due[size:]
            activity = f"Restarting {self.spider} on {', '.join(host.name for host in batch)}"
            for name, result in fan_out(fleet, batch, self._restart_host, activity).items():
                if isinstance(result, HostError):
                    result = HostRestart(name, "failed", None, result)
                rows[name] = result
            halted = not all(rows[host.name].ok for host in batch)
            if not halted:
                self._save_plan()
            hand_back_dead(fleet, take_survey(fleet, batch), self.spider)
        if not halted and any(row.ok for row in rows.values()):
            self._save_plan()  # An interrupted run may have moved the workers, and not saved it.
            fleet.store.seats.accept_release(self.spider)
        return Restarted(self.spider, self.release, halted, self._retry(), list(rows.values()))

    def _latest_plan(self) -> Plan:
        """`stop` does not wait out the lock, so it can change the plan meanwhile."""
        return self.fleet.store.spiders.plans().get(self.spider, self.plan)

    def _save_plan(self) -> None:
        plan = replace(self._latest_plan(), args=self.plan.args, settings=self.plan.settings)
        self.fleet.store.spiders.save_plan(self.spider, plan)

    def _schedule(self, api: Scrapyd, orders: list[Order]) -> list[str]:
        if api.host.name in {*self.plan.started_hosts} - {*self._latest_plan().started_hosts}:
            raise HostError("stopped", "`fleet stop` was run meanwhile.", "`fleet start` resumes.")
        return [schedule(self.fleet, api, order) for order in orders]

    def _workers(self, host: Host) -> list[Worker]:
        return [
            w for w in self.survey.workers_of(self.spider) if w.host == host.name and not w.stopping
        ]

    def _wanted(self, host: Host) -> int:
        """A started host has no workers after a crash, or after an interrupted restart."""
        started = host.name in self.plan.started_hosts
        planned = self.plan.workers.get(host.name, host.workers) if started else 0
        return len(self._workers(host)) or planned

    def _order(self, host: Host) -> Order:
        return order_for(self.fleet.inventory, host, self.spider, self.release, self.plan)

    def _outdated(self, host: Host) -> list[Worker]:
        order, always = self._order(host), self.options.even_if_current
        return [worker for worker in self._workers(host) if always or worker.order != order]

    def _before(self, host: Host) -> HostRestart:
        fleet, workers = self.fleet, self._workers(host)
        error = why_unfit(fleet, fleet.apis[host.name], self.survey.hosts[host.name], self.release)
        if not error and any(worker.order is None for worker in workers):
            error = HostError(
                "not fleet's",
                "fleet did not start its workers, so it can't know their arguments.",
                "Use `fleet stop` and `fleet start`.",
            )
        if error:
            is_known = self.survey.hosts[host.name].error is None
            return HostRestart(host.name, "left out", len(workers) if is_known else None, error)
        # An interrupted run leaves new workers that nobody has watched.
        unwatched = host.name in self.former and not any(is_proven(w.report) for w in workers)
        is_due = not workers or self._outdated(host) or unwatched
        return HostRestart(host.name, "not reached" if is_due else "up to date", len(workers))

    def _put_on_trial(self) -> None:
        """Until this restart succeeds, a supervisor replaces workers with the code they had."""
        seats = self.fleet.store.seats
        had = {worker.release for worker in self.survey.workers_of(self.spider)}
        if earlier := seats.rejections().get(self.spider):  # That release never passed its trial.
            had = had - {earlier.release} | {earlier.before}
        if others := [release for release in had if release and release != self.release]:
            seats.reject_release(self.spider, Rejection(self.release, max(others)))

    def _check_same_crawl(self, before: Profile | None) -> None:
        """A probe shows a broken constructor or moved keys before any worker is stopped."""
        fleet, spiders = self.fleet, self.fleet.store.spiders
        after = current_profile(fleet, self.survey, self.spider, self.release, self.plan)
        shared = ("queue", "queue_type", "dupefilter")
        if before and any(getattr(before.keys, k) != getattr(after.keys, k) for k in shared):
            spiders.save_profile(self.spider, before)
            raise UsageError(
                f"The new workers would use another queue or dupefilter than {before.keys.queue} "
                f"and {before.keys.dupefilter}, and so leave this crawl behind.",
                "If that is meant, use `fleet stop` and `fleet start`.",
            )

    def _keep_dupefilter(self, before: Profile | None) -> None:
        """Only recrawl_after's time can change under a crawl."""
        fleet, spider = self.fleet, self.spider
        after, crawl = fleet.store.spiders.profiles().get(spider), reported_crawl(fleet, spider)
        if after is None:
            return
        try:
            refuse_unfit_dupefilter(fleet, spider, after, crawl, is_running=True, fresh=False)
        except UsageError:
            fleet.store.spiders.save_profile(spider, before or after)
            raise
        crawl.use_dupefilter(wanted_dupefilter(fleet.inventory.spider(spider)))

    def _restart_host(self, api: Scrapyd) -> HostRestart:
        host, fleet = api.host, self.fleet
        workers, old, wanted = self._workers(host), self._outdated(host), self._wanted(host)
        here = [w for w in self.survey.workers_of(self.spider) if w.host == host.name]
        leaving = [worker for worker in here if worker.record and worker.record.stop]
        seats = fleet.store.seats
        if workers:
            seats.leave(self.spider, host.name, [worker.job for worker in old])
        else:
            seats.reset(self.spider, host.name, [], fleet.store.now())
        self._end(api, old + leaving, force=self.options.force)
        is_moved = bool(workers) and not old
        orders = [] if is_moved else [self._order(host)] * (len(old) or wanted)
        new = self._schedule(api, orders) or [worker.job for worker in workers]
        problem = next(filter(None, await_start(fleet, api, self.spider, new).values()), None)
        problem = problem or watch_new_workers(fleet, api, self.spider, new, self.options.observe)
        if problem is None:
            return HostRestart(host.name, "up to date" if is_moved else "restarted", wanted)

        self.bad_jobs.update(new)
        seats.leave(self.spider, host.name, new)
        self._end(api, [w for w in take_survey(fleet, [host]).workers if w.job in new], force=True)
        former = [self.former[host.name]] * len(new) if host.name in self.former else []
        back = self._schedule(api, [worker.order for worker in old if worker.order] or former)
        lost = sum(map(bool, await_start(fleet, api, self.spider, back).values()))
        alive = wanted - len(new) + len(back) - lost
        return HostRestart(host.name, "put back" if back and not lost else "failed", alive, problem)

    def _end(self, api: Scrapyd, workers: list[Worker], *, force: bool) -> None:
        ending = Ending(self.fleet, self.options.timeout, force=force, with_redis=True)
        for end in ending.on_host(api, workers):
            if not end.gone:
                self.fleet.operator.warn(f"{end.job} on {end.host} is still finishing its pages.")

    def _retry(self) -> int:
        """What the bad workers failed is not the pages' fault."""
        if not self.bad_jobs:
            return 0
        failures = reported_crawl(self.fleet, self.spider).failures
        return failures.retry([key for key, f in failures.listed() if f.job in self.bad_jobs])
