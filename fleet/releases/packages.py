"""A release's packages: choosing their versions, sending a set to a host, and removing it.

Redis has only the versions. Whoever finds that a host lacks the set fetches it for that host.
"""

import hashlib
import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Semaphore
from typing import Any

from fleet.context import Context, this_process
from fleet.egg import Egg, outside_modules, with_packages
from fleet.errors import FleetError, UsageError
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot
from fleet.names import fingerprint
from fleet.packages import Lock, Platform, fetch, find_requirements, provides, resolve
from fleet.releases.errands import run_errand, store_of
from fleet.scrapyd import HostError, RejectedError, Scrapyd
from fleet.storage.backends import S3_CLIENT

Changes = dict[str, tuple[str | None, str | None]]

# Scrapyd holds an upload in memory many times over, and answers nobody while it reads it.
_PART_BYTES = 8_000_000
_SMALLEST_PART_BYTES = 500_000
# For the memory of this process, which may have thousands of hosts to send to.
_PARTS_UNDER_WAY = Semaphore(8)
# Each host's thread may ask for a set, and only the first makes it.
_FETCHING = Semaphore()
_REDIS = "redis"
_NO_REDIS = re.compile(r"the egg's redis \S+ does not run on its Python")
_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")


def named_in(code: Egg, lock: Lock | None) -> Egg:
    return with_packages(code, lock.digest) if lock else code


def stored_lock(fleet: Context, release: str) -> Lock | None:
    text = fleet.store.releases.lockfile(release)
    return Lock.from_json(text) if text else None


def versions_in(lock: Lock | None) -> dict[str, str]:
    return dict(lock.versions) if lock else {}


def changes(old: Lock | None, new: Lock | None) -> Changes:
    before, after = versions_in(old), versions_in(new)
    pairs = {name: (before.get(name), after.get(name)) for name in sorted(before | after)}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def describe_changes(changed: Changes) -> str:
    return ", ".join(
        f"{name} {old} -> {new}" if old and new else f"+{name} {new}" if new else f"-{name} {old}"
        for name, (old, new) in changed.items()
    )


# Choosing


def choose(
    snapshot: Snapshot, code: Egg, hosts: Collection[Host], *, upgrade: bool = False
) -> Lock | None:
    """Without the inventory's key, a release brings the project's requirements if the current one
    does, or if a host lacks one of their modules. Unless the key is false, it brings what fleet's
    own code needs on the hosts."""
    fleet, current = snapshot.fleet, snapshot.release
    previous = stored_lock(fleet, current.name) if current and current.packages else None
    is_wanted, extra = code.include_dependencies, _extra(fleet, previous)
    if is_wanted is None:
        is_wanted = previous is not None and previous.is_projects
        modules = set() if is_wanted else _lacked_by_jobs(snapshot, code, hosts)
        if modules and (lock := _providing(snapshot, hosts, previous, extra, modules)):
            return lock
    if not (is_wanted or (extra and code.include_dependencies is None)):
        if upgrade:
            raise UsageError(
                "--upgrade has no effect: the release brings no packages.",
                "Set include_dependencies = true under [project].",
            )
        return None
    lock, _ = _resolve(snapshot, hosts, previous, extra, upgrade=upgrade, only_extra=not is_wanted)
    if previous and (changed := changes(previous, lock)):
        fleet.listener.tell(f"The packages change: {describe_changes(changed)}.")
    elif lock and not previous:
        fleet.listener.tell(
            f"The release brings {len(lock.versions):,} package(s), for {lock.file}."
        )
    return lock


def after_rejection(
    snapshot: Snapshot,
    code: Egg,
    hosts: Collection[Host],
    offered: Lock | None,
    errors: Iterable[HostError],
) -> Lock | None:
    """More than was `offered`, if that has what a host has rejected the code for lack of."""
    causes = " ".join(error.cause for error in errors)
    extra, has_projects = _extra(snapshot.fleet, offered), bool(offered and offered.is_projects)
    if code.include_dependencies is False:
        return None
    if _REDIS not in extra and _NO_REDIS.search(causes):
        extra.append(_REDIS)
        return _providing(snapshot, hosts, offered, extra, {_REDIS}, only_extra=not has_projects)
    if not has_projects and (modules := set(_MISSING_MODULE.findall(causes))):
        return _providing(snapshot, hosts, offered, extra, modules)
    return None


def _lacked_by_jobs(snapshot: Snapshot, code: Egg, hosts: Collection[Host]) -> set[str]:
    """Scrapyd would accept code that imports these only in a pipeline or a callback."""
    try:
        requirements = find_requirements(snapshot.fleet.inventory.project.path)
    except UsageError:  # Nothing asks for them so far, and `doctor` says what is wrong.
        return set()
    if not (requirements and (modules := sorted(outside_modules(code)))):
        return set()
    named = [line.requirement for line in requirements.lines]
    plain = [each.name for each in named if each and not each.extras]

    def ask(api: Scrapyd) -> set[str]:
        lacked, unmet = run_errand(api, "lacking", modules=modules, distributions=plain)
        # If it has all the requirements, they can't help, and no index need be asked.
        return set() if plain and len(plain) == len(named) and not unmet else set(lacked)

    answering = [host for host in hosts if host.name in snapshot.answering]
    answers = fan_out(snapshot.fleet, answering, ask, "Looking for the project's imports")
    return set().union(*(each for each in answers.values() if isinstance(each, set)))


def _providing(
    snapshot: Snapshot,
    hosts: Collection[Host],
    previous: Lock | None,
    extra: list[str],
    modules: set[str],
    *,
    only_extra: bool = False,
) -> Lock | None:
    """A new lock, if it has any of these modules, which a host lacks."""
    listener = snapshot.fleet.listener
    try:
        lock, archives = _resolve(snapshot, hosts, previous, extra, only_extra=only_extra)
    except FleetError as error:
        listener.warn(f"A host lacks {min(modules)}, and packages can't be brought. {error}")
        return None
    for module in sorted(modules):
        if any(provides(archive, module) for archive in archives):
            what = "redis-py for its Python" if module == _REDIS else "the project's requirements"
            listener.tell(
                f"A host lacks {module}, so the release brings {what}. "
                "To forbid that, set include_dependencies = false under [project]."
            )
            return lock
    return None


def _resolve(
    snapshot: Snapshot,
    hosts: Collection[Host],
    previous: Lock | None,
    extra: list[str],
    *,
    upgrade: bool = False,
    only_extra: bool = False,
) -> tuple[Lock | None, list[Path]]:
    """With the archive for each kind of host, so that a package which can't be had stops this
    before any upload. If the requirements are unchanged, no host is asked and none is fetched."""
    fleet, folder = snapshot.fleet, snapshot.fleet.inventory.project.path
    kinds: list[Platform] = []

    def ask() -> Iterator[Platform]:
        kinds.extend(_platforms_of(snapshot, hosts))
        fleet.listener.progress("Getting the project's packages")
        yield from kinds

    requirements = None if only_extra else find_requirements(folder)
    if not (requirements or extra):
        return None, []
    lock = resolve(requirements, ask(), previous, extra=extra, upgrade=upgrade)
    return (lock, [_fetch(fleet, lock, kind) for kind in kinds]) if lock.versions else (None, [])


def _extra(fleet: Context, previous: Lock | None) -> list[str]:
    """What fleet's own code needs. Once a host has lacked redis-py, later releases bring it too."""
    has_redis = previous is not None and _REDIS in previous.extra
    return [S3_CLIENT] * fleet.inventory.storage.is_s3 + [_REDIS] * has_redis


def _platforms_of(snapshot: Snapshot, hosts: Collection[Host]) -> list[Platform]:
    answering = [host for host in hosts if host.name in snapshot.answering]
    answers = snapshot.host_errors | fan_out(snapshot.fleet, answering, _ask, "Asking the hosts")
    if kinds := [answer for answer in answers.values() if isinstance(answer, Platform)]:
        return list(dict.fromkeys(kinds))
    causes = "".join(f"\n{host.name}: {answers[host.name]}" for host in hosts)
    raise FleetError(f"No host says which Python it has.{causes}", "See `fleet doctor`.")


def _ask(api: Scrapyd) -> Platform:
    return Platform(**run_errand(api, "describe"))


def _fetch(fleet: Context, lock: Lock, kind: Platform) -> Path:
    with _FETCHING:
        return fetch(lock, kind, folder=fleet.inventory.project.path)


# Sending


@contextmanager
def sole_uploader(fleet: Context, host: Host) -> Iterator[None]:
    """Of two commands that found an egg missing, one would overwrite it under the other's jobs."""
    lock = fleet.store.releases.upload_lock(host.name, this_process())
    lock.acquire(patience=math.inf)
    try:
        yield
    finally:
        lock.release()


def held_by(api: Scrapyd) -> set[str]:
    """The ids of its sets, whichever Python each is for."""
    return {name.partition("-")[0] for name in store_of(api).versions()}


def are_lacking(error: RejectedError) -> bool:
    return "lacks the release's packages" in error.cause


def send_unless_held(fleet: Context, api: Scrapyd, lock: Lock) -> None:
    """Only for the `sole_uploader`."""
    store, last_part = store_of(api), f"errand-{_sender(fleet, api)}"
    if last_part in store.versions():  # Of a command that was killed.
        store.delete(last_part)
    if lock.digest not in held_by(api):
        send(fleet, api, lock)


def send(fleet: Context, api: Scrapyd, lock: Lock) -> None:
    kind = _ask(api)
    try:
        archive = _fetch(fleet, lock, kind)
    except FleetError as error:
        raise RejectedError(error.cause, error.next_step) from None
    size, sender = archive.stat().st_size, _sender(fleet, api)
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        whole: dict[str, Any] = {
            "name": lock.digest,
            "sender": sender,
            "sha256": digest,
            "size": size,
        }
        receive = partial(run_errand, api, "receive", version=f"errand-{sender}", **whole)
        offset, step = 0, _PART_BYTES
        while offset < size:
            fleet.listener.progress(
                "Sending packages", detail=f"{api.host.name}: {offset / size:.0%}"
            )
            try:
                with _PARTS_UNDER_WAY:
                    file.seek(offset)
                    offset = receive(payload=file.read(step), offset=offset)
            except RejectedError as error:
                if "HTTP 413" not in error.cause or step <= _SMALLEST_PART_BYTES:
                    cause = f"It could not take the release's packages: {error.cause}"
                    raise RejectedError(cause, error.next_step) from None
                step //= 2


def _sender(fleet: Context, api: Scrapyd) -> str:
    """Projects and environments share a host, and hosts may share a folder."""
    return fingerprint([api.project, api.host.url, fleet.inventory.redis.address])[:12]


# Removing


@contextmanager
def removing_unused(snapshot: Snapshot, offered: Iterable[Lock | None]) -> Iterator[None]:
    """After the block, remove the sets of the releases that it has pruned or not published."""
    fleet = snapshot.fleet

    def in_use() -> set[str]:
        return {each.packages for each in fleet.store.releases.all().values() if each.packages}

    def sweep(api: Scrapyd) -> None:
        if held_by(api) & dropped:  # The host knows if another project uses one.
            run_errand(api, "sweep")

    before = in_use() | {lock.digest for lock in offered if lock}
    yield
    if dropped := before and before - in_use():
        fan_out(fleet, snapshot.answering.values(), sweep, "Removing unused packages")


def remove_all_unused(fleet: Context, api: Scrapyd) -> None:
    """With what an interrupted upload of this project has left."""
    sender = _sender(fleet, api)
    with suppress(RejectedError):  # A host that can run nothing has nothing of this Python's.
        if held_by(api):
            run_errand(api, "sweep", version=f"errand-{sender}", sender=sender)
