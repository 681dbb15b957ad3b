"""What hosts ran before a restart that was interrupted, so that the next one can put it back."""

from fleet.operations.context import Fleet
from fleet.operations.orders import order_for
from fleet.operations.restart.probation import is_proven
from fleet.operations.survey import Survey
from fleet.store.project.jobs import JobSpec
from fleet.store.project.spiders import DesiredState


def former_orders(
    fleet: Fleet,
    survey: Survey,
    spider: str,
    release: str,
    kept: DesiredState,
    wanted: DesiredState,
) -> dict[str, JobSpec]:
    """By host, the order of its last worker that was not the wanted kind, if that was stopped
    and none since has succeeded."""
    records = [r for r in fleet.store.jobs.history().values() if r.spider == spider]
    records.sort(key=lambda record: -record.heartbeat.started_at if record.heartbeat else 0)
    former = {}
    for host in fleet.hosts:
        new = order_for(fleet.inventory, host, spider, release, wanted)
        planned = order_for(fleet.inventory, host, spider, release, kept)
        for record in records:
            order = record.spec
            if order == new and is_proven(record.heartbeat):
                break
            if order and order.host == host.name and order != new and not order.probe:
                # Other arguments may be those of an earlier crawl.
                same_crawl = order.args == planned.args
                if record.stop and same_crawl and order.version in survey.hosts[host.name].versions:
                    former[host.name] = order
                break
    return former
