"""Noticing a second environment, such as staging, that has the first one's Redis or hosts."""

from collections.abc import Iterator

from fleet.crawls.snapshot import Snapshot
from fleet.naming import is_trial, release_of
from fleet.releases.catalog import releases_by_owner

_HOSTS_NAMED = 3


def other_environment(snapshot: Snapshot) -> Iterator[str]:
    inventory = snapshot.fleet.inventory
    if inventory.shares_redis_with_base:
        yield (
            f"{inventory.file.name} has hosts of its own but inherits its Redis, so this changes "
            f"the current release of {inventory.extended[0].name} too. If it is another "
            "environment, give it its own url under [redis]. If not, repeat that url there to "
            "silence this warning."
        )
    else:
        yield from _deployed_elsewhere(snapshot)
    yield from _deployed_by_another(snapshot)


def _deployed_by_another(snapshot: Snapshot) -> Iterator[str]:
    """An older release may just be left from a former Redis, so only a later one counts."""
    _, others = releases_by_owner(snapshot)
    current = snapshot.release.name if snapshot.release else ""
    if later := [name for name in others if name > current and not is_trial(name)]:
        yield (
            f"The hosts have release {max(later)}, which was uploaded for another Redis or with "
            "other secrets, so it is left there. If another environment shares these hosts, each "
            "would count and stop the other's jobs. Give it its own [hosts] or project name."
        )


def _deployed_elsewhere(snapshot: Snapshot) -> Iterator[str]:
    fleet, releases = snapshot.fleet, snapshot.fleet.store.releases
    if snapshot.release is None:
        return
    if earlier := releases.hosts():
        is_elsewhere = not any(host.lasting_url in earlier for host in fleet.inventory.hosts)
    else:  # An earlier fleet recorded no hosts, but its releases would be on them.
        here = {
            release_of(version) for view in snapshot.hosts.values() for version in view.versions
        }
        all_asked = not fleet.narrowed and not snapshot.host_errors
        is_elsewhere = all_asked and here.isdisjoint(releases.all())
    if is_elsewhere:
        named = ", ".join(earlier[:_HOSTS_NAMED] + ["..."] * (len(earlier) > _HOSTS_NAMED))
        yield (
            f"Project {fleet.inventory.project.name} on this Redis was last deployed to wholly "
            f"different hosts{f' ({named})' if named else ''}. Both sets of hosts would share its "
            "releases and crawls. If this is another environment, such as staging, give it a Redis "
            "or a database number of its own."
        )
