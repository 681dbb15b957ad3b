"""Telling whether a project in a Redis is this inventory's, or another environment's.

An environment has no name. It is known by its hosts and by the file that lists them, so that
either can change while the other stays.
"""

from pathlib import PureWindowsPath

from fleet.errors import UsageError
from fleet.inventory import Inventory
from fleet.store.project.releases import Environment

_HOSTS_NAMED = 3
_KEPT_FILES = 50


def refuse_inherited_redis(inventory: Inventory) -> None:
    if base := inventory.lineage.has_redis_of:
        raise UsageError(
            f"{inventory.file.name} has other hosts than {base.name} but inherits its Redis, so "
            "it would change that environment.",
            "Give it a url of its own under [redis]. Another database number is enough. If this "
            "Redis is its own, repeat the url there.",
        )


def is_own(inventory: Inventory, owner: Environment) -> bool:
    hosts, file = set(_urls(inventory)), str(inventory.lineage.hosts_file)
    if file in owner.files or hosts == set(owner.hosts):
        return True
    return _has_its_name(file, owner) and not hosts.isdisjoint(owner.hosts)


def is_new_copy(inventory: Inventory, owner: Environment) -> bool:
    file = str(inventory.lineage.hosts_file)
    is_alike = _has_its_name(file, owner) and set(_urls(inventory)) == set(owner.hosts)
    return is_alike and file not in owner.files


def may_be_alias(inventory: Inventory, owner: Environment) -> bool:
    """Whether its URLs could be other ways to the owner's hosts, as through a tunnel."""
    return set(_urls(inventory)).isdisjoint(owner.hosts + owner.former_hosts)


def as_deployed(inventory: Inventory, earlier: Environment | None) -> Environment:
    """The record after this inventory has deployed."""
    hosts, file = _urls(inventory), str(inventory.lineage.hosts_file)
    earlier = earlier or Environment([])
    former = [url for url in earlier.hosts + earlier.former_hosts if url not in hosts]
    is_the_same = is_own(inventory, earlier) and _has_its_name(file, earlier)
    kept = [path for path in earlier.files if is_the_same and path != file]
    return Environment(hosts, list(dict.fromkeys(former)), [file, *kept][:_KEPT_FILES])


def refusal(inventory: Inventory, owner: Environment) -> UsageError:
    hosts = ", ".join(owner.hosts[:_HOSTS_NAMED] + ["..."] * (len(owner.hosts) > _HOSTS_NAMED))
    source = f", as listed in {owner.files[0]}" if owner.files else ""
    return UsageError(
        f"Project {inventory.project.name} in {inventory.redis.address} belongs to another "
        f"environment, whose hosts are {hosts}{source}.",
        f"Give {inventory.file.name} a Redis or a database number of its own. If it is that same "
        "environment, with new hosts, run `fleet deploy --take-over`.",
    )


def _urls(inventory: Inventory) -> list[str]:
    return list(dict.fromkeys(host.lasting_url for host in inventory.hosts))


def _has_its_name(file: str, owner: Environment) -> bool:
    """A Windows path takes either kind of slash, and the record may be from either system."""
    return all(PureWindowsPath(path).name == PureWindowsPath(file).name for path in owner.files)
