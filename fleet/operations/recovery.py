"""Handing back what dead workers held, without waiting for a survivor to do it."""

from collections.abc import Collection

from fleet.operations.context import Fleet
from fleet.operations.survey import Survey


def hand_back_dead(
    fleet: Fleet, survey: Survey, spider: str | None, just_ended: Collection[str] = ()
) -> int:
    """Returns how many seeds and requests went back."""
    store = fleet.store
    alive = {worker.job for worker in survey.workers} - set(just_ended)
    answered = {name for name, view in survey.hosts.items() if view.error is None}
    total = 0
    for name, profile in store.spiders.infos().items():
        if spider not in (None, name):
            continue
        crawl = store.crawl(name, profile.keys)
        deadlines = crawl.lease_deadlines()
        jobs = {holder: holder.partition("~")[0] for holder in deadlines}
        hosts = {job: r.spec.host for job, r in store.jobs.get(jobs.values()).items() if r.spec}
        now = store.now()
        total += crawl.hand_back(
            [
                holder
                for holder, job in jobs.items()
                if job not in alive
                and (job in just_ended or hosts.get(job) in answered or deadlines[holder] < now)
            ]
        )
    return total
