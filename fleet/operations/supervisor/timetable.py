"""Deciding what each schedule's time calls for."""

from dataclasses import replace
from itertools import takewhile

from fleet.inventory import Schedule
from fleet.operations.supervisor.scene import Scene
from fleet.operations.supervisor.staffing import repairs_for
from fleet.operations.survey import Worker
from fleet.store.project.supervision import Mark

# Two of Scrapy's idle ticks, at each of which a worker without the runtime looks for work.
IDLE_SECONDS = 10


def next_mark(scene: Scene, schedule: Schedule) -> Mark | None:
    """What the schedule's mark is to become. An unfinished one is a run to carry out."""
    mark, now = scene.marks.get(schedule.name, Mark()), scene.now
    if mark.unfinished and now - mark.through > schedule.catch_up:
        detail = f"It was interrupted, and could not be finished within {schedule.catch_up:g} s."
        return replace(mark, outcome="failed", detail=detail)
    if mark.outcome == "prepared":
        return mark if _can_run(scene, schedule) else None
    if mark.outcome == "claimed":
        return _claim(scene, schedule, mark)
    if mark.rule != schedule.rule:  # New or changed, so nothing before now was asked for.
        return replace(mark, rule=schedule.rule, through=now)

    too_late = max(mark.through, now - schedule.catch_up)
    if due := max(takewhile(lambda t: t <= now, schedule.times_after(too_late)), default=None):
        return _claim(scene, schedule, replace(mark, through=due, due=due))
    first = next(schedule.times_after(mark.through), None)
    if first is None or first > now:
        return None
    detail = f"It could not be started within {schedule.catch_up:g} s."
    return replace(mark, through=now, due=first, outcome="missed", detail=detail)


def _claim(scene: Scene, schedule: Schedule, mark: Mark) -> Mark | None:
    if _is_going(scene, schedule.spider):
        return replace(mark, outcome="skipped", detail=f"{schedule.spider} was still going.")
    return replace(mark, outcome="claimed", detail=None) if _can_run(scene, schedule) else None


def _can_run(scene: Scene, schedule: Schedule) -> bool:
    chosen = scene.inventory.select(schedule.hosts, schedule.groups)
    return any(host in chosen for host in scene.answering)


def _is_going(scene: Scene, spider: str) -> bool:
    crawl, workers = scene.crawls.get(spider), scene.survey.workers_of(spider)
    if crawl is None:
        return bool(workers)
    if not workers:
        awaited = (r for r in repairs_for(scene) if r.spider == spider and r.when != "never")
        return crawl.has_work and any(awaited)
    state = scene.state_of(crawl)
    if state == "unknown":
        return not all(map(_has_rested, workers))
    return state not in ("done", "idle")


def _has_rested(worker: Worker) -> bool:
    return worker.heartbeat is not None and worker.heartbeat.idle_seconds >= IDLE_SECONDS
