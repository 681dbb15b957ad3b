"""What hosts ran before a restart that was interrupted, so that the next one can put it back."""

from fleet.operations.context import Fleet
from fleet.operations.orders import order_for
from fleet.operations.restart.probation import is_proven
from fleet.operations.survey import Survey
from fleet.store.jobs import Order
from fleet.store.spiders import Plan


def former_orders(
    fleet: Fleet, survey: Survey, spider: str, release: str, kept: Plan, wanted: Plan
) -> dict[str, Order]:
    """By host, the order of its last worker that was not the wanted kind, if that was stopped
    and none since has succeeded."""
    records = [r for r in fleet.store.jobs.history().values() if r.spider == spider]
    records.sort(key=lambda record: -record.report.started_at if record.report else 0)
    former = {}
    for host in fleet.hosts:
        new = order_for(fleet.inventory, host, spider, release, wanted)
        planned = order_for(fleet.inventory, host, spider, release, kept)
        for record in records:
            order = record.order
            if order == new and is_proven(record.report):
                break
            if order and order.host == host.name and order != new and not order.probe:
                # Other arguments may be those of an earlier crawl.
                same_crawl = order.args == planned.args
                if record.stop and same_crawl and order.version in survey.hosts[host.name].versions:
                    former[host.name] = order
                break
    return former
