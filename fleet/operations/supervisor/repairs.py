"""Carrying out repairs. Nothing waits for a new worker: the next look tells how it fared."""

from dataclasses import replace

from fleet.operations.context import Fleet
from fleet.operations.deploy import install
from fleet.operations.ending import Ending
from fleet.operations.fanout import fan_out
from fleet.operations.launch import schedule
from fleet.operations.orders import order_for
from fleet.operations.recovery import hand_back_dead
from fleet.operations.supervisor.events import News
from fleet.operations.supervisor.scene import UPLOADS, Scene
from fleet.operations.supervisor.staffing import Repair
from fleet.scrapyd import HostError, Scrapyd


def upload(fleet: Fleet, scene: Scene, repairs: list[Repair]) -> list[News]:
    """From the egg in Redis. The caller holds the project's lock."""
    news = []
    for release in sorted({repair.release for repair in repairs}):
        due = [repair for repair in repairs if repair.release == release]
        hosts = tuple(host for host in scene.answering if any(r.host == host for r in due))
        egg = fleet.store.releases.egg(release)
        problems = dict.fromkeys((host.name for host in hosts), "Redis has lost its egg.")
        if egg is not None:
            rows = install(replace(fleet, hosts=hosts), scene.survey, release, egg)
            problems = {row.name: row.error.cause for row in rows if row.error}
        for repair in due:
            if repair.host.name in problems:
                _count_attempt(fleet, repair)
        for name in (host.name for host in hosts):
            if name in problems:
                message = f"Could not upload {release} to {name}. {problems[name]}"
                news.append(News("repair_failed", name, message))
            else:
                fleet.store.slots.clear_backoff(UPLOADS, name)
                news.append(News("uploaded", name, f"Uploaded {release} to {name}."))
    return news


def staff(fleet: Fleet, scene: Scene, repairs: list[Repair]) -> list[News]:
    """The caller holds the project's lock."""

    def staff_host(api: Scrapyd) -> list[News]:
        return [_staff(fleet, scene, api, r) for r in repairs if r.host.name == api.host.name]

    hosts = [host for host in scene.answering if any(repair.host == host for repair in repairs)]
    news = []
    for name, result in fan_out(fleet, hosts, staff_host).items():
        if isinstance(result, HostError):
            message = f"Could not start workers on {name}. {result.cause}"
            result = [News("repair_failed", name, message)]
        news += result
    return news


def _staff(fleet: Fleet, scene: Scene, api: Scrapyd, repair: Repair) -> News:
    spider, host = repair.spider, repair.host
    # In this order, being killed at any point leaves a vacancy, and never a job that looks stopped.
    _count_attempt(fleet, repair)
    fleet.store.slots.leave(spider, host.name, [*repair.crashed, *(w.job for w in repair.stalled)])
    ends = Ending(fleet, 0, force=True, with_redis=True).on_host(api, repair.stalled)
    hand_back_dead(fleet, scene.survey, spider, [end.job for end in ends if end.gone])
    order = order_for(fleet.inventory, host, spider, repair.release, scene.crawls[spider].plan)
    for _ in range(repair.count):
        schedule(fleet, api, order)
    message = f"Started {repair.count} worker(s) of {spider} on {host.name}. {repair.reason}"
    return News("replaced", spider, message)


def _count_attempt(fleet: Fleet, repair: Repair) -> None:
    tried = replace(repair.tried, attempts=repair.tried.attempts + 1, last_at=fleet.store.now())
    fleet.store.slots.save_backoff(repair.spider, repair.host.name, tried)
