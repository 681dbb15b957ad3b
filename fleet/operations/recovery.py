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
    for name, profile in store.spiders.profiles().items():
        if spider not in (None, name):
            continue
        crawl = store.crawl(name, profile.keys)
        deadlines = {job: at for job, at in crawl.lease_deadlines().items() if job not in alive}
        if not deadlines:
            continue
        hosts = {job: r.order.host for job, r in store.jobs.get(deadlines).items() if r.order}
        now = store.now()
        total += crawl.hand_back(
            [
                job
                for job, deadline in deadlines.items()
                if job in just_ended or hosts.get(job) in answered or deadline < now
            ]
        )
    return total
