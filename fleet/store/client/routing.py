"""Sentinel and Cluster: which server has a key now, and a client that sends each command there.

redis-py's own won't do: its Sentinel client stays with a deposed master until a write fails, and
in some releases its Cluster client resends commands, or lacks the MULTI that Scrapy-Redis pops by.
"""

import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import redis
from redis.client import Pipeline
from redis.crc import key_slot
from redis.exceptions import (
    AskError,
    ClusterCrossSlotError,
    ClusterDownError,
    MovedError,
    ReadOnlyError,
    TryAgainError,
)

from ..record import Record

Address = tuple[str, int]

# After a failover the old master accepts writes for a while, so waiting for an error won't do.
_ASK_SENTINELS_EVERY_SECONDS = 1
# A Sentinel that does not answer is skipped for this long, so not every call waits for it.
_SKIP_SECONDS = 10
_MOST_REDIRECTS = 5
_SCRIPT_CALLS = ("EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO", "FCALL", "FCALL_RO")
_CLUSTER_ERRORS: dict[str, Callable[[str], redis.RedisError]] = {
    "ASK": AskError,
    "MOVED": MovedError,
    "TRYAGAIN": TryAgainError,
    "CLUSTERDOWN": ClusterDownError,
    "CROSSSLOT": ClusterCrossSlotError,
}
_CLUSTER_ERROR = re.compile(rf"(?:^|caused error: )({'|'.join(_CLUSTER_ERRORS)}) (.+)$")


@dataclass(frozen=True)
class Topology(Record):
    """`sentinels` are URLs, and `nodes` further members of a Cluster to ask first."""

    sentinels: Sequence[str] = ()
    master: str | None = None
    cluster: bool = False
    nodes: Sequence[Address] = ()


SINGLE = Topology()


class NoMasterError(redis.ConnectionError):
    """No Sentinel named a master, or no node serves a slot."""


class Locator(Protocol):
    def locate(self, key: bytes) -> Address: ...

    def masters(self) -> list[Address]: ...

    def invalidate(self) -> None:
        """Drop the cached answer, so that the next call asks the servers again."""


class SentinelLocator:
    def __init__(self, sentinels: Sequence[redis.Redis], name: str) -> None:
        self._skip_until: dict[Any, float] = dict.fromkeys(sentinels, 0)
        self._name = name
        self._master: Address | None = None
        self._epoch = 0
        self._good_until = 0.0
        self._asking = threading.Lock()

    def locate(self, key: bytes) -> Address:
        if self._master is None:
            return self._refresh()
        if time.monotonic() > self._good_until:
            with self._asking:  # One thread asks for all.
                if time.monotonic() > self._good_until:
                    self._refresh()
        return self._master

    def masters(self) -> list[Address]:
        return [self.locate(b"")]

    def invalidate(self) -> None:
        self._good_until = 0

    def _refresh(self) -> Address:
        self._master = self._ask_all()
        self._good_until = time.monotonic() + _ASK_SENTINELS_EVERY_SECONDS
        return self._master

    def _ask_all(self) -> Address:
        """The latest epoch wins, as a Sentinel that was cut off still names the old master."""
        answers, problem = [], None
        for sentinel, skip_until in self._skip_until.items():
            if self._master and time.monotonic() < skip_until:
                continue
            try:
                epoch = sentinel.sentinel_master(self._name)["config-epoch"]
                # Halfway through a failover, only this has the new master.
                host, port = sentinel.execute_command(
                    "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name
                )
                answers.append((int(epoch), (host.decode(), int(port))))
            except redis.RedisError as error:
                self._skip_until[sentinel] = time.monotonic() + _SKIP_SECONDS
                if problem is None or type(error) is not redis.ConnectionError:
                    problem = error
        # Accept an older epoch only if every Sentinel answered, as when they were set up anew.
        if answers and (max(answers)[0] >= self._epoch or len(answers) == len(self._skip_until)):
            self._epoch, master = max(answers)
            return master
        if self._master:  # Without Sentinels there is no failover either.
            return self._master
        raise NoMasterError(f"no Sentinel named the master {self._name}: {problem}")


class ClusterLocator:
    def __init__(self, nodes: Sequence[Address], client_at: Callable[[Address], Any]) -> None:
        self._nodes = list(nodes)
        self._client_at = client_at
        self._ranges: list[tuple[int, int, Address]] = []
        self._is_stale = True

    def locate(self, key: bytes) -> Address:
        slot = key_slot(key)
        for first, last, master in self._current_ranges():
            if first <= slot <= last:
                return master
        self.invalidate()
        raise NoMasterError(f"no node of the Cluster serves slot {slot}")

    def masters(self) -> list[Address]:
        return sorted({master for _, _, master in self._current_ranges()})

    def invalidate(self) -> None:
        self._is_stale = True

    def _current_ranges(self) -> list[tuple[int, int, Address]]:
        if self._is_stale:
            asked, slots = self._ask_any()
            ranges, members = [], []
            for first, last, *servers in slots:
                # A node that does not know its own address gives none.
                shard = [((host or b"").decode() or asked[0], port) for host, port, *_ in servers]
                ranges.append((first, last, shard[0]))
                members += shard
            # The next to be asked is another, in case this one is cut off and out of date.
            others = [node for node in dict.fromkeys([*self._nodes, *members]) if node != asked]
            self._nodes, self._ranges, self._is_stale = [*others, asked], ranges, False
        return self._ranges

    def _ask_any(self) -> tuple[Address, Any]:
        problems: list[redis.RedisError] = []
        for node in self._nodes:
            try:
                return node, self._client_at(node).execute_command("CLUSTER", "SLOTS")
            except (redis.ConnectionError, redis.TimeoutError) as error:
                problems.append(error)
                self._nodes = [*(other for other in self._nodes if other != node), node]
        raise next((p for p in problems if isinstance(p, redis.AuthenticationError)), problems[0])


def classified(error: redis.RedisError) -> redis.RedisError:
    """redis-py 5 gives a Cluster's errors their classes only in its own Cluster client."""
    match = _CLUSTER_ERROR.search(str(error)) if type(error) is redis.ResponseError else None
    return _CLUSTER_ERRORS[match[1]](match[2]) if match else error


class Nodes:
    """A plain client for each server, all with the options of one pool."""

    def __init__(self, pool: redis.ConnectionPool) -> None:
        self._pool_class = type(pool)
        self._options = dict(pool.connection_kwargs)
        self._options.update(
            connection_class=pool.connection_class, max_connections=pool.max_connections
        )
        if isinstance(pool, redis.BlockingConnectionPool):
            self._options["timeout"] = pool.timeout
        self.clients: dict[Address, redis.Redis] = {}

    def at(self, address: Address) -> Any:
        if address not in self.clients:
            options: dict[str, Any] = self._options | {"host": address[0], "port": address[1]}
            client = redis.Redis(connection_pool=self._pool_class(**options))
            self.clients.setdefault(address, client)  # Another thread may have made one.
        return self.clients[address]


class RoutedRedis(redis.Redis):
    """It has the interface of `Redis`. A command without a key goes where the key `home` is."""

    def __init__(self, pool: redis.ConnectionPool, locator: Locator, home: str) -> None:
        self.nodes = Nodes(pool)
        self._locator = locator
        self._home = home.encode()
        super().__init__(connection_pool=pool)

    def node_for(self, key: bytes) -> Any:
        return self.nodes.at(self._locator.locate(key))

    def masters(self) -> dict[Address, Any]:
        return {address: self.nodes.at(address) for address in self._locator.masters()}

    def key_of(self, command: Sequence[Any]) -> bytes:
        """Guess a command's first key. If the guess is wrong, the node answers with a redirect."""
        keys = command[-2:-1] if command[0] == "XREAD" else command[1:2]
        if command[0] in _SCRIPT_CALLS:
            keys = command[3 : 3 + int(command[2])]
        return bytes(self.get_encoder().encode(keys[0])) if keys else self._home  # type: ignore[no-untyped-call]

    def execute_command(self, *args: Any, **options: Any) -> Any:
        if args[0] == "SCRIPT LOAD":
            return [node.execute_command(*args) for node in self.masters().values()].pop()

        def send(node: Any, is_asking: bool) -> Any:
            if not is_asking:
                return node.execute_command(*args, **options)
            pair = node.pipeline(transaction=False).execute_command("ASKING")
            return pair.execute_command(*args, **options).execute()[1]

        return self.route(self.key_of(args), send)

    def route(self, key: bytes, send: Callable[[Any, bool], Any]) -> Any:
        """Send to the key's master. Resend only after a redirect, when nothing has been run."""
        address, is_asking = self._locator.locate(key), False
        for _ in range(_MOST_REDIRECTS):
            try:
                return send(self.nodes.at(address), is_asking)
            except (redis.ConnectionError, redis.TimeoutError):
                self._locator.invalidate()
                raise
            except redis.ResponseError as raised:
                error = classified(raised)
                if isinstance(error, AskError):
                    is_asking = not isinstance(error, MovedError)
                    address = (error.host or address[0], error.port)
                    if not is_asking:
                        self._locator.invalidate()
                    continue
                temporary = (ReadOnlyError, ClusterDownError, TryAgainError)
                # Inside a script, Redis 6 wraps this error in another.
                if not isinstance(error, temporary) and "-READONLY" not in str(error):
                    raise
                self._locator.invalidate()
                raise redis.ConnectionError(
                    f"a failover or move is under way: {raised}"
                ) from raised
        raise redis.ConnectionError("the Cluster's nodes disagree on which has the key")

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _RoutedPipeline(self, transaction)

    def pubsub(self, **options: Any) -> Any:
        return self.node_for(self._home).pubsub(**options)

    def scan(self, cursor: Any = 0, *args: Any, **options: Any) -> Any:
        """Scan each master in order. The cursor encodes the master and that master's own cursor."""
        masters = list(self.masters().values())
        inner, index = divmod(int(cursor), len(masters))
        inner, keys = masters[index].scan(inner, *args, **options)
        return inner * len(masters) + index if inner else (index + 1) % len(masters), keys


class _RoutedPipeline(Pipeline):
    def __init__(self, client: RoutedRedis, transaction: bool) -> None:
        super().__init__(client.connection_pool, client.response_callbacks, transaction, None)
        self._client = client
        self._is_transaction = transaction

    def immediate_execute_command(self, *args: Any, **options: Any) -> Any:
        """WATCH ties the pipeline to one connection."""
        if self.connection is None:
            self.connection_pool = self._client.node_for(self._client.key_of(args)).connection_pool
        return super().immediate_execute_command(*args, **options)  # type: ignore[no-untyped-call]

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        if self.connection is not None or not self.command_stack:
            return super().execute(raise_on_error)
        commands, scripts = self.command_stack, self.scripts
        is_atomic = self._is_transaction or self.explicit_transaction
        self.reset()

        def send(node: Any, is_asking: bool) -> Any:
            if is_asking:
                raise TryAgainError("its slot is being moved")
            transaction = node.pipeline()
            transaction.command_stack, transaction.scripts = list(commands), set(scripts)
            return transaction.execute(raise_on_error)

        if is_atomic:
            return list(self._client.route(self._client.key_of(commands[0][0]), send))
        for script in scripts:
            self._client.script_load(script.script)
        replies = [self._reply_to(args, options) for args, options in commands]
        if raise_on_error and (errors := [r for r in replies if isinstance(r, Exception)]):
            raise errors[0]
        return replies

    def _reply_to(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        try:
            return self._client.execute_command(*args, **options)
        except redis.ResponseError as error:
            return error
