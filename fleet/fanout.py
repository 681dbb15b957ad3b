"""The one place that talks to many hosts at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, as_completed
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from fleet.context import Context
from fleet.inventory import Host
from fleet.scrapyd import HostError, Scrapyd

T = TypeVar("T")


def fan_out(
    fleet: Context, hosts: Iterable[Host], work: Callable[[Scrapyd], T], activity: str = ""
) -> dict[str, T | HostError]:
    """Do `work` on every host at once. Gives each host's result or error, in the hosts' order."""

    def attempt(api: Scrapyd) -> T | HostError:
        try:
            return work(api)
        except HostError as error:
            error.cause = fleet.inventory.redact(error.cause)
            return error

    apis = fleet.apis
    futures = {host.name: in_background(attempt, apis[host.name]) for host in hosts}
    if activity and futures:
        fleet.listener.progress(activity, 0, len(futures))
        for done, _ in enumerate(as_completed(futures.values()), start=1):
            fleet.listener.progress(activity, done, len(futures))
    return {name: future.result() for name, future in futures.items()}


def in_background(work: Callable[..., T], *args: object) -> Future[T]:
    """In a daemon thread, unlike an executor's, so that Ctrl-C does not wait for a frozen host."""
    future: Future[T] = Future()
    Thread(target=_settle, args=(future, work, *args), daemon=True).start()
    return future


class Pool:
    """Like `in_background`, in at most `size` threads."""

    def __init__(self, size: int) -> None:
        self._size, self._threads = size, 0
        self._tasks: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()

    def submit(self, work: Callable[..., T], *args: object) -> Future[T]:
        future: Future[T] = Future()
        self._tasks.put((future, work, *args))
        if self._threads < self._size:
            self._threads += 1
            in_background(self._work_off)
        return future

    def close(self) -> None:
        """Its threads end once they have done what was submitted."""
        for _ in range(self._threads):
            self._tasks.put(None)

    def _work_off(self) -> None:
        for task in iter(self._tasks.get, None):
            _settle(*task)


def _settle(future: Future[T], work: Callable[..., T], *args: object) -> None:
    try:
        future.set_result(work(*args))
    except BaseException as error:
        future.set_exception(error)
