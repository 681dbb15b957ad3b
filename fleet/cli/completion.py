"""What the shell offers after Tab. It must be quick, and silent about any problem."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import click
from redis import RedisError

from fleet.errors import FleetError
from fleet.inventory import Inventory, find_inventory, load_inventory
from fleet.operations.context import Fleet

_REDIS_SECONDS = 0.5
Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(names_in: Callable[[Inventory], Iterable[str]]) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        given = context.params.get("inventory") or context.find_root().params.get("inventory")
        try:
            names = names_in(load_inventory(find_inventory(given)))
        except FleetError:
            return []
        return sorted(name for name in set(names) if name.startswith(typed))

    return complete


def _deployed(inventory: Inventory) -> dict[str, list[str]]:
    """Each kept release's spiders."""
    impatient = replace(inventory, redis=replace(inventory.redis, timeout=_REDIS_SECONDS))
    try:
        return {name: r.spiders for name, r in Fleet(impatient, ()).store.releases.all().items()}
    except RedisError:
        return {}


hosts = _completer(lambda inventory: (host.name for host in inventory.hosts))
groups = _completer(lambda inventory: inventory.groups)
releases = _completer(_deployed)
spiders = _completer(lambda inventory: set(inventory.spiders).union(*_deployed(inventory).values()))
