"""Noticing a second environment, such as staging, that has the first one's Redis or hosts."""

from collections.abc import Iterator

from fleet.crawls.snapshot import Snapshot
from fleet.naming import release_of

_HOSTS_NAMED = 3
_HALF_INHERITED = {
    "redis": (
        "{file} has hosts of its own but inherits its Redis, so this changes the current release "
        "of {base} too. If it is another environment, give it its own url under [redis]. If not, "
        "repeat that url there to silence this warning."
    ),
    "hosts": (
        "{file} has a Redis of its own but inherits its hosts, so it shares them with {base}, and "
        "removes no old release there. If it is another environment, give it its own [hosts] or "
        "project name. If not, repeat those hosts in it to silence this warning."
    ),
}


def other_environment(snapshot: Snapshot) -> Iterator[str]:
    inventory = snapshot.fleet.inventory
    if shared := inventory.shared_with_base:
        file, base = inventory.file.name, inventory.extended[0].name
        yield _HALF_INHERITED[shared].format(file=file, base=base)
    yield from _deployed_elsewhere(snapshot)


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
