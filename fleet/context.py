"""What every command works with: the inventory, the chosen hosts, Redis and a listener."""

import getpass
import os
import shlex
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from typing import Self

from redis import RedisError, ResponseError

from fleet.environment import (
    as_deployed,
    is_new_copy,
    is_own,
    may_be_alias,
    refusal,
    refuse_inherited_redis,
)
from fleet.errors import FleetError, LockedError, StoreError, UsageError, suggest
from fleet.inventory import Host, Inventory
from fleet.listener import Listener
from fleet.names import release_of
from fleet.redis_access import EVICTION_FIX, evicts_any_key, explain_error, topology_of, url_of
from fleet.scrapyd import HostError, Scrapyd
from fleet.storage import Storage, StorageConfig, StorageError
from fleet.storage.backends import S3_CLIENT
from fleet.store import NewerFormatError, Store
from fleet.store.client.connection import is_outage
from fleet.store.lock import EXPIRY_SECONDS, Lock
from fleet.store.project.releases import Environment, Release

# Long enough for someone else's whole start or deploy.
LOCK_WAIT_SECONDS = 60
# Long enough for a dead holder's lock to expire, or for a `stop` that is just ending.
SHORT_LOCK_WAIT_SECONDS = EXPIRY_SECONDS + 2
_HOSTS_ASKED = 3


@dataclass(frozen=True)
class Context:
    """`held` is the project's lock, for a caller that runs several commands under it."""

    inventory: Inventory
    hosts: tuple[Host, ...]
    listener: Listener = field(default_factory=Listener)
    held: Lock | None = None
    are_hosts_named: bool = False

    @cached_property
    def store(self) -> Store:
        server, project = self.inventory.redis, self.inventory.project.name
        try:
            return Store.open(url_of(server), project, server.timeout, topology_of(server))
        except NewerFormatError as error:
            raise FleetError(str(error), "Upgrade fleet.") from None

    @cached_property
    def storage(self) -> Storage:
        config = StorageConfig(**vars(self.inventory.storage))
        if error := self.inventory.lacking.get("storage"):
            config = replace(config, lacking=error.cause)
        return Storage(self.store, config)

    @cached_property
    def apis(self) -> dict[str, Scrapyd]:
        inventory = self.inventory
        return {host.name: Scrapyd(host, inventory.project.name) for host in inventory.hosts}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A pickled copy opens its own connections."""
        return type(self), (self.inventory, self.hosts, self.listener)

    @property
    def narrowed(self) -> bool:
        """Whether only some of the inventory's hosts are chosen."""
        return self.hosts != self.inventory.hosts

    @property
    def whole_pools(self) -> dict[str, set[str]]:
        """Those of the inventory's pools whose hosts are all chosen."""
        chosen = {host.name for host in self.hosts}
        return {pool: hosts for pool, hosts in self.inventory.pools.items() if hosts <= chosen}

    def rediscovered(self) -> Self:
        """With the hosts that DNS has now. A pool that was chosen whole stays so."""
        inventory = self.inventory.rediscovered()
        if inventory.hosts == self.inventory.hosts:
            return self
        chosen = {*self.whole_pools, *(host.name for host in self.hosts)}
        hosts = tuple(host for host in inventory.hosts if chosen.intersection(host.names))
        return replace(self, inventory=inventory, hosts=hosts)

    def confirm(self, question: str) -> None:
        """Ask before destroying something, so that production is not mistaken for staging."""
        self.listener.confirm(f"{question}\nThe inventory is {self.inventory.file}.")

    def require_release(self) -> Release:
        """The current release, of which there must be one."""
        if release := self.store.releases.current():
            return release
        project = self.inventory.project.name
        raise FleetError(f"There is no release of {project} yet.", "Run `fleet deploy` first.")

    def release_with(self, spider: str) -> Release:
        """The current release, which must have this spider."""
        release = self.require_release()
        if spider not in release.spiders:
            raise UsageError(
                f"Release {release.name} has no spider '{spider}'.",
                suggest(spider, release.spiders),
            )
        return release

    def require_fit_redis(self) -> None:
        """Before a crawl begins. Any shard of a Cluster may come to hold it."""
        self.store.check_scripts()
        for shard, info in self.store.memory_infos().items():
            if evicts_any_key(info) and info.get("maxmemory"):
                where = f" at {shard}" * bool(shard)
                raise UsageError(
                    f"Redis{where} has maxmemory-policy {info['maxmemory_policy']}, so when it is "
                    "full it silently drops whole queues and lists of items.",
                    EVICTION_FIX,
                )

    def require_storage_client(self) -> None:
        if self.inventory.storage.is_s3 and not find_spec("obstore"):
            # An environment that uv or pipx has made has no pip.
            command = shlex.join([sys.executable, "-m", "uv", "pip", "install", S3_CLIENT])
            raise UsageError(
                "Storage in S3 needs obstore, from fleet's extra `s3`, which is not installed.",
                f"Install it: {command}",
            )

    def require_own_project(self) -> None:
        """Before any change. A copy of the owner's file is noted, as it may later get new hosts."""
        if (owner := self.check_owner()) and is_new_copy(self.inventory, owner):
            with suppress(ResponseError):  # A full Redis must not keep workers from stopping.
                self.store.releases.save_environment(as_deployed(self.inventory, owner))

    def check_owner(self) -> Environment | None:
        """Refuse if the project in this Redis is another environment's."""
        inventory = self.inventory
        refuse_inherited_redis(inventory)
        owner = self.store.releases.environment()
        if owner is None or is_own(inventory, owner):
            return owner
        if may_be_alias(inventory, owner):
            releases = self.store.releases.all()
            for host in inventory.hosts[:_HOSTS_ASKED]:
                with suppress(HostError):
                    if any(release_of(v) in releases for v in self.apis[host.name].versions()):
                        return owner
        raise refusal(inventory, owner)

    @contextmanager
    def locked(
        self, command: str, patience: float = 0, *, any_owner: bool = False
    ) -> Iterator[Lock]:
        """Hold the project's lock, waiting up to `patience` seconds for it."""
        if self.held:
            yield self.held
            return
        if not any_owner:
            self.require_own_project()
        since = time.strftime("%H:%M:%S %Z")
        lock = self.store.lock(f"{whoami()} (pid {os.getpid()}, `fleet {command}` since {since})")
        if holder := lock.acquire(
            patience, lambda who: self.listener.progress(f"Waiting for {who}")
        ):
            raise LockedError(
                f"The project is locked by {holder}.",
                f"Try again later. If its holder dies, it expires in {EXPIRY_SECONDS} s.",
            )
        try:
            self.store.mark_format()
            yield lock
        finally:
            lock.release()

    def explain(self, error: RedisError) -> StoreError:
        said = self.inventory.redact(str(error)).rstrip(".")
        return explain_error(self.inventory.redis, error, said)

    def wait_out(self, error: RedisError) -> None:
        """For a command that will try again. It raises an error that waiting would not mend."""
        if not is_outage(error):
            raise self.explain(error) from None
        self.listener.progress("Waiting for Redis")

    @contextmanager
    def explaining_redis(self) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            if isinstance(error.__cause__, RedisError):
                raise self.explain(error.__cause__) from None
            raise FleetError(str(error), "Check [storage]. `fleet doctor` tries it.") from None
        except RedisError as error:
            raise self.explain(error) from None


def this_process() -> str:
    return f"{whoami()} (pid {os.getpid()})"


def whoami() -> str:
    try:
        user = getpass.getuser()
    except (ImportError, KeyError, OSError):  # A container's user may have no name.
        user = "someone"
    return f"{user}@{socket.gethostname()}"
