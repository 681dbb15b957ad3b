"""The one place that talks to many hosts at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, as_completed
from threading import Thread
from typing import TypeVar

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
        fleet.operator.progress(activity, 0, len(futures))
        for done, _ in enumerate(as_completed(futures.values()), start=1):
            fleet.operator.progress(activity, done, len(futures))
    return {name: future.result() for name, future in futures.items()}


def in_background(work: Callable[..., T], *args: object) -> Future[T]:
    """In a daemon thread, unlike an executor's, so that Ctrl-C does not wait for a frozen host."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
