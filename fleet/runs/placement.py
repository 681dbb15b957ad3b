"""Choosing hosts for the workers of runs, among those with a free slot."""

from collections import Counter
from collections.abc import Collection, Iterable

from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot
from fleet.names import is_probe, run_of
from fleet.store.project.runs import Run

# How long a retry waits for a host where it has not yet gone wrong.
_ELSEWHERE_SECONDS = 30


def in_turn(runs: Iterable[Run]) -> list[Run]:
    """Those that have begun get their workers first. The rest go by priority, and then by age."""
    return sorted(runs, key=lambda run: (run.outcome != "running", -run.priority, run.created_at))


def fit_hosts(snapshot: Snapshot, run: Run, release: str) -> list[Host]:
    """Those that the run may use, that answer, and that have the release."""
    allowed = (host for host in snapshot.answering.values() if _may_use(run, host))
    return [host for host in allowed if snapshot.has_release(host, release)]


def possible_hosts(snapshot: Snapshot, run: Run) -> set[str]:
    """Those that the run may use, unless they are known to lack the release that it needs."""
    release = _release_for(snapshot, run)
    return {
        host.name
        for host in snapshot.fleet.inventory.hosts
        if release and _may_use(run, host)
        if host.name not in snapshot.answering or snapshot.has_release(host, release)
    }


def is_stranded(snapshot: Snapshot, run: Run) -> bool:
    """Whether a running run can get no worker again. Only the current release reaches new hosts."""
    is_current = snapshot.release is not None and snapshot.release.name == run.release
    return not (is_current or possible_hosts(snapshot, run))


def _release_for(snapshot: Snapshot, run: Run) -> str | None:
    current = snapshot.release.name if snapshot.release else None
    return run.release if run.outcome == "running" else current


def _may_use(run: Run, host: Host) -> bool:
    return not run.hosts or not {*host.names}.isdisjoint(run.hosts)


class FreeSlots:
    """The slots that were free in a snapshot, less those that have been taken since.

    `shortages` say why runs found none, unless it is for other runs, whose slots will come free.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.shortages: list[str] = []
        self._snapshot = snapshot
        self._fit: dict[tuple[str | None, ...], list[Host]] = {}
        self._load: Counter[str] = Counter()
        self._listed: Counter[str] = Counter()
        self._free: Counter[str] = Counter()
        self._runs = Counter(worker.host for worker in snapshot.workers if worker.run)
        # Scrapyd starts a pending job as soon as one of these has exited.
        leaving = {w.job for w in snapshot.workers if w.run and (w.stopping or not w.record)}
        for name in snapshot.answering:
            listed = snapshot.hosts[name].jobs
            live = [
                job
                for job in listed
                if job.state != "finished" and job.id not in leaving and not is_probe(job.id)
            ]
            self._load[name], self._listed[name] = len(live), len(listed)
            if capacity := snapshot.capacities.get(name):
                self._free[name] = capacity.slots - len(live)
            else:  # The first job to start there will tell.
                self._free[name] = not any(j.state == "pending" or run_of(j.id) for j in live)

    def has_any_on(self, hosts: Iterable[Host]) -> bool:
        return any(self._free[host.name] > 0 for host in hosts)

    def hosts_for(self, run: Run) -> list[Host]:
        """A retry prefers those where it has not yet gone wrong."""
        # It hashes each host's deployment, and thousands of waiting runs ask the same.
        if (asked := (release := _release_for(self._snapshot, run), *run.hosts)) not in self._fit:
            self._fit[asked] = fit_hosts(self._snapshot, run, release) if release else []
        untried = [host for host in self._fit[asked] if host.name not in run.avoided]
        is_patient = self._snapshot.now - (run.ended_at or 0) < _ELSEWHERE_SECONDS
        return untried if untried and (is_patient or self.has_any_on(untried)) else self._fit[asked]

    def explain_wait(self, run: Run) -> None:
        hosts, of = self.hosts_for(run), f" of {', '.join(run.hosts)}" * bool(run.hosts)
        if not any(self._runs[host.name] for host in hosts):
            lack = f"answers and has release {_release_for(self._snapshot, run)}"
            lack = "has a slot that other jobs leave free" if hosts else lack
            self.shortages.append(f"No host{of} {lack}, so runs are waiting. See `fleet status`.")

    def take(self, hosts: Collection[Host], count: int) -> Counter[str]:
        """Up to `count` slots, each on the host that is then the least busy."""
        taken: Counter[str] = Counter()
        for _ in range(count):
            if not (free := [host.name for host in hosts if self._free[host.name] > 0]):
                break
            name = min(free, key=lambda name: (self._load[name], self._listed[name]))
            for counter in (taken, self._load, self._listed, self._runs):
                counter[name] += 1
            self._free[name] -= 1
        return taken
