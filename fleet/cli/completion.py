"""What the shell offers after Tab. It must be quick, and silent about any problem."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import click
from redis import RedisError

from fleet.context import Context
from fleet.errors import FleetError
from fleet.inventory import find_inventory, load_inventory
from fleet.names import short_id
from fleet.store.project.jobs import JobRecord, Jobs

_REDIS_SECONDS = 0.5
_JOBS_OFFERED = 50
Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(names_in: Callable[[Context], Iterable[str]]) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            return sorted({name for name in names_in(_fleet(context)) if name.startswith(typed)})
        except FleetError:
            return []

    return complete


def _job_completer(records_in: Callable[[Jobs], dict[str, JobRecord]]) -> Completer:
    """The short ids that `fleet jobs` shows, or else whole ids."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            records = records_in(_fleet(context).store.jobs)
        except (FleetError, RedisError):
            return []
        # While an option lacks its value, click leaves the arguments unparsed.
        spider = context.args[0] if context.args else context.params.get("spider")
        ids = [job for job, record in records.items() if spider in (None, record.spider)]
        shortened = [short for short in map(short_id, ids) if short.startswith(typed)]
        return (shortened or [job for job in ids if job.startswith(typed)])[-_JOBS_OFFERED:]

    return complete


def _fleet(context: click.Context) -> Context:
    given = context.params.get("inventory") or context.find_root().params.get("inventory")
    inventory = load_inventory(find_inventory(given))
    return Context(replace(inventory, redis=replace(inventory.redis, timeout=_REDIS_SECONDS)), ())


def _deployed(fleet: Context) -> dict[str, list[str]]:
    """Each kept release's spiders."""
    try:
        return {name: release.spiders for name, release in fleet.store.releases.all().items()}
    except RedisError:
        return {}


def _runs(fleet: Context) -> list[str]:
    try:
        return [*fleet.store.runs.ids(limit=_JOBS_OFFERED), "last"]
    except RedisError:
        return []


runs = _completer(_runs)
hosts = _completer(lambda fleet: {name for host in fleet.inventory.hosts for name in host.names})
groups = _completer(lambda fleet: fleet.inventory.groups)
releases = _completer(_deployed)
spiders = _completer(lambda fleet: set(fleet.inventory.spiders).union(*_deployed(fleet).values()))
jobs = _job_completer(Jobs.history)
open_jobs = _job_completer(Jobs.open)
