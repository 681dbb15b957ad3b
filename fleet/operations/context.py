"""What every operation works with: the inventory, the chosen hosts, Redis, and the operator."""

import getpass
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import redis

from fleet.errors import FleetError, UsageError, suggest
from fleet.inventory import Host, Inventory
from fleet.operations.redis_access import explain_setup, topology_of, url_of
from fleet.scrapyd import Scrapyd
from fleet.store import NewerFormatError, Store
from fleet.store.lock import EXPIRY_SECONDS, Lock
from fleet.store.project.releases import Release


class Operator:
    """Whoever is waiting for an operation. This one hears nothing and agrees to nothing."""

    def tell(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def progress(
        self, activity: str, done: int | None = None, total: int | None = None, detail: str = ""
    ) -> None:
        """`detail` may change at every call, so only a live line shows it."""

    def confirm(self, question: str) -> None:
        """Return if the operator agrees, and raise otherwise."""
        raise UsageError(question, "Confirm with --yes.")


@dataclass(frozen=True)
class Fleet:
    inventory: Inventory
    hosts: tuple[Host, ...]
    operator: Operator = field(default_factory=Operator)
    # The project's lock, for a caller that runs several operations under it.
    held: Lock | None = None

    @cached_property
    def store(self) -> Store:
        server, project = self.inventory.redis, self.inventory.project.name
        try:
            return Store.open(url_of(server), project, server.timeout, topology_of(server))
        except NewerFormatError as error:
            raise FleetError(str(error), "Upgrade fleet.") from None

    @cached_property
    def apis(self) -> dict[str, Scrapyd]:
        inventory = self.inventory
        return {host.name: Scrapyd(host, inventory.project.name) for host in inventory.hosts}

    @property
    def narrowed(self) -> bool:
        return self.hosts != self.inventory.hosts

    def release_with(self, spider: str) -> Release:
        """The current release, which must have this spider."""
        release = self.store.releases.current()
        if release is None:
            project = self.inventory.project.name
            raise FleetError(f"There is no release of {project} yet.", "Run `fleet deploy` first.")
        if spider not in release.spiders:
            raise UsageError(
                f"Release {release.name} has no spider '{spider}'.",
                suggest(spider, release.spiders),
            )
        return release

    @contextmanager
    def locked(self, command: str, patience: float = 0) -> Iterator[Lock]:
        """Hold the project's lock, waiting up to `patience` seconds for it."""
        if self.held:
            yield self.held
            return
        since = time.strftime("%H:%M:%S %Z")
        lock = self.store.lock(f"{whoami()} (pid {os.getpid()}, `fleet {command}` since {since})")
        deadline = time.monotonic() + patience
        while holder := lock.acquire():
            if time.monotonic() >= deadline:
                raise LockedError(
                    f"The project is locked by {holder}.",
                    f"Try again later. If its holder dies, it expires in {EXPIRY_SECONDS} s.",
                )
            self.operator.progress(f"Waiting for {holder}")
            time.sleep(0.2)
        try:
            self.store.mark_format()
            yield lock
        finally:
            lock.release()

    def explain(self, error: redis.RedisError) -> FleetError:
        where = f"Redis at {self.inventory.redis.address}"
        said = self.inventory.redact(str(error)).rstrip(".")
        if isinstance(error, redis.AuthenticationError) or "NOAUTH" in said:
            return FleetError(
                f"{where} did not accept the credentials: {said}.",
                'Set password = "${REDIS_PASSWORD}" and any username under [redis], or in its url.',
            )
        if misfit := explain_setup(self.inventory.redis, error, said):
            return misfit
        if isinstance(error, redis.TimeoutError):
            return FleetError(f"{where} timed out.", "Check that it runs, and any firewall.")
        if isinstance(error, redis.ConnectionError):
            return FleetError(
                f"Cannot reach {where}: {said}.",
                "Check that it runs, and [redis] url. `fleet local up` starts a local one.",
            )
        if "maxmemory" in said:
            return FleetError(f"{where} is full.", "Raise its maxmemory, or drain some items.")
        return FleetError(f"{where} answered with an error: {said}.", "Check its state and log.")


class LockedError(FleetError):
    """Another operator is changing the project."""


def whoami() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = "someone"
    return f"{user}@{socket.gethostname()}"
