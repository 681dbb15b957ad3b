"""Carrying out repairs, under the project's lock. The next round tells how new workers fared."""

from dataclasses import replace

from fleet.context import Context
from fleet.crawls.snapshot import Snapshot
from fleet.fanout import fan_out
from fleet.jobs.reconciler import apply_change
from fleet.jobs.stopping import Stopper
from fleet.releases.exposure import PROTECT_HOST, exposed_hosts
from fleet.releases.install import install
from fleet.scrapyd import HostError, Scrapyd
from fleet.supervisor.events import News
from fleet.supervisor.state import UPLOADS
from fleet.supervisor.vacancies import Repair

_EXPOSED = f"It has a public address and no password. {PROTECT_HOST}"


def upload(snapshot: Snapshot, repairs: list[Repair]) -> list[News]:
    """From the egg in Redis."""
    fleet, news = snapshot.fleet, []
    for release in sorted({repair.release for repair in repairs}):
        due = [repair for repair in repairs if repair.release == release]
        hosts = {repair.host.name: repair.host for repair in due}
        problems = dict.fromkeys(hosts, "Redis has lost its egg.")
        if egg := fleet.store.releases.egg(release):
            problems = dict.fromkeys(exposed_hosts(fleet, hosts.values()), _EXPOSED)
            rows = install(snapshot, [hosts[n] for n in hosts if n not in problems], release, egg)
            problems |= {row.name: row.error.cause for row in rows if row.error}
        for repair in due:
            if repair.host.name in problems:
                _count_attempt(fleet, repair)
        for name in hosts:
            if name in problems:
                message = f"Could not upload {release} to {name}. {problems[name]}"
                news.append(News("repair_failed", name, message))
            else:
                fleet.store.slots.clear_backoff(UPLOADS, name)
                news.append(News("uploaded", name, f"Uploaded {release} to {name}."))
    return news


def replace_workers(snapshot: Snapshot, repairs: list[Repair]) -> list[News]:
    def on_host(api: Scrapyd) -> list[News]:
        return [_replace(snapshot, r) for r in repairs if r.host.name == api.host.name]

    for spider in {repair.spider for repair in repairs}:
        snapshot.crawl(spider).recover_work()
    hosts, news = {repair.host.name: repair.host for repair in repairs}, []
    for name, result in fan_out(snapshot.fleet, hosts.values(), on_host).items():
        if isinstance(result, HostError):
            message = f"Could not start workers on {name}. {result.cause}"
            result = [News("repair_failed", name, message)]
        news += result
    return news


def _replace(snapshot: Snapshot, repair: Repair) -> News:
    fleet, spider, host = snapshot.fleet, repair.spider, repair.host.name
    _count_attempt(fleet, repair)
    _, new = apply_change(snapshot.crawl(spider), repair.change, Stopper(fleet, 0, force=True))
    message = f"Started {len(new)} worker(s) of {spider} on {host}. {repair.reason}"
    return News("replaced", spider, message)


def _count_attempt(fleet: Context, repair: Repair) -> None:
    tried = replace(repair.tried, attempts=repair.tried.attempts + 1, last_at=fleet.store.now())
    fleet.store.slots.save_backoff(repair.spider, repair.host.name, tried)
